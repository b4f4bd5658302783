"""After Ctrl-C at any point, the recording is readable and true, and its counts add up."""

import random
from contextlib import suppress

import pytest

import rlinspect
from rlinspect.attaching import attached_to
from rlinspect.rllib.recovery import recovering
from tests.support.configs import attributes, dqn, old_ppo, per_agent, ppo
from tests.support.envs import (
    COME_AND_GO,
    TOGETHER,
    Game,
    Ledger,
    NothingInCommon,
    assert_matches_log,
    env_log,
)
from tests.support.interrupts import interrupt_at


def seeded_points(action, count):
    with interrupt_at() as counted:
        action()
    return random.Random(0).choices(range(counted.points), k=count)


def assert_whole(ins, where):
    status, summary = ins.status, ins.episodes.summary()
    assert status.recorded_steps == status.held_steps + status.evicted_steps, where
    assert status.held_steps == summary["length"].sum(), where
    assert status.dropped_steps >= 0, where
    assert summary["episode_id"].is_unique, where


def assert_true(ins):
    """Each held step is one that the env made."""
    steps, log = ins.episodes.to_dataframe(), env_log(ins)
    keys = [key for key in ("agent_id", "t") if key in log]
    held = set(steps[["obs[0]", "obs[1]", *keys]].itertuples(index=False, name=None))
    among = [key in held for key in log[["uid", "episode", *keys]].itertuples(False, None)]
    # An interrupted episode may lack the pay and the ending of its agents' last decisions.
    unsure = ["reward", "terminated"] if "agent_id" in log else []
    assert_matches_log(steps, log[among].drop(columns=unsure))


def restart(algo):
    """RLlib itself cannot go on with a step or an update that was interrupted."""
    with suppress(KeyboardInterrupt), recovering(attached_to(algo)._live("restart")):
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("config", "count"),
    [
        (lambda: ppo(Ledger, batch=12, num_envs_per_env_runner=2), 200),
        (lambda: per_agent(ppo(Game, {"script": COME_AND_GO}, batch=8), "abc"), 60),
        (lambda: per_agent(ppo(NothingInCommon, {"script": TOGETHER}, batch=8), "ab"), 60),
        (lambda: dqn(Ledger, steps=3), 60),
        (lambda: ppo(Ledger, batch=12, num_env_runners=1), 40),
    ],
    ids=["ppo", "multi-agent", "simultaneous", "dqn", "remote"],
)
def test_in_training(build, tmp_path, config, count):
    algo = build(config())
    # With a state, every multi-agent env is logged by rows.
    state = None if algo.config.env is NothingInCommon else lambda env: env.episode
    ins = rlinspect.attach(algo, memory="100kB", state=state)
    for _ in range(6):
        algo.train()
    before, hit = attributes(algo.env_runner) if algo.env_runner.env else None, 0
    for point in seeded_points(algo.train, count):
        with interrupt_at(point) as sent:
            algo.train()
        hit += bool(sent.where)
        assert_whole(ins, sent.where)
        restart(algo)
    algo.train()
    assert hit > count / 2
    assert_true(ins)
    log, status = env_log(ins), ins.status
    made = len(log.drop_duplicates(["uid", "episode", "env_t" if "env_t" in log else "t"]))
    # Only the one step under way may be neither recorded nor counted as dropped.
    assert 0 <= made - status.recorded_steps - status.dropped_steps <= 2 * hit
    assert before is None or attributes(algo.env_runner) == before
    ins.check()
    ins.save(tmp_path / "run.rlinspect")
    assert rlinspect.load(tmp_path / "run.rlinspect").status.held_steps == status.held_steps


def test_on_the_old_stack(build):
    """An exception ends RLlib's sampler for good, so each interrupt needs a new algorithm."""
    config = old_ppo(Ledger, batch=12)
    first = build(config)
    rlinspect.attach(first)
    for point in seeded_points(first.train, 12):
        algo = build(config)
        ins = rlinspect.attach(algo)
        with interrupt_at(point) as sent:
            algo.train()
        assert_whole(ins, sent.where)
        assert ins.foreach_env(lambda env: {"step", "reset"} & set(vars(env))) == [set()]
        if ins.status.held_steps:
            assert_true(ins)


def test_an_episode_that_ended_in_the_interrupted_step_gets_no_more_steps(build):
    stops = [KeyboardInterrupt]

    def on_episode_end(**_):
        if stops:
            raise stops.pop()

    algo = build(ppo(Ledger, {"lengths": [3]}).callbacks(on_episode_end=on_episode_end))
    ins = rlinspect.attach(algo)
    with pytest.raises(KeyboardInterrupt):
        algo.train()
    with pytest.raises(AssertionError):
        algo.train()
    restart(algo)
    algo.train()
    assert_whole(ins, "on_episode_end")
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))


def test_attaching_and_detaching_happen_whole_or_not_at_all(build):
    algo = build(ppo(Ledger, batch=12))
    algo.train()
    before = attributes(algo.env_runner), sorted(vars(algo))

    def both():
        rlinspect.attach(algo).detach()

    for point in seeded_points(both, 60):
        with interrupt_at(point) as sent:
            both()
        if ins := attached_to(algo):
            ins.detach()
        assert (attributes(algo.env_runner), sorted(vars(algo))) == before, sent.where
