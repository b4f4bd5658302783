"""ins.sample and ins.learn, against what train() does."""

import time

import numpy as np
import pytest
import tree
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.examples.algorithms.classes.vpg import VPGConfig

import rlinspect
from rlinspect import ArgumentError, UnsupportedError
from tests.support.configs import (
    OLD_RAY,
    against,
    dqn,
    old_ppo,
    per_agent,
    ppo,
    sac,
    small,
    weights,
)
from tests.support.envs import TOGETHER, Game, Ledger, assert_matches_log, env_log


def filtered(config):
    return config.env_runners(env_to_module_connector=lambda *_, **__: MeanStdFilter())


def scheduled(config):
    return config.training(
        epsilon=[[0, 1.0], [100, 0.0]], target_network_update_freq=20, n_step=2, lr=0.01
    )


def round_of(ins, algo):
    episodes = ins.sample(episodes=algo.config.get("num_episodes_per_train_batch"))
    if algo.local_replay_buffer is None:
        return ins.learn(episodes)
    ins.replay.add(episodes)
    return ins.learn()


def game(config):
    return per_agent(config(Game, {"script": TOGETHER, "uid": 1}), "ab")


class Stubborn(RLModule):
    def _forward(self, batch, **_):
        return {"actions": np.ones(len(batch["obs"]), int)}


SAME = {
    "vpg": lambda: small(VPGConfig(), "CartPole-v1", model={"hidden_dim": 8}).training(
        num_episodes_per_train_batch=3
    ),
    "ppo-scripted-opponent": lambda: against(game(ppo), Stubborn),
    "ppo": lambda: filtered(ppo("CartPole-v1")).training(
        minibatch_size=20, num_epochs=2, lr=[[0, 0.01], [200, 0.001]]
    ),
    "ppo-two-runners": lambda: filtered(ppo("CartPole-v1", num_env_runners=2)),
    "ppo-lstm": lambda: ppo("CartPole-v1", model={"use_lstm": True, "max_seq_len": 5}),
    "ppo-multi-agent": lambda: game(ppo),
    "dqn": lambda: scheduled(dqn("CartPole-v1", rollout_fragment_length=4)),
    "sac": lambda: sac("Pendulum-v1", steps=12),
}


@pytest.mark.parametrize("name", SAME)
def test_the_plain_loop_ends_on_the_weights_of_train(build, name):
    plain = build(SAME[name]())
    first = weights(plain)
    steps = [plain.train() for _ in range(3)][-1]["num_env_steps_sampled_lifetime"]
    expected = weights(plain)
    plain.stop()
    algo = build(SAME[name]())
    ins = rlinspect.attach(algo)
    while (result := round_of(ins, algo))["num_env_steps_sampled_lifetime"] < steps:
        pass
    assert not np.array_equal(expected, first)
    np.testing.assert_array_equal(weights(algo), expected)
    assert ins.status.recorded_steps == steps
    assert np.isfinite(
        next(m["total_loss"] for m in result["learners"].values() if "total_loss" in m)
    )


def test_iterations_advance_and_agree_with_train(build):
    algo = build(ppo(Ledger, batch=20))
    ins = rlinspect.attach(algo)
    algo.train()
    episodes = ins.sample()
    assert all(episode.custom_data["rlinspect_sampled"] for episode in episodes)
    before = [(episode.id_, len(episode), episode.is_done) for episode in episodes]
    assert [ins.learn(episodes)["training_iteration"] for _ in range(2)] == [2, 3]
    assert [(episode.id_, len(episode), episode.is_done) for episode in episodes] == before
    ins.sample(5)
    assert algo.train()["training_iteration"] == 5
    steps = ins.episodes.to_dataframe()
    assert steps["iteration"].value_counts().to_dict() == {1: 20, 2: 20, 4: 5, 5: 20}
    assert_matches_log(steps, env_log(ins))
    ins.detach()
    assert not [name for name in vars(algo) if callable(getattr(type(algo), name, None))]


def test_steps_are_shared_among_the_runners_which_get_the_new_weights(build):
    algo = build(ppo(Ledger, num_env_runners=2).reporting(min_sample_timesteps_per_iteration=999))
    ins = rlinspect.attach(algo)
    episodes = ins.sample(15)
    assert sum(map(len, episodes)) == ins.status.recorded_steps == 15
    assert ins.foreach_env(lambda env: len(env.log)) == [8, 7]
    # Busy runners still have the first weights ahead of them when the second are sent.
    algo.env_runner_group.foreach_env_runner(
        lambda _: time.sleep(1), local_env_runner=False, timeout_seconds=0
    )
    ins.learn(episodes)
    ins.learn(episodes)
    ins.sample(2)
    steps = ins.episodes.to_dataframe()
    assert steps.groupby("iteration")["model.weights_seq_no"].agg(set).tolist() == [{0}, {2}]


@pytest.mark.parametrize(
    "config",
    [
        dqn("CartPole-v1"),
        sac("Pendulum-v1"),
        game(dqn).training(replay_buffer_config={"type": "MultiAgentEpisodeReplayBuffer"}),
    ],
    ids=["dqn", "sac", "multi-agent"],
)
def test_off_policy_algorithms_learn_without_their_buffer(build, config):
    algo = build(config)
    ins, before = rlinspect.attach(algo), weights(algo)
    result = ins.learn(ins.sample(9) + ins.sample(5))
    trained = [m["num_module_steps_trained"] for k, m in result["learners"].items() if k[0] != "_"]
    assert trained == [14] * (2 if config.is_multi_agent else 1)
    assert np.isfinite(weights(algo)).all()
    assert not np.array_equal(weights(algo), before)
    assert algo.local_replay_buffer.get_num_timesteps() == 0
    on_runner = algo.env_runner.module.get_state(inference_only=True)
    assert np.isin(np.ravel(tree.flatten(on_runner)[-1]), weights(algo)).all()


def test_learning_waits_for_the_warm_up_as_train_does(build):
    algo = build(dqn("CartPole-v1"))
    ins, before = rlinspect.attach(algo), weights(algo)
    ins.replay.add(ins.sample(10))
    assert ins.learn()["steps_until_learning_starts"] == 6
    np.testing.assert_array_equal(weights(algo), before)
    ins.replay.add(ins.sample(6))
    assert "steps_until_learning_starts" not in ins.learn()
    assert not np.array_equal(weights(algo), before)


@pytest.mark.parametrize("added", [False, True])
def test_train_goes_on_whether_or_not_a_sample_reached_the_buffer(build, added):
    algo = build(dqn(Ledger, {"lengths": [1000]}, steps=20))
    ins = rlinspect.attach(algo)
    algo.train()
    episodes = ins.sample(5)
    if added:
        ins.replay.add(episodes)
    algo.train()
    assert [e.status for e in ins.episodes] == ["abandoned"] * (not added) + ["running"]
    assert algo.local_replay_buffer.get_num_timesteps() == 40 + 5 * added


def test_refusals_change_nothing(build):
    algo = build(ppo("CartPole-v1"))
    ins = rlinspect.attach(algo)
    ins.sample()
    before = weights(algo)
    by_hand = SingleAgentEpisode(
        observations=[np.zeros(4)] * 2, actions=[0], rewards=[1.0], len_lookback_buffer=0
    )
    for given, message in [
        ([], "no steps"),
        ([1], "list of int"),
        ("all", "given a str"),
        (ins.episodes, "recorded"),
        (by_hand, "action_logp"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ins.learn(given)
    with pytest.raises(ArgumentError, match="given both"):
        ins.sample(5, episodes=1)
    with pytest.raises(UnsupportedError, match="no replay buffer"):
        ins.learn()
    assert algo.iteration == 1
    np.testing.assert_array_equal(weights(algo), before)


def test_a_buffer_with_nothing_to_draw_is_refused(build):
    algo = build(dqn(Ledger, {"lengths": [2]}).training(n_step=3))
    ins = rlinspect.attach(algo)
    with pytest.raises(UnsupportedError, match="is empty"):
        ins.learn()
    algo.local_replay_buffer.add(ins.sample(20))
    with pytest.raises(UnsupportedError, match="no episode of n_step=3"):
        ins.learn()


@pytest.mark.parametrize("make", [ppo, old_ppo])
def test_steps_are_env_steps_whatever_the_config_counts(build, make):
    config = game(make).environment(disable_env_checking=True)
    ins = rlinspect.attach(build(config.multi_agent(count_steps_by="agent_steps")))
    for steps, expected in [(20, 20), (70, 70), (None, 30)]:
        assert sum(part.env_steps() for part in tree.flatten(ins.sample(steps))) == expected


@pytest.mark.parametrize(("config", "drawn"), [(ppo, False), (dqn, False), (dqn, True)])
def test_each_update_is_recorded_with_its_iteration_and_its_steps(build, config, drawn):
    ins = rlinspect.attach(build(config(Ledger, {"uid": 1})))
    ins.set_reward(lambda reward, info: -info["cost"])
    for iteration in (1, 2):
        episodes = ins.sample(30)
        if drawn:
            ins.replay.add(episodes)
        ins.learn(None if drawn else episodes)
        assert ins.batches[-1].iteration == iteration
        rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
        assert len(rows) == (8 if drawn else 30)
        assert (
            rows["rewards"].tolist() == (-rows["t"] - 1).tolist() == (-rows["obs[2]"] - 1).tolist()
        )


@pytest.mark.parametrize(("steps_per_iteration", "averaged"), [(0, 1), (1000, 2)])
def test_results_average_over_what_train_would(build, steps_per_iteration, averaged):
    if OLD_RAY and averaged > 1:
        pytest.skip("This Ray reports the last update alone.")
    ins, errors = rlinspect.attach(build(dqn("CartPole-v1", steps=steps_per_iteration))), []
    for _ in range(3):
        ins.replay.add(ins.sample(20))
        result = ins.learn()
        errors.append(ins.batches[-1].to_dataframe()["td_error"].mean())
    learner = result["learners"]["default_policy"]
    assert learner["td_error_mean"] == pytest.approx(np.mean(errors[-averaged:]))
    assert learner["num_module_steps_trained_lifetime"] == 24
    assert result["num_env_steps_sampled_lifetime"] == 60


@pytest.mark.filterwarnings("ignore:The replay buffer had nothing")
def test_learning_on_a_buffer_whose_rows_were_all_removed_is_refused(build):
    algo = build(dqn(Ledger))
    ins, before = rlinspect.attach(algo), weights(algo)
    ins.replay.add(ins.sample(30))
    ins.replay.remove("t >= 0")
    with pytest.raises(UnsupportedError, match="nothing to draw"):
        ins.learn()
    np.testing.assert_array_equal(weights(algo), before)
