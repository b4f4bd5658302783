"""`rollout` against RLlib's own evaluation, and the pairs of two rollouts."""

import os
import random
import shutil
import threading
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import ray
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.connectors.env_to_module import (
    FlattenObservations,
    MeanStdFilter,
    PrevActionsPrevRewards,
)
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.examples.envs.classes.action_mask_env import ActionMaskEnv
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from ray.tune import register_env
from scipy import stats

import rlinspect
from rlinspect.whatif import seeds as seeds_module
from tests.support.configs import (
    LSTM,
    asynchronous,
    dqn,
    old_dqn,
    old_ppo,
    old_sac,
    per_agent,
    ppo,
    sac,
    weights,
)
from tests.support.simulators import Drift, Tug, drift_state, steps_of

FIXED = {"seed": 7}
PUSH = {**FIXED, "action_space": gym.spaces.Box(-3, 5, (2,))}


def filtered(*_, **__):
    return MeanStdFilter()


def previous(*_):
    return [PrevActionsPrevRewards(n_prev_actions=1, n_prev_rewards=2), FlattenObservations()]


class Tiles(Drift):
    observation_space = gym.spaces.Box(-100, 100, (9, 9, 1), np.float32)

    def observe(self):
        return np.resize(super().observe(), (9, 9, 1))


def old_lstm():
    model = {"use_lstm": True, "lstm_cell_size": 4, "lstm_use_prev_action": True, "max_seq_len": 5}
    return old_ppo(Drift, PUSH).training(model=model)


CONFIGS = {
    "filter": lambda: ppo(Drift, PUSH, env_to_module_connector=filtered),
    "lstm": lambda: ppo(Drift, PUSH, model=LSTM),
    "previous actions": lambda: ppo(Drift, FIXED, env_to_module_connector=previous),
    "frame stacking": lambda: ppo(
        Tiles,
        PUSH,
        model={"conv_filters": [[2, 3, 3]]},
        env_to_module_connector=lambda *_: FrameStackingEnvToModule(num_frames=3),
    ).training(learner_connector=lambda *_: FrameStackingLearner(num_frames=3)),
    "dqn": lambda: dqn(Drift, FIXED),
    "sac": lambda: sac(Drift, PUSH),
    "together": lambda: per_agent(ppo(Tug, FIXED), "ab"),
    "turns with state": lambda: per_agent(ppo(Tug, {**FIXED, "turns": True}, model=LSTM), "ab"),
    "old filter": lambda: old_ppo(Drift, PUSH, observation_filter="MeanStdFilter"),
    "old lstm": old_lstm,
    "old dqn": lambda: old_dqn(Drift, FIXED),
    "old sac": lambda: old_sac(Drift, PUSH),
    "old turns": lambda: per_agent(old_ppo(Tug, {**FIXED, "turns": True}), "ab"),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_checkpoint_and_its_algorithm_act_as_evaluation_does(build, device, tmp_path, name):
    config = CONFIGS[name]().evaluation(
        evaluation_interval=100, evaluation_duration=1, evaluation_config={"explore": False}
    )
    ins = rlinspect.attach(algo := build(config))
    algo.train()
    algo.save(str(tmp_path))
    # With only local runners, nothing else gives evaluation the training filter's statistics.
    if name == "filter":
        algo.eval_env_runner.set_state(algo.env_runner.get_state(not_components="rl_module"))
    if name == "old filter":
        algo.eval_env_runner.sync_filters(algo.env_runner.get_filters())
    algo.evaluate()
    evaluated = ins.episodes.filter("phase == 'eval'")[:1]
    # The old stack evaluates on its GPU, and a rollout plays on the CPU.
    rounding = 1e-4 if device == "cuda" else 1e-8
    assert_same = partial(pd.testing.assert_frame_equal, check_dtype=False, atol=rounding)
    for policy in (tmp_path, ins):
        played = rlinspect.rollout(policy, seeds=[0, 1])
        for one in (played[:1], played[1:]):
            assert_same(steps_of(one), steps_of(evaluated))
    assert played.summary()[["seed", "iteration"]].to_numpy().tolist() == [[0, 1], [1, 1]]

    # From any step, the same policy goes on as it did, whatever it remembers.
    again = ins.branch(played[0], 5)
    assert_same(steps_of(again), steps_of(evaluated))
    own, given = ins.predict(played[0]), ins.predict(played[0], policy=tmp_path)
    pd.testing.assert_frame_equal(given, own, atol=1e-4)
    for target in ("action", "value"):
        shares = ins.explain(played[0], 4, target=target)
        for each in shares.values() if played[0].agents else [shares]:
            assert np.isfinite(each).all()
            assert each.any()


def test_it_keeps_to_an_action_mask(build, tmp_path):
    spaces = {
        "action_space": gym.spaces.Discrete(40),
        "observation_space": gym.spaces.Box(-1, 1, (2,)),
    }
    config = ppo(ActionMaskEnv, {**spaces, "max_episode_len": 10})
    spec = RLModuleSpec(ActionMaskingTorchRLModule)
    build(config.rl_module(rl_module_spec=spec)).save(str(tmp_path))
    played = rlinspect.rollout(tmp_path, explore=True, max_steps=10)
    allowed = [step.obs["action_mask"][step.action] for episode in played for step in episode]
    assert len(allowed) > 30
    assert all(allowed)
    shares = rlinspect.browse(played).explain(played[0], 0)
    assert np.isnan(shares["action_mask"]).all()
    assert np.isfinite(shares["observations"]).all()


@pytest.fixture(scope="module")
def checkpoints(ray_cluster, tmp_path_factory):
    """Before and after an iteration."""
    algo, root = ppo(Drift).training(lr=0.05).build_algo(), tmp_path_factory.mktemp("checkpoints")
    algo.save(str(root / "checkpoint_000000"))
    algo.train()
    algo.save(str(root / "checkpoint_000001"))
    algo.stop()
    return sorted(root.iterdir())


@pytest.mark.parametrize("old", [False, True])
def test_a_checkpoint_from_a_cluster_opens_with_no_actor(build, tmp_path, monkeypatch, old):
    algo = build((old_ppo if old else ppo)(Drift))
    wanted = {"num_env_runners": 64, "num_learners": 4, "num_gpus_per_learner": 1, "num_gpus": 8}
    vars(algo.config).update(wanted, num_gpus_per_env_runner=1)
    if old:
        algo.get_policy().config.update(num_gpus=8)
    algo.save(str(tmp_path))
    monkeypatch.setattr(ray, "remote", None)
    assert len(rlinspect.rollout(tmp_path, seeds=[3])[0]) == 12


def test_remote_runners_and_learners_and_added_modules(build, tmp_path):
    config = per_agent(ppo(Tug, FIXED, num_env_runners=1), "ab").learners(num_learners=1)
    algo = build(config)
    algo.add_module(
        "new",
        RLModuleSpec.from_module(algo.get_module("module_a")),
        new_agent_to_module_mapping_fn=lambda agent, *_, **__: {"a": "module_a", "b": "new"}[agent],
    )
    saved = algo.save(str(tmp_path))
    live, stored = rlinspect.rollout(algo, seeds=[0]), rlinspect.rollout(saved, seeds=[0])
    assert live.summary()["module.b"].tolist() == ["new"]
    pd.testing.assert_frame_equal(steps_of(live), steps_of(stored))


def test_an_asynchronous_algorithm(build):
    algo = build(asynchronous(APPOConfig, Drift))
    algo.train()
    assert rlinspect.rollout(algo, seeds=[1, 2]).summary()["length"].tolist() == [12, 12]


def test_a_module_plays_as_its_algorithm_and_a_function_as_itself(build, checkpoints):
    algo = build(ppo(Drift, PUSH))
    played = rlinspect.rollout(algo, seeds=[0])
    bare = rlinspect.rollout(algo.get_module(), seeds=[0], env=lambda: Drift(PUSH))
    pd.testing.assert_frame_equal(steps_of(bare), steps_of(played))
    assert "value" not in rlinspect.browse(bare).predict(bare[0])

    part = checkpoints[1] / "learner_group/learner/rl_module/default_policy"
    whole = rlinspect.rollout(checkpoints[1])
    pd.testing.assert_frame_equal(steps_of(rlinspect.rollout(part, env=Drift)), steps_of(whole))

    (episode,) = rlinspect.rollout(lambda obs: int(obs[2] > 0), seeds=[4], env="CartPole-v1")
    assert episode.observations[0].tolist() == gym.make("CartPole-v1").reset(seed=4)[0].tolist()
    assert episode.actions.tolist() == (episode.observations[:-1, 2] > 0).tolist()


def test_exploring_depends_on_the_seed_alone_and_leaves_no_mark(checkpoints):
    states = random.getstate(), np.random.get_state()[1].copy(), torch.get_rng_state()
    some = rlinspect.rollout(checkpoints[0], seeds=[5, 2], explore=True)
    assert random.getstate() == states[0]
    assert (np.random.get_state()[1] == states[1]).all()
    assert torch.equal(torch.get_rng_state(), states[2])
    alone = rlinspect.rollout(checkpoints[0], seeds=[2], explore=True)
    pd.testing.assert_frame_equal(steps_of(some[1:]), steps_of(alone))
    best = rlinspect.rollout(checkpoints[0], seeds=[2])
    assert alone[0].actions.tolist() != best[0].actions.tolist()


def test_states_frames_and_a_limit_survive_saving(checkpoints, tmp_path):
    played = rlinspect.rollout(
        checkpoints[0], seeds=[8, 3], state=drift_state, render=True, max_steps=5
    )
    played.save(tmp_path / "played")
    loaded = rlinspect.load(tmp_path / "played").episodes
    assert loaded.summary()["seed"].tolist() == [8, 3]
    (episode,) = loaded.filter("seed == 3")
    assert (len(episode), episode.status) == (5, "truncated")
    assert [state["t"] for state in episode.states] == [f[0, 0, 0] for f in episode.frames]


def test_an_env_that_raises_costs_only_its_own_episode():
    def policy(obs):
        return 2 if obs[0] > 0 and obs[2] == 0 else 1

    with pytest.warns(rlinspect.RLInspectWarning, match="the env crashed"):
        played = rlinspect.rollout(policy, env=lambda: Drift({"crash_on": 2}))
    crashed = [episode.crash is not None for episode in played]
    assert crashed == [episode.observations[0, 0] > 0 for episode in played]
    assert 0 < sum(crashed) < 10
    assert played.summary()["seed"].tolist() == list(range(10))


@pytest.mark.parametrize("kind", ["new", "old", "function"])
def test_a_long_rollout_is_shared_with_rays_workers(build, monkeypatch, tmp_path, kind):
    policy = (lambda _: np.random.randint(3)) if kind == "function" else None
    policy = policy or build((ppo if kind == "new" else old_ppo)(Drift))
    monkeypatch.setattr(seeds_module, "_WORTH_SHARING_SECONDS", 0)
    driver, helped = os.getpid(), tmp_path / "helped"

    class SlowUntilHelped(Drift):
        def step(self, action):
            if os.getpid() == driver:
                time.sleep(0.03 if helped.exists() else 0.3)
            else:
                helped.touch()
            return super().step(action)

    slow = {"env": SlowUntilHelped, "max_steps": 3}
    shared = rlinspect.rollout(policy, seeds=range(100), explore=True, **slow)
    assert len({episode.infos[0]["process"] for episode in shared}) > 1
    monkeypatch.undo()
    alone = rlinspect.rollout(policy, seeds=range(100), explore=True, env=Drift, max_steps=3)
    pd.testing.assert_frame_equal(steps_of(shared), steps_of(alone))


def test_seeds_that_a_worker_cannot_play_are_played_here(ray_cluster, monkeypatch):
    driver, lock = os.getpid(), threading.Lock()
    monkeypatch.setattr(seeds_module, "_WORTH_SHARING_SECONDS", 0)
    with pytest.warns(rlinspect.RLInspectWarning, match="could not play"):
        played = rlinspect.rollout(
            lambda _: int(lock.locked()), seeds=range(6), env=lambda: Drift({"pause": 0.03})
        )
    assert [episode.infos[0]["process"] for episode in played] == [driver] * 6


def test_an_env_that_is_not_registered_asks_for_env(build, tmp_path, monkeypatch):
    register_env("only-in-training", Drift)
    build(ppo("only-in-training", PUSH)).save(str(tmp_path))
    played = rlinspect.rollout(tmp_path, seeds=[0])
    monkeypatch.setattr(ray.tune.registry._global_registry, "contains", lambda *_: False)
    with pytest.raises(
        rlinspect.ArgumentError, match=r"'only-in-training' is not registered.*env="
    ):
        rlinspect.rollout(tmp_path)
    # The class gets the config's env_config.
    given = rlinspect.rollout(tmp_path, seeds=[0], env=Drift)
    pd.testing.assert_frame_equal(steps_of(given), steps_of(played))


def test_what_is_no_checkpoint_or_no_argument_is_named(checkpoints, tmp_path):
    broken = shutil.copytree(checkpoints[0], tmp_path / "broken")
    (broken / "learner_group/learner/rl_module/default_policy/module_state.pkl").write_bytes(b"")
    for policy, options, message in [
        (tmp_path / "absent", {}, "There is no checkpoint"),
        (checkpoints[0].parent, {}, "The last one in it is .*checkpoint_000001"),
        (checkpoints[0] / "env_runner", {}, "only a part"),
        (broken, {}, "damaged or half copied"),
        (7, {}, "A policy is"),
        (abs, {}, "Give env="),
        (abs, {"env": "Absent-v0"}, "not registered with Gymnasium"),
        (abs, {"env": Drift()}, "function that makes an env"),
        (checkpoints[0], {"env": Tug}, "plays a single-agent env"),
        (checkpoints[0], {"env": "CartPole-v1"}, "was trained on"),
        (checkpoints[0], {"seeds": 5}, r"range\(20\)"),
        (checkpoints[0], {"seeds": [1, 1]}, "more than once"),
        (checkpoints[0], {"seeds": [-1]}, "not a seed"),
        (checkpoints[0], {"seeds": range(10**12)}, "1,000,000"),
        (checkpoints[0], {"max_steps": 0}, "max_steps=0"),
    ]:
        with pytest.raises(rlinspect.RLInspectError, match=message):
            rlinspect.rollout(policy, **options)
    for opening in (rlinspect.read, rlinspect.load):
        with pytest.raises(rlinspect.FileError, match=r"rlinspect\.rollout"):
            opening(checkpoints[0])


def test_a_rollout_leaves_its_algorithm_as_it_was(build):
    algos = [build(ppo(Drift, env_to_module_connector=filtered)) for _ in range(2)]
    for number, algo in enumerate(algos):
        torch.manual_seed(0), np.random.seed(0)
        algo.train()
        if number:
            rlinspect.rollout(algo, explore=True)
        algo.train()
    assert np.array_equal(*map(weights, algos))


def test_pairs_have_each_seeds_returns_and_where_they_part():
    def turning(at):
        return lambda obs: 2 if obs[2] * 4 >= at and obs[0] > 0 else 1

    one = rlinspect.rollout(turning(3), seeds=range(12), env=Drift)
    other = rlinspect.rollout(turning(99), seeds=range(14, 1, -1), env=Drift)
    comparison = one.compare(other, ("turns", "stays"))
    pairs = comparison.pairs
    assert pairs["seed"].tolist() == list(range(2, 12))
    for row in pairs.to_dict("records"):
        a, b = (side.filter(f"seed == {row['seed']}")[0] for side in (one, other))
        assert row["return turns"] == a.episode_return
        assert row["return stays"] == b.episode_return
        assert row["difference"] == a.episode_return - b.episode_return
        assert row["diverges_at"] == next(iter(np.flatnonzero(a.actions != b.actions)), None)
    assert 0 < pairs["diverges_at"].isna().sum() < 10
    expected = stats.ttest_rel(pairs["return turns"], pairs["return stays"]).confidence_interval(
        0.9
    )
    assert comparison.interval(0.9) == pytest.approx(tuple(expected))
    assert "On 10 shared seeds, turns less stays" in repr(comparison)
    with pytest.raises(rlinspect.ArgumentError, match="no seed in common"):
        _ = one[:2].compare(other).pairs


def test_pairs_of_several_agents_part_at_an_env_step():
    def pulling(hard):
        return lambda obs: 2 if hard and obs[1] == 1 and obs[2] >= 1 else 0

    one, other = (
        rlinspect.rollout(pulling(hard), seeds=[0, 1], env=lambda: Tug({"turns": True}))
        for hard in (True, False)
    )
    assert one.compare(other).pairs["diverges_at"].tolist() == [5, 5]
    assert one.compare(other).for_agent("b").pairs["return A"].tolist() == pytest.approx(
        one.summary()["return.b"].tolist()
    )
