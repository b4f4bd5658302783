"""Info columns and reward functions on the old API stack."""

import threading

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import rlinspect
from tests.support.configs import old_dqn, old_ppo, per_agent, weights
from tests.support.envs import TURNS, Game, Ledger, env_log, ledger

LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 5, "fcnet_hiddens": [8]}


def loss_inputs(algo):
    policy, seen = algo.get_policy(), []
    loss = policy.loss

    def spy(model, dist_class, batch):
        seen.append({name: batch[name] for name in ("obs", "cost", "pair")})
        return loss(model, dist_class, batch)

    policy.loss = spy
    return seen


def reused_info(env):
    env.reused = getattr(env, "reused", {})
    env.reused["cost"] = env.t
    return env.reused


@pytest.mark.parametrize(
    "config",
    [
        old_ppo(ledger(info=reused_info), num_envs_per_env_runner=2),
        old_ppo(Ledger).training(model=LSTM),
        old_ppo(Ledger, num_env_runners=1).experimental(_disable_preprocessor_api=True),
    ],
    ids=["reused-info", "lstm", "remote"],
)
def test_the_row_for_action_t_has_cost_t_plus_one(build, config):
    algo = build(config)
    ins, seen = rlinspect.attach(algo), loss_inputs(algo)
    ins.add_batch_column("cost")
    ins.add_batch_column("pair", lambda info: [info["cost"], 7])
    algo.train()
    algo.train()
    assert len(seen) >= 8
    for batch in seen:
        real = batch["obs"][:, 0] > 0
        assert batch["cost"][real].tolist() == (batch["obs"][real, 2] + 1).tolist()
        assert batch["pair"][real].tolist() == [[cost, 7] for cost in batch["cost"][real].tolist()]
    rows = ins.batches[-1].to_dataframe()
    assert rows["cost"].tolist() == (rows["t"] + 1).tolist()


def test_multi_agent_columns_and_rewards(build):
    config = old_ppo(Game, {"script": TURNS}, batch=32).environment(disable_env_checking=True)
    algo = build(per_agent(config, "ab"))
    ins = rlinspect.attach(algo)
    ins.add_batch_column("clock")
    ins.set_reward(lambda reward, info: reward + 10 * info["clock"])
    algo.train()
    algo.train()
    steps = ins.episodes.to_dataframe().astype({"episode_id": str})
    rows = pd.concat(batch.to_dataframe() for batch in ins.batches)
    rows = rows.merge(steps, on=["episode_id", "agent_id", "t"])
    assert len(rows) > 50
    assert rows["clock"].tolist() == rows["info.clock"].tolist()
    assert rows["rewards"].tolist() == (rows["reward"] + 10 * rows["clock"]).tolist()


@pytest.mark.parametrize(
    "make",
    [old_ppo, lambda *env: old_dqn(*env).training(n_step=3)],
    ids=["ppo", "dqn"],
)
def test_a_reward_function_trains_like_an_env_that_pays_it(build, make):
    paying = build(make(ledger(reward=lambda env: Ledger.reward(env) - env.t), {"uid": 1}))
    for _ in range(2):
        paying.train()
    algo = build(make(Ledger, {"uid": 1}))
    ins = rlinspect.attach(algo)
    ins.set_reward(lambda reward, info: reward - info["cost"])
    for _ in range(2):
        result = algo.train()
    np.testing.assert_array_equal(weights(algo), weights(paying))
    assert ins.episodes.to_dataframe()["reward"].min() > 0
    assert result["env_runners"]["episode_return_min"] > 0
    ins.set_reward(None)
    assert ins.sample(20)["default_policy"]["rewards"].min() > 0


def test_rows_from_before_a_column_get_the_default_and_training_outlives_detach(build):
    algo = build(old_dqn(Ledger))
    ins = rlinspect.attach(algo)
    algo.train()
    ins.add_batch_column("cost", default=-1)
    with pytest.warns(rlinspect.RLInspectWarning, match="hold the column's default"):
        algo.train()
    steps = ins.episodes.to_dataframe().astype({"episode_id": str})
    # The old stack's env is always one step ahead of its batches.
    steps["late"] = np.arange(len(steps)) >= 40
    rows = pd.concat(batch.to_dataframe() for batch in ins.batches if batch.iteration == 2)
    rows = rows.merge(steps, on=["episode_id", "t"])
    assert set(rows["late"]) == {True, False}
    assert rows["cost"].tolist() == np.where(rows["late"], rows["t"] + 1, -1).tolist()
    ins.detach()
    before = weights(algo)
    algo.train()
    assert (weights(algo) != before).any()


@pytest.mark.parametrize(
    "config", [old_ppo(Ledger, num_env_runners=1), old_dqn(Ledger)], ids=["remote-ppo", "dqn"]
)
def test_a_bad_function_fails_the_step_and_harms_no_worker(build, config):
    algo = build(config)
    ins = rlinspect.attach(algo)
    algo.train()
    before = weights(algo)
    for function, error, message in [
        (lambda reward, info: info["nope"], KeyError, r'set_reward raised(.|\n)*info\["nope"\]'),
        (lambda reward, info: None, rlinspect.ArgumentError, "must return one number"),
    ]:
        ins.set_reward(function)
        with pytest.raises(error, match=message):
            algo.train()
        np.testing.assert_array_equal(weights(algo), before)
    ins.set_reward(None)
    with pytest.raises(rlinspect.ArgumentError, match="already have a column 'eps_id'"):
        ins.add_batch_column("eps_id")
    if config.num_env_runners:
        lock = threading.Lock()
        with pytest.raises(rlinspect.ArgumentError, match="cannot be pickled"):
            ins.set_reward(lambda reward, info: lock.locked())
    assert algo.train()["num_remote_worker_restarts"] == 0
    assert (weights(algo) != before).any()


@pytest.mark.faulty
@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_a_fault_of_ours_is_reported_and_training_goes_on(build, monkeypatch):
    algo = build(old_ppo(Ledger))
    ins, before = rlinspect.attach(algo), weights(algo)
    ins.set_reward(lambda reward, info: -1)
    monkeypatch.setattr("rlinspect.rllib.old_stack.remote.postprocessing.steps_of", lambda _: 1 / 0)
    algo.train()
    assert "keeps the env's rewards" in ins.status.errors[0]
    assert ins.batches[-1].to_dataframe()["rewards"].min() > 0
    assert (weights(algo) != before).any()


@pytest.mark.parametrize("flattened", [True, False])
def test_a_function_gets_a_nested_action_as_the_env_did(build, flattened):
    moves = spaces.Tuple((spaces.Discrete(3), spaces.Box(2, 6, (2,))))
    config = old_ppo(Ledger, {"action_space": spaces.Dict(turn=spaces.Box(0, 1, (1,)), go=moves)})
    algo = build(config.experimental(_disable_action_flattening=not flattened))
    ins, given = rlinspect.attach(algo), []
    ins.set_reward(lambda reward, info, *, action: given.append(action) or reward)
    algo.train()
    assert len(given) == 60
    np.testing.assert_equal(given, env_log(ins)["action"][:60].tolist())
    assert all(action in algo.get_policy().action_space for action in given)
