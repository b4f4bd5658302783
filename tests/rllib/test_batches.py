"""The captured batch is the one that the loss saw, and each row names its step."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.impala import IMPALAConfig

import rlinspect
from tests.support.configs import (
    BUFFERS,
    LSTM,
    OLD_RAY,
    asynchronous,
    dqn,
    loss_inputs,
    per_agent,
    ppo,
    sac,
    weights,
)
from tests.support.envs import TOGETHER, TURNS, Game, Ledger

SMALL = {"uid": 1}
IMAGES = {"observation_space": spaces.Box(0, 1, (9, 9, 1)), "action_space": spaces.Discrete(2)}


def assert_rows_name_their_steps(ins):
    steps = ins.episodes.to_dataframe().astype({"episode_id": str})
    assert len(ins.batches)
    for batch in ins.batches:
        rows = batch.to_dataframe()
        keys = [key for key in ("episode_id", "agent_id", "t") if key in rows]
        real = rows[rows["kind"] == "step"]
        joined = real.merge(steps, on=keys, suffixes=("", " env"), validate="many_to_one")
        assert len(joined) == len(real) > 0
        for i in range(3):
            assert joined[f"obs[{i}]"].tolist() == joined[f"obs[{i}] env"].tolist()
        if "n_step" not in rows or (real["n_step"] == 1).all():
            assert joined["rewards"].tolist() == joined["reward"].tolist()
        if "module_id" in rows:
            assert joined["module_id"].tolist() == joined["module_id env"].tolist()
        assert rows.loc[rows["kind"] == "padding", ["episode_id", "t"]].isna().all(axis=None)


@pytest.mark.parametrize(
    "config",
    [
        ppo(Ledger, num_envs_per_env_runner=2).training(minibatch_size=16, num_epochs=2),
        ppo(Ledger, model=LSTM),
        per_agent(ppo(Game, {"script": TURNS}, batch=33), "ab"),
        ppo(Game, {"script": TOGETHER}).multi_agent(
            policies={"all"}, policy_mapping_fn=lambda *_, **__: "all"
        ),
        ppo(Ledger).learners(num_learners=1),
        dqn(Ledger).training(n_step=3),
        dqn(Ledger).training(n_step=2, replay_buffer_config=BUFFERS["uniform"]),
        dqn(Ledger, model=LSTM).training(replay_buffer_config=BUFFERS["uniform"]),
        per_agent(dqn(Game, {"script": TOGETHER}), "ab").training(
            replay_buffer_config=BUFFERS["multi"]
        ),
        per_agent(dqn(Game, {"script": TOGETHER}), "ab").training(
            replay_buffer_config=BUFFERS["multi-prioritized"]
        ),
        sac(Ledger, {**SMALL, "action_space": spaces.Box(-2, 2, (1,))}),
    ],
    ids=[
        "ppo",
        "lstm",
        "turns",
        "shared",
        "remote",
        "dqn",
        "uniform",
        "sequences",
        "multi",
        "multi-prioritized",
        "sac",
    ],
)
def test_lineage(build, config):
    algo = build(config)
    ins = rlinspect.attach(algo)
    algo.train()
    algo.train()
    assert {batch.iteration for batch in ins.batches} == {1, 2}
    assert_rows_name_their_steps(ins)
    rows = ins.batches[-1].to_dataframe()
    thrown_away = (
        ["td_error", "weights"] if algo.local_replay_buffer else ["raw_advantages", "advantages"]
    )
    assert rows[["value", *thrown_away]].notna().all(axis=None)


@pytest.mark.parametrize(("kind", "learners"), [(APPOConfig, 1), (IMPALAConfig, 0)])
def test_vtrace(build, kind, learners):
    algo = build(asynchronous(kind, Ledger, SMALL).learners(num_learners=learners))
    ins = rlinspect.attach(algo)
    while len(ins.batches) < 3:
        algo.train()
    assert_rows_name_their_steps(ins)
    rows = ins.batches[0].to_dataframe()
    ends = rows[rows["terminateds"]]
    # After a terminal step nothing is bootstrapped, so v-trace has a closed form.
    error = ends["importance_weights"].clip(upper=1) * (ends["rewards"] - ends["value"])
    assert len(ends)
    np.testing.assert_allclose(ends["value_targets"], ends["value"] + error, rtol=1e-4)
    np.testing.assert_allclose(ends["advantages"], error, rtol=1e-4)


@pytest.mark.skipif(OLD_RAY, reason="This Ray's own advantages are wrong at the ends of episodes.")
def test_advantages_against_an_independent_calculation(build, device):
    algo = build(ppo(Ledger, {**SMALL, "lengths": [2]}, batch=20).training(gamma=0.9, lambda_=0.8))
    ins = rlinspect.attach(algo)
    seen, module = loss_inputs(algo), algo.learner_group._learner.module["default_policy"]
    grid = torch.tensor([[1.0, episode, t] for episode in range(10) for t in range(3)])
    values = module.compute_values({"obs": grid.to(device)}).numpy(force=True).reshape(10, 3)
    algo.train()
    rows = ins.batches[0].to_dataframe()
    assert rows["kind"].tolist() == ["step", "step", "bootstrap"] * 10
    assert rows["t"].tolist() == [0, 1, 2] * 10
    rewards = np.arange(10)[:, None] + np.array([1, 2]) / 8
    last = rewards[:, 1] + 0.9 * values[:, 2] * (np.arange(10) % 2) - values[:, 1]
    first = rewards[:, 0] + 0.9 * values[:, 1] - values[:, 0] + 0.9 * 0.8 * last
    real = rows[rows["kind"] == "step"]
    np.testing.assert_allclose(
        real["raw_advantages"], np.column_stack([first, last]).ravel(), atol=1e-5
    )
    np.testing.assert_allclose(real["value"], values[:, :2].ravel(), atol=1e-6)
    raw = rows["raw_advantages"]
    np.testing.assert_allclose(rows["advantages"], (raw - raw.mean()) / raw.std(ddof=0), atol=1e-4)
    assert set(seen[0]["advantages"].tolist()) <= set(rows["advantages"])
    assert not [name for name in seen[0] if "rlinspect" in name]
    assert ins.batches[0].explained_variance() == pytest.approx(
        1 - real["raw_advantages"].var() / real["value_targets"].var(), abs=1e-4
    )


def test_lstm_padding(build):
    algo = build(
        ppo(Ledger, {"lengths": [25, 3]}, batch=28, model={**LSTM, "max_seq_len": 20}).training(
            minibatch_size=20
        )
    )
    ins = rlinspect.attach(algo)
    algo.train()
    kinds = (
        ["step"] * 25
        + ["bootstrap"]
        + ["padding"] * 14
        + ["step"] * 3
        + ["bootstrap"]
        + ["padding"] * 16
    )
    assert ins.batches[0].to_dataframe()["kind"].tolist() == kinds
    assert ins.batches[0].describe().set_index("column")["shape"]["obs"] == (3, 20, 3)


def test_replay_batches_are_the_latest_and_carry_their_td_errors(build):
    algo = build(dqn(Ledger, SMALL, steps=60))
    ins, seen = rlinspect.attach(algo), loss_inputs(algo)
    algo.train()
    assert len(seen) > len(ins.batches) == 32
    for batch, truth in zip(ins.batches, seen[-32:]):
        assert batch.to_dataframe()["weights"].tolist() == truth["weights"].tolist()
    rows = pd.concat(batch.to_dataframe() for batch in ins.batches).query("terminateds")
    assert len(rows)
    np.testing.assert_allclose(rows["td_error"], (rows["value"] - rows["rewards"]).abs(), rtol=1e-5)


def test_looking_changes_no_priority_and_no_random_state(build):
    algo = build(sac("Pendulum-v1"))
    ins = rlinspect.attach(algo)
    algo.train()
    buffer = algo.local_replay_buffer

    def state():
        generators = (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        )
        return (
            generators,
            buffer.rng.bit_generator.state,
            list(buffer._sum_segment.value),
            weights(algo).tolist(),
        )

    before = state()
    row = ins.batches[-1].to_dataframe().iloc[0]
    episode = ins.episodes[row["episode_id"]]
    assert episode.observations[row["t"]].tolist() == row[["obs[0]", "obs[1]", "obs[2]"]].tolist()
    assert {"q", "mean[0]"} <= set(ins.predict(episode))
    assert state() == before


def test_statistics_outlive_the_batches(build):
    algo = build(ppo(Ledger, batch=100))
    ins = rlinspect.attach(algo, memory="400kB")
    for _ in range(8):
        algo.train()
    assert ins.status.memory_bytes <= 400_000
    assert 1 < ins.batches[0].iteration < ins.batches[-1].iteration == 8
    rewards = ins.batches.statistics().query("column == 'rewards'")
    assert rewards["count"].sum() == 800
    assert np.average(rewards["mean"], weights=rewards["count"]) == pytest.approx(
        ins.episodes.to_dataframe()["reward"].mean()
    )
    assert ins.batches.plot("rewards").data[-1].y.tolist() == rewards["mean"].tolist()
    assert ins.batches[-1].plot("advantages").data[0].y.sum() == 100
    assert len(ins.batches[-1].plot_values().data[1].x) == 100
    with pytest.raises(rlinspect.ArgumentError, match="Did you mean 'advantages'"):
        ins.batches[-1].to_dataframe(["advantage"])


@pytest.mark.faulty
@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
@pytest.mark.parametrize(
    "broken", ["batch_copy.Capture.stored", "numbering.first_t", "learner_tap.LearnerTap._arrive"]
)
def test_a_fault_of_ours_leaves_training_as_it_was(build, monkeypatch, broken):
    plain = build(ppo(Ledger, SMALL))
    plain.train()
    algo = build(ppo(Ledger, SMALL))
    ins = rlinspect.attach(algo)
    monkeypatch.setattr(f"rlinspect.rllib.remote.{broken}", lambda *_: 1 / 0)
    algo.train()
    np.testing.assert_array_equal(weights(algo), weights(plain))
    assert "failed to capture" in ins.status.errors[0]
