import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.classic import tictactoe_v3
from ray import tune
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv

import rlinspect
from tests.support.configs import LSTM, per_agent, ppo
from tests.support.envs import (
    COME_AND_GO,
    TOGETHER,
    TURNS,
    Game,
    NothingInCommon,
    assert_matches_log,
    env_log,
    picture,
)


def game(script, env=Game, **runners):
    agents = {agent for step in script for agent in step["shown"]}
    config = ppo(env, {"script": script}, **runners).environment(disable_env_checking=True)
    return per_agent(config, agents)


def flatten(*_):
    return FlattenObservations(multi_agent=True)


def test_turns_on_both_clocks(build):
    algo = build(game(TURNS))
    ins = rlinspect.attach(algo, state=lambda env: env.clock, render=True)
    algo.train()
    episode = ins.episodes[0]
    a, b = episode.agents["a"], episode.agents["b"]
    assert (a.rewards.tolist(), b.rewards.tolist()) == ([0, 0, 1], [0, -1])
    assert (len(episode), len(a), len(b)) == (5, 3, 2)
    assert (a.status, a.module_id, b.episode_return) == ("terminated", "module_a", -1)
    assert a.states.tolist() == a.observations[:, 2].tolist() == [0, 2, 4, 5]
    assert b.infos == [{"clock": t, "__common__": {"round": 0}} for t in (1, 3, 5)]
    np.testing.assert_array_equal(episode.frames, [picture(0, t) for t in range(6)])
    np.testing.assert_array_equal(b.frames, [picture(0, t) for t in (1, 3, 5)])
    steps = episode.to_dataframe()
    assert steps["agent_id"].tolist() == list("ababa")
    assert steps["env_t"].tolist() == steps["state"].tolist() == [0, 1, 2, 3, 4]
    assert steps["t"].tolist() == [0, 0, 1, 1, 2]
    assert steps["module_id"].tolist() == [f"module_{agent}" for agent in "ababa"]
    assert steps["model.action_logp"].lt(0).all()
    assert ins.episodes.summary().loc[0, ["return.a", "return.b"]].tolist() == [1, -1]
    assert len(ins.episodes.filter("return.a > return.b")) == 12
    assert {trace.name for trace in episode.plot().data} >= {"a", "b", "a: reward", "b: action"}
    with pytest.raises(rlinspect.UnsupportedError, match=r"episode\.agents"):
        _ = episode.observations


@pytest.mark.parametrize(
    ("script", "runners"),
    [
        (TOGETHER, {"num_envs_per_env_runner": 2}),
        (TOGETHER, {"env": NothingInCommon, "num_env_runners": 1, "batch": 33}),
        (TURNS, {"batch_mode": "complete_episodes"}),
        (TURNS, {"num_env_runners": 1, "batch": 33}),
        (COME_AND_GO, {}),
    ],
)
def test_training_is_recorded_exactly(build, script, runners):
    algo = build(game(script, **runners))
    ins = rlinspect.attach(algo)
    for _ in range(2):
        algo.train()
        assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))
    assert ins.status.recorded_steps == len(env_log(ins).groupby(["uid", "episode", "env_t"]))


@settings(max_examples=15)
@given(
    script=st.sampled_from([TURNS, TOGETHER, COME_AND_GO]),
    env=st.sampled_from([NothingInCommon, Game]),
    num_envs=st.integers(1, 3),
    chunks=st.lists(st.integers(1, 9), min_size=2, max_size=6),
)
def test_any_chunks_with_decisions_left_open(ray_cluster, script, env, num_envs, chunks):
    algo = game(script, env, num_envs_per_env_runner=num_envs).build_algo()
    ins = rlinspect.attach(algo)
    for chunk in chunks:
        algo.env_runner.sample(num_timesteps=chunk)
        assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))
    algo.stop()


def test_agents_that_come_and_go(build):
    algo = build(game(COME_AND_GO))
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_episodes=1)
    episode = ins.episodes[0]
    rewards = {agent: record.rewards.tolist() for agent, record in episode.agents.items()}
    assert rewards == {"a": [1, 20, 128], "b": [2, 8], "c": [132, 320]}
    assert episode.episode_return == 611
    # The env never showed a its last observation.
    assert episode.agents["a"].to_dataframe()["next_obs[2]"].isna().tolist() == [False, False, True]
    assert episode.agents["a"].observations.mask[:, 0].tolist() == [False, False, False, True]


@pytest.mark.parametrize(("script", "env"), [(TURNS, Game), (TOGETHER, NothingInCommon)])
def test_late_attach(build, script, env):
    algo = build(game(script, env))
    algo.env_runner.sample(num_timesteps=2)
    ins = rlinspect.attach(algo)
    ins.foreach_env(lambda env: env.log.clear())
    algo.env_runner.sample(num_timesteps=9)
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))
    assert not ins.episodes[0].from_start
    steps = algo.env_runner._rlinspect_tap._log._steps
    assert (steps.holding, steps.simultaneous) == (True, script is TOGETHER)


class Masked(NothingInCommon):
    def __init__(self, config):
        super().__init__(config)
        space = spaces.Dict(at=self.observation_spaces["a"], mask=spaces.Box(0, 9, (2,)))
        self.observation_spaces = dict.fromkeys(self.agents, space)

    def _shown(self):
        mask = np.float32([1, self.clock])
        return {agent: {"at": obs, "mask": mask} for agent, obs in super()._shown().items()}

    def _infos(self):
        return {agent: {"mask": np.arange(3) + self.clock, "who": agent} for agent in "ab"}


@pytest.mark.parametrize("model", [None, LSTM], ids=["plain", "recurrent"])
def test_nested_values_need_no_rows_and_are_stored_the_same(build, model):
    tables = []
    # With a state, every multi-agent env is logged by rows.
    for state in (None, lambda env: 0):
        config = game(TOGETHER, Masked, model=model, env_to_module_connector=flatten)
        algo = build(config.environment(env_config={"uid": 1}))
        ins = rlinspect.attach(algo, state=state)
        for _ in range(2):
            algo.env_runner.sample(num_timesteps=8)
        steps = algo.env_runner._rlinspect_tap._log._steps
        assert (steps.holding and steps.simultaneous) == (state is None)
        tables.append(ins.episodes.to_dataframe().filter(regex="^(?!episode_id|.*state$)"))
    assert tables[0]["obs.mask[1]"].tolist() == tables[0]["env_t"].tolist()
    pd.testing.assert_frame_equal(*tables, check_exact=True, check_like=True)


@pytest.mark.parametrize("env", [Game, NothingInCommon])
def test_agents_with_different_spaces(build, env):
    class Unlike(env):
        def __init__(self, config):
            super().__init__(config)
            self.observation_spaces["b"] = spaces.Box(-np.inf, np.inf, (2,))
            self.action_spaces["b"] = spaces.Box(10, 20, (1,))

        def _shown(self):
            return {a: obs[:2] if a == "b" else obs for a, obs in super()._shown().items()}

        def step(self, actions):
            return super().step({agent: np.ravel(action)[0] for agent, action in actions.items()})

    algo = build(game(TOGETHER, Unlike))
    ins = rlinspect.attach(algo)
    algo.train()
    steps = ins.episodes.to_dataframe()
    of_b = steps["agent_id"] == "b"
    assert steps["obs[1]"].notna().all()
    assert steps["obs[2]"].isna().equals(of_b)
    assert steps["action"].isna().equals(of_b)
    assert steps.loc[of_b, "action[0]"].between(10, 20).all()
    assert ins.episodes[0].agents["b"].observations.shape == (7, 2)


def test_a_pettingzoo_game_is_rendered(build):
    board = {"render_mode": "rgb_array", "screen_height": 60}
    tune.register_env("tictactoe", lambda _: PettingZooEnv(tictactoe_v3.env(**board)))
    config = ppo(
        "tictactoe",
        env_to_module_connector=flatten,
    )
    algo = build(per_agent(config.environment(disable_env_checking=True), ["player_1", "player_2"]))
    ins = rlinspect.attach(algo, render=True)
    (theirs,) = algo.env_runner.sample(num_episodes=1)
    episode = ins.episodes[theirs.id_]
    assert episode.frames.shape == (len(theirs) + 1, 60, 60, 3)
    assert (episode.frames[0] != episode.frames[1]).any()


def test_an_agent_that_left_in_an_earlier_sample_keeps_its_module(build):
    algo = build(game(COME_AND_GO, NothingInCommon, num_env_runners=1))
    ins = rlinspect.attach(algo)
    # RLlib forgets such an agent at the end of a sample, and nothing is fetched between these.
    algo.env_runner_group.foreach_env_runner(
        lambda runner: [len(runner.sample(num_timesteps=1)) for _ in COME_AND_GO[1:]],
        local_env_runner=False,
    )
    agents = ins.episodes[0].agents
    assert {agent: own.module_id for agent, own in agents.items()} == {
        agent: f"module_{agent}" for agent in "abc"
    }
