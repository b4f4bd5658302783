"""The old API stack gives the same record."""

import copy

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from gymnasium import spaces
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils.spaces.repeated import Repeated

import rlinspect
from tests.support.configs import old_ppo, per_agent, weights
from tests.support.envs import (
    COME_AND_GO,
    TOGETHER,
    TURNS,
    Game,
    Ledger,
    Walk,
    assert_matches_log,
    env_log,
    ledger,
    picture,
)


@pytest.mark.parametrize(
    "runners", [{"num_envs_per_env_runner": 2}, {"num_env_runners": 1}], ids=str
)
def test_record_equals_the_envs_log(build, runners):
    algo = build(old_ppo(Ledger, **runners).environment(clip_rewards=True))
    ins = rlinspect.attach(algo, state=lambda env: env.t, render=True)
    algo.train()
    algo.train()
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, env_log(ins))
    assert (steps["info.cost"] == steps["state"] + 1).all()
    assert (steps["state"] == steps["t"]).all()
    episode = ins.episodes[0]
    shown = episode.observations.astype(int)
    np.testing.assert_array_equal(episode.frames, [picture(number, t) for _, number, t in shown])
    rows = ins.batches[-1].to_dataframe()
    joined = rows.merge(
        steps.astype({"episode_id": str}), on=["episode_id", "t"], suffixes=("", " env")
    )
    assert len(joined) == len(rows) == 60
    assert joined["obs[2]"].tolist() == joined["obs[2] env"].tolist()
    assert joined["action_logp"].tolist() == joined["model.action_logp"].tolist()
    assert joined["raw_advantages"].notna().all()
    assert "rllib-differs" not in ins.check()


@pytest.mark.parametrize("script", [TURNS, COME_AND_GO])
@pytest.mark.parametrize("late", [False, True])
def test_multi_agent(build, script, late):
    config = old_ppo(Game, {"script": script}, batch=32).environment(disable_env_checking=True)
    algo = build(per_agent(config, {agent for step in script for agent in step["shown"]}))
    if late:
        algo.train()
    ins = rlinspect.attach(algo)
    ins.foreach_env(lambda env: env.log.clear())
    algo.train()
    steps, log = ins.episodes.to_dataframe(), env_log(ins)
    if late:
        # What an agent was paid before attaching cannot be known.
        log = log.drop(columns="reward")
    assert_matches_log(steps, log)
    assert (steps["module_id"].astype(str) == "module_" + steps["agent_id"].astype(str)).all()
    rows = pd.concat(batch.to_dataframe() for batch in ins.batches)
    if late:
        first = tuple(steps.iloc[0][["obs[1]", "env_t"]])
        before_attaching = [step < first for step in zip(rows["obs[1]"], rows["obs[2]"])]
        assert rows["t"].isna().tolist() == before_attaching
        rows = rows.dropna(subset="t")
    keys = ["episode_id", "agent_id", "t", "env_t"]
    joined = rows.merge(steps.astype({"episode_id": str}), on=keys, suffixes=("", " env"))
    assert len(joined) == len(rows) > 25
    assert joined["obs[2]"].tolist() == joined["env_t"].tolist()
    assert len(ins.batches) == 1
    assert joined["action_logp"].tolist() == joined["model.action_logp"].tolist()


def test_a_multi_agent_env_with_a_single_agent_config(build):
    config = old_ppo(Game, {"script": TURNS}, batch=32).environment(disable_env_checking=True)
    algo = build(config)
    ins = rlinspect.attach(algo)
    algo.train()
    rows = ins.batches[-1].to_dataframe()
    assert rows["env_t"].tolist() == rows["obs[2]"].tolist()
    assert rows["agent_id"].tolist() == ["ab"[env_t % 2] for env_t in rows["env_t"]]
    assert rows["t"].tolist() == (rows["env_t"] // 2).tolist()


def test_late_attach_crash_and_detach(build):
    config = old_ppo(
        Ledger, {"lengths": [25], "crash_at": 130, "action_space": spaces.Box(5, 9, (1,))}
    )
    algo = build(config.fault_tolerance(restart_failed_sub_environments=True))
    algo.train()
    before = sorted(vars(algo.env_runner))
    ins = rlinspect.attach(algo)
    ins.foreach_env(lambda env: env.log.clear())
    algo.train()
    steps, log = ins.episodes.to_dataframe(), env_log(ins)
    assert steps["action[0]"].tolist() == [action[0] for action in log["action"]]
    assert_matches_log(steps, log.drop(columns="action"))
    assert steps["model.action[0]"].abs().max() < 5
    algo.train()
    algo.train()
    steps, log = ins.episodes.to_dataframe(), env_log(ins)
    assert_matches_log(steps[steps["obs[0]"] == log["uid"][0]], log.drop(columns="action"))
    assert len(ins.episodes.filter("status == 'abandoned'")) == 1
    ins.detach()
    assert sorted(vars(algo.env_runner)) == before
    assert "step" not in vars(algo.env_runner.async_env.get_sub_environments()[0])


def test_weights_are_the_same_with_and_without(build):
    def trained(attached):
        algo = build(old_ppo("CartPole-v1"))
        if attached:
            rlinspect.attach(algo)
        algo.train()
        algo.train()
        return weights(algo)

    np.testing.assert_array_equal(trained(True), trained(False))


@pytest.mark.parametrize("meddles", [True, False])
def test_a_callback_that_changes_rewards_after_postprocessing(build, meddles):
    class Meddling(RLlibCallback):
        def on_postprocess_trajectory(self, *, postprocessed_batch, **_):
            postprocessed_batch["rewards"] = postprocessed_batch["rewards"] + meddles

    algo = build(old_ppo(Walk).callbacks(Meddling))
    ins = rlinspect.attach(algo)
    algo.train()
    assert [finding.code for finding in ins.check()] == [
        "targets-mismatch",
        "rllib-differs",
    ] * meddles


def test_a_policy_added_later_has_its_batches_captured(build):
    config = old_ppo(Game, {"script": TURNS}, batch=32).environment(disable_env_checking=True)
    algo = build(config.multi_agent(policies={"first"}, policy_mapping_fn=lambda *_, **__: "first"))
    ins = rlinspect.attach(algo)
    algo.add_policy(
        "second",
        type(algo.get_policy("first")),
        policy_mapping_fn=lambda agent, *_, **__: "first" if agent == "a" else "second",
        policies_to_train=["first", "second"],
    )
    algo.train()
    rows = pd.concat(batch.to_dataframe() for batch in ins.batches)
    assert set(zip(rows["agent_id"], rows["module_id"])) == {("a", "first"), ("b", "second")}


class LookingAhead(Ledger):
    """Tries each action on a copy of itself, and on itself, before it takes it."""

    trying = False

    def __copy__(self):
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), log=[], trying=True)
        return clone

    def step(self, action):
        if not self.trying:
            copy.deepcopy(copy.copy(self)).step(action)
            copy.copy(self).step(action)
            real = dict(vars(self))
            vars(self).update(log=[], trying=True)
            self.step(action)
            vars(self).update(real, trying=False)
        return super().step(action)


def test_an_env_that_looks_ahead(build):
    algo = build(old_ppo(LookingAhead, num_envs_per_env_runner=2))
    ins = rlinspect.attach(algo)
    algo.train()
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))


def test_policies_that_the_policy_map_builds_again(build):
    config = old_ppo(Game, {"script": TOGETHER}).multi_agent(
        policies={"a", "b", "c", "d"},
        policies_to_train=["a"],
        policy_map_capacity=2,
        policy_mapping_fn=lambda agent, *_, **__: agent,
    )
    algo = build(config)
    ins = rlinspect.attach(algo)
    ins.set_reward(lambda reward, info: 5.0)
    for name in "cd":
        algo.get_policy(name)
    algo.train()
    assert set(ins.batches[-1].to_dataframe()["rewards"]) == {5.0}


def test_what_is_only_like_an_array_keeps_its_one_column(build, tmp_path):
    listing = ledger(
        observation_space=Repeated(spaces.Box(0, 99, (2,)), 3),
        observe=lambda env: [np.float32([env.t, place]) for place in range(2)],
        info=lambda env: {"arrow": pa.array([env.t, 7])},
    )
    ins = rlinspect.attach(algo := build(old_ppo(listing)))
    algo.train()
    shown = ins.episodes[0].to_dataframe()["obs"][2]
    assert (type(shown), np.array(shown).tolist()) == (list, [[2, 0], [2, 1]])
    ins.save(tmp_path / "run")
    loaded = rlinspect.load(tmp_path / "run").episodes[0]
    assert loaded.to_dataframe()["info.arrow"][2].tolist() == [3, 7]


def test_a_batch_row_from_before_attaching_stands_for_no_recorded_step(build):
    script = [{"shown": [0, 1]}] + [{"shown": [0, 1], "paid": {0: t, 1: -t}} for t in range(80)]
    algo = build(per_agent(old_ppo(Game, {"script": script}, batch=32), [0, 1]))
    algo.train()
    ins = rlinspect.attach(algo)
    algo.train()
    assert ins.batches[0].to_dataframe()["t"].isna().sum() == 2
    assert "rllib-differs" not in ins.check()


def test_a_last_decision_that_waits_for_the_next_batch_is_not_missing(build):
    # The env is a step ahead, so its sixth episode ends after the batch is full.
    algo = build(per_agent(old_ppo(Game, {"script": TOGETHER}, batch=35), "ab"))
    ins = rlinspect.attach(algo)
    algo.train()
    assert ins.episodes.summary()["status"].tolist() == ["terminated"] * 6
    assert "rllib-differs" not in ins.check()
