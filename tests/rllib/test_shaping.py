"""Info fields reach the loss beside the right action, and reward functions come before all sums."""

import warnings
from functools import wraps

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

import rlinspect
from rlinspect.rllib.new_stack.sharding import _copy_notes
from rlinspect.rllib.remote.numbering import ORIGIN, Numbering, agent_episodes
from tests.support.configs import (
    BUFFERS,
    LSTM,
    asynchronous,
    dqn,
    loss_inputs,
    per_agent,
    ppo,
    weights,
)
from tests.support.envs import TOGETHER, TURNS, Game, Ledger, ledger


@pytest.mark.parametrize(
    "config",
    [
        ppo(Ledger, num_envs_per_env_runner=2).training(minibatch_size=16, num_epochs=2),
        ppo(Ledger, model=LSTM).training(minibatch_size=20),
        dqn(Ledger).training(n_step=3),
        dqn(Ledger).training(n_step=3, replay_buffer_config=BUFFERS["uniform"]),
        dqn(Ledger, model=LSTM).training(replay_buffer_config=BUFFERS["uniform"]),
        asynchronous(APPOConfig, Ledger, {"uid": 1}),
    ],
    ids=["ppo", "lstm", "dqn", "uniform", "sequences", "appo"],
)
@pytest.mark.filterwarnings("ignore:Your code has overwritten")
def test_the_row_for_action_t_has_cost_t_plus_one(build, config):
    algo = build(config)
    ins, seen = rlinspect.attach(algo), loss_inputs(algo)
    ins.add_batch_column("cost")
    ins.add_batch_column("pair", lambda info: [info["cost"], 7])
    while len(ins.batches) < 2:
        algo.train()
    for batch in list(seen):
        real = batch.get("loss_mask", torch.ones_like(batch["cost"], dtype=bool))
        assert batch["cost"][real].tolist() == (batch["obs"][..., 2][real] + 1).tolist()
        assert batch["pair"][real].tolist() == [[cost, 7] for cost in batch["cost"][real].tolist()]
        assert "infos" not in batch
    rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
    assert rows["cost"].tolist() == (rows["t"] + 1).tolist()


def test_functions_see_the_envs_own_infos(build):
    def info(env):
        env.reused = getattr(env, "reused", [0])
        env.reused[0] = env.t
        # RLlib's own copy loses the first, casts the second and shows only the third's last state.
        return {
            "_hidden": env.t,
            "share": 0.75 if env.t % 2 else 1,
            "reused": env.reused,
            "deep": {"x": 3},
        } | ({"rare": 5} if env.t == 2 else {})

    config = ppo(ledger(info=info), num_envs_per_env_runner=3, num_env_runners=1).learners(
        num_learners=1
    )
    algo = build(config)
    ins = rlinspect.attach(algo)
    for name in ("_hidden", "share", "reused", "deep.x"):
        ins.add_batch_column(name)
    ins.add_batch_column("rare", default=-1)
    algo.train()
    algo.train()
    rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
    after = rows["t"] + 1
    assert rows["_hidden"].tolist() == rows["reused[0]"].tolist() == after.tolist()
    assert rows["share"].tolist() == np.where(after % 2, 0.75, 1).tolist()
    assert rows["rare"].tolist() == np.where(after == 2, 5, -1).tolist()
    assert set(rows["deep.x"]) == {3}
    ins.remove_batch_column("rare")
    algo.train()
    assert "rare" not in ins.batches[-1].to_dataframe()
    assert len(ins.predict(ins.episodes[0])) == 7


def test_multi_agent_columns_and_rewards(build):
    algo = build(per_agent(ppo(Game, {"script": TURNS}, batch=33), "ab"))
    ins = rlinspect.attach(algo)
    ins.add_batch_column("clock")
    ins.set_reward(lambda reward, info: reward + 10 * info["clock"])
    algo.train()
    algo.train()
    steps = ins.episodes.to_dataframe().astype({"episode_id": str})
    rows = (
        ins.batches[-1]
        .to_dataframe()
        .query("kind == 'step'")
        .merge(steps, on=["episode_id", "agent_id", "t"])
    )
    assert len(rows) > 25
    assert rows["clock"].tolist() == rows["info.clock"].tolist()
    assert rows["rewards"].tolist() == (rows["reward"] + 10 * rows["clock"]).tolist()


def test_a_reward_function_trains_like_an_env_that_pays_it(build):
    paying = build(ppo(ledger(reward=lambda env: Ledger.reward(env) - env.t), {"uid": 1}))
    for _ in range(2):
        paying.train()
    algo = build(ppo(Ledger, {"uid": 1}))
    ins = rlinspect.attach(algo)
    ins.set_reward(lambda reward, info: reward - info["cost"])
    for _ in range(2):
        result = algo.train()
    np.testing.assert_array_equal(weights(algo), weights(paying))
    assert ins.episodes.to_dataframe()["reward"].min() > 0
    assert result["env_runners"]["episode_return_max"] == ins.episodes.best(1)[0].episode_return
    ins.set_reward(None)
    algo.train()
    assert ins.batches[-1].to_dataframe()["rewards"].min() >= 0


@pytest.mark.parametrize("buffer", ["uniform", "prioritized"])
def test_rewards_change_before_n_step_sums_for_old_data_too(build, buffer):
    config = dqn(Ledger, {"lengths": [9]}).training(
        n_step=3, gamma=0.5, replay_buffer_config=BUFFERS[buffer]
    )
    algo = build(config)
    ins = rlinspect.attach(algo)
    algo.train()
    ins.set_reward(lambda reward, info: -info["cost"])
    algo.train()
    for batch in ins.batches[-10:]:
        rows = batch.to_dataframe()
        # A window near the end of a running episode is shorter, which its last observation tells.
        windows = zip(rows["t"], rows["new_obs[2]"].astype(int))
        assert rows["rewards"].tolist() == [
            -sum(0.5**k * (t + 1 + k) for k in range(end - t)) for t, end in windows
        ]
    assert algo.local_replay_buffer.episodes[0].get_return() > 0


@pytest.mark.parametrize(
    "config",
    [
        ppo(Ledger),
        per_agent(dqn(Game, {"script": TOGETHER}), "ab").training(
            replay_buffer_config=BUFFERS["multi-prioritized"]
        ),
    ],
    ids=["ppo", "multi-agent-dqn"],
)
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            lambda ins: ins.set_reward(lambda reward, info: info["nope"]),
            KeyError,
            r'set_reward raised(.|\n)*info\["nope"\]',
        ),
        (
            lambda ins: ins.set_reward(lambda reward, info: None),
            ValueError,
            "must return one number",
        ),
        (
            lambda ins: ins.add_batch_column("bad", lambda info: "1.5"),
            ValueError,
            "needs numbers.*'1.5'",
        ),
    ],
    ids=["raises", "no-number", "text"],
)
def test_a_bad_function_fails_the_step_before_any_weight_changes(
    build, config, change, error, message
):
    algo = build(config)
    ins = rlinspect.attach(algo)
    algo.train()
    before = weights(algo)
    change(ins)
    with pytest.raises(error, match=message) as raised:
        algo.train()
    assert isinstance(raised.value, rlinspect.RLInspectError)
    np.testing.assert_array_equal(weights(algo), before)
    ins.set_reward(None)
    ins.add_batch_column("bad", lambda info: 1)
    algo.train()
    assert (weights(algo) != before).any()


def test_a_function_with_other_parameters_is_refused_before_it_fails_a_step(build):
    ins = rlinspect.attach(build(ppo(Ledger)))
    for wrong in (lambda reward: 0, lambda reward, info, obs: 0):
        with pytest.raises(rlinspect.ArgumentError, match=r"after a \*"):
            ins.set_reward(wrong)
    with pytest.raises(rlinspect.ArgumentError, match="not a function of an info"):
        ins.add_batch_column("cost", lambda reward, info: 0)

    def scaled(reward, info, factor):
        return reward * factor

    ins.set_reward(wraps(scaled)(lambda reward, info: scaled(reward, info, 0)))
    ins.train(1)
    assert set(ins.batches[-1].to_dataframe()["rewards"]) == {0}


def test_bad_columns(build):
    algo = build(ppo(Ledger))
    ins = rlinspect.attach(algo)
    with pytest.raises(rlinspect.ArgumentError, match="already have a column 'rewards'"):
        ins.add_batch_column("rewards")
    with pytest.raises(rlinspect.ArgumentError, match="not numeric"):
        ins.add_batch_column("cost", default="none")
    with pytest.raises(rlinspect.NotFoundError, match="No batch column 'cost'"):
        ins.remove_batch_column("cost")
    ins.add_batch_column("cots", default=2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rlinspect.RLInspectWarning)
        algo.train()
        algo.train()
    (message,) = [str(w.message) for w in caught if w.category is rlinspect.RLInspectWarning]
    assert "had the keys ['cost']" in message
    assert set(ins.batches[-1].to_dataframe()["cots"]) == {2}


@pytest.mark.parametrize("script", [TURNS, TOGETHER], ids=["turns", "together"])
def test_a_game_with_a_column_can_be_cut_between_learners(build, script):
    ins = rlinspect.attach(build(per_agent(ppo(Game, {"script": script, "uid": 1}), "ab")))
    ins.add_batch_column("clock")
    rows = 0
    # The chunks begin and end anywhere in a game, also while an agent waits for its turn.
    for chunk in (chunk for _ in range(12) for chunk in ins.sample(4)):
        (shaped,) = ins._workspace.source.shaping.shaped([chunk])
        for cut in range(1, len(chunk)):
            for part in (shaped[:cut], shaped[cut:]):
                if own := part.agent_episodes.get("a"):
                    shown = own.get_observations()[1:, 2].tolist()
                    assert own.get_extra_model_outputs("clock").tolist() == shown
                    rows += len(own)
        assert not any("clock" in own for own in chunk._hanging_extra_model_outputs_end.values())
    assert rows > 10


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (ppo(ledger(info=lambda env: {"_cost": env.t}), num_envs_per_env_runner=2), "_cost"),
        (per_agent(ppo(Game, {"script": TOGETHER}), "ab"), "clock"),
        (per_agent(ppo(Game, {"script": TURNS}), "ab"), "clock"),
    ],
    ids=["single", "together", "turns"],
)
def test_a_lookback_has_the_column_and_the_new_rewards(build, config, key):
    ins = rlinspect.attach(build(config.env_runners(episode_lookback_horizon=3)))
    ins.add_batch_column("shown", lambda info: info[key], default=-1)
    ins.set_reward(lambda reward, info: -info[key])
    earlier_steps = 0
    # A lookback spans several of these chunks.
    chunks = [chunk for _ in range(15) for chunk in ins.sample(2)]
    for _, episode in agent_episodes(ins._workspace.source.shaping.shaped(chunks)):
        if len(episode):
            shown = episode.observations.data[1:, 2]
            np.testing.assert_array_equal(episode.extra_model_outputs["shown"].data, shown)
            np.testing.assert_array_equal(episode.rewards.data, -shown)
            earlier_steps += episode.rewards.lookback
    assert earlier_steps > 5


def test_a_lookback_from_before_the_function_keeps_its_rewards(build):
    env = ledger(info=lambda env: {"_cost": env.t})
    ins = rlinspect.attach(build(ppo(env, {"lengths": [50]}, episode_lookback_horizon=3)))
    ins.sample(8)
    ins.set_reward(lambda reward, info: -info["_cost"])
    (episode,) = ins._workspace.source.shaping.shaped(ins.sample(2))
    assert episode.rewards.data.tolist() == [6 / 8, 7 / 8, -8, -9, -10]


def test_a_replay_sequence_that_is_cut_between_learners_keeps_its_origin():
    steps = {"observations": [0] * 5, "actions": [0] * 4, "rewards": [0.0] * 4}
    sample = SingleAgentEpisode(**steps, t_started=3, len_lookback_buffer=0)
    sample.custom_data[ORIGIN] = "recorded", 20
    pieces = [sample[:1], sample[1:]]
    _copy_notes([sample], pieces)
    assert Numbering(pieces).chunks == [("recorded", None, 20, 1), ("recorded", None, 21, 3)]
