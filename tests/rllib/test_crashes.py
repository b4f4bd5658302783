"""An env that raises inside RLlib, on each stack and each kind of runner."""

import contextlib

import pytest

import rlinspect
from tests.support.configs import old_ppo, per_agent, ppo
from tests.support.crashing import Fragile
from tests.support.envs import TOGETHER, TURNS, Game, NothingInCommon

STACKS = pytest.mark.parametrize("make", [ppo, old_ppo])
RUNNERS = pytest.mark.parametrize("runners", [0, 1])


def crashed_run(build, config):
    config.fault_tolerance(restart_failed_env_runners=False).environment(disable_env_checking=True)
    algo = build(config)
    ins = rlinspect.attach(algo)
    # Whether train() raises when its last remote runner has died depends on the stack.
    with contextlib.suppress(Exception):
        algo.train()
    return ins


@STACKS
@RUNNERS
def test_a_step_that_raises(build, make, runners):
    ins = crashed_run(build, make(Fragile, {"step": 10}, num_env_runners=runners))
    assert [(len(e), e.status) for e in ins.episodes] == [(7, "terminated"), (3, "abandoned")]
    whole, crashed = ins.episodes
    assert whole.crash is None
    assert crashed.crash.action in (0, 1, 2)
    assert 'raise ZeroDivisionError("no grip")' in crashed.crash.traceback
    assert f"step 3 in episode {crashed.id[:8]}" in ins.check()["crash"].message


@STACKS
def test_a_reset_that_raises(build, make):
    ins = crashed_run(build, make(Fragile, {"reset": 2}))
    last = ins.episodes[-1]
    assert (len(last), last.status, last.crash.action) == (0, "abandoned", None)
    assert {len(episode) for episode in ins.episodes[:-1]} == {7}


@STACKS
@RUNNERS
def test_a_nan_from_reset_that_the_policy_raises_on(build, make, runners):
    ins = crashed_run(build, make(Fragile, {"nan": 2}, num_env_runners=runners))
    message = ins.check()["non-finite"].message
    assert "obs[1] is nan" in message
    assert f"step 0 in episode {ins.episodes[-1].id[:8]}" in message


def test_an_env_that_rllib_restarts(build):
    config = ppo(Fragile, {"step": 40}, batch=30)
    ins = crashed_run(build, config.fault_tolerance(restart_failed_sub_environments=True))
    ins.train(1)
    crashes = [len(episode) for episode in ins.episodes if episode.crash]
    assert set(crashes) == {40 % 7}
    assert ins.status.recorded_steps > 40


class FragileGame(Game):
    def step(self, actions):
        if (self.episode, self.clock) == (1, 3):
            raise ZeroDivisionError(actions)
        return super().step(actions)


@STACKS
def test_a_multi_agent_env_keeps_each_agents_action(build, make):
    ins = crashed_run(build, per_agent(make(FragileGame, {"script": TURNS}), "ab"))
    episode = ins.episodes[-1]
    assert (len(episode), episode.status, list(episode.crash.action)) == (3, "abandoned", ["b"])
    assert str(episode.crash.action["b"]) in episode.crash.error
    assert episode.to_dataframe()["agent_id"].tolist() == ["a", "b", "a"]


def test_agents_that_act_together_keep_their_steps_and_actions(build):
    env = type("FragileTogether", (FragileGame, NothingInCommon), {})
    ins = crashed_run(build, per_agent(ppo(env, {"script": TOGETHER}), "ab"))
    assert [(len(e), e.status) for e in ins.episodes] == [(6, "terminated"), (3, "abandoned")]
    episode = ins.episodes[-1]
    assert sorted(episode.crash.action) == ["a", "b"]
    assert episode.agents["a"].rewards.tolist() == [1, 2, 3]
