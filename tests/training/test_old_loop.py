"""ins.sample and ins.learn on the old API stack, against what train() does."""

import numpy as np
import pytest

import rlinspect
from rlinspect import ArgumentError, UnsupportedError
from tests.support.configs import old_dqn, old_ppo, old_sac, per_agent, weights
from tests.support.envs import TOGETHER, TURNS, Game, Ledger


def game(script):
    config = old_ppo(Game, {"script": script, "uid": 1}, batch=32)
    return per_agent(config.environment(disable_env_checking=True), "ab")


SAME = {
    "ppo-remote": lambda: old_ppo(
        "CartPole-v1", num_env_runners=1, observation_filter="MeanStdFilter"
    ).training(num_epochs=2, lr_schedule=[[0, 0.01], [200, 0.001]]),
    "ppo-multi-agent": lambda: game(TOGETHER),
    "dqn": lambda: old_dqn("CartPole-v1", rollout_fragment_length=4).training(
        target_network_update_freq=20, n_step=2, lr=0.01
    ),
    "sac": lambda: old_sac("Pendulum-v1", steps=12),
}


@pytest.mark.parametrize("name", SAME)
def test_the_plain_loop_ends_on_the_weights_of_train(build, name):
    plain = build(SAME[name]())
    first = weights(plain)
    expected = [plain.train() for _ in range(3)][-1]
    trained = weights(plain)
    plain.stop()
    algo = build(SAME[name]())
    ins, result = rlinspect.attach(algo), {"num_env_steps_sampled_lifetime": 0}
    while result["num_env_steps_sampled_lifetime"] < expected["num_env_steps_sampled_lifetime"]:
        if algo.local_replay_buffer is None:
            result = ins.learn(ins.sample())
        else:
            ins.replay.add(ins.sample())
            result = ins.learn()
    assert not np.array_equal(trained, first)
    np.testing.assert_array_equal(weights(algo), trained)
    assert result["info"]["learner"].keys() == expected["info"]["learner"].keys()
    assert result["env_runners"]["episode_return_max"] == pytest.approx(
        expected["env_runners"]["episode_return_max"], nan_ok=True
    )


def test_steps_are_shared_and_train_goes_on_with_whole_fragments(build):
    algo = build(old_ppo(Ledger, batch=40, num_env_runners=2))
    ins = rlinspect.attach(algo)
    batch = ins.sample(15)["default_policy"]
    assert np.unique(batch["obs"][:, 0], return_counts=True)[1].tolist() in ([8, 7], [7, 8])
    longer = ins.sample(50)
    assert len(longer) == 50
    advantages = batch["advantages"].tolist()
    assert ins.learn([batch, longer])["training_iteration"] == 2
    assert batch["advantages"].tolist() == advantages
    assert len(ins.batches[-1].to_dataframe()) == 65
    assert algo.train()["num_env_steps_sampled_this_iter"] == 40


def test_bad_calls_change_nothing(build):
    algo = build(old_dqn(Ledger))
    ins, before = rlinspect.attach(algo), weights(algo)
    with pytest.raises(UnsupportedError, match="is empty"):
        ins.learn()
    batch = ins.sample(8)["default_policy"]
    assert ins.learn()["steps_until_learning_starts"] == 9
    short = batch.copy()
    del short["new_obs"]
    for given, message in [
        (ins.episodes, "recorded ones"),
        ([1], "list of int"),
        (short, "new_obs"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            ins.learn(given)
    np.testing.assert_array_equal(weights(algo), before)
    ins.learn(batch)
    assert (weights(algo) != before).any()


def interrupting(env):
    if len(env.log) == 30 and not vars(env).setdefault("interrupted", []):
        env.interrupted.append(True)
        raise KeyboardInterrupt


@pytest.mark.parametrize("multi_agent", [False, True])
def test_training_goes_on_after_an_interrupt_in_the_middle_of_a_step(build, multi_agent):
    class Interrupted(Game if multi_agent else Ledger):
        def step(self, action):
            interrupting(self)
            return super().step(action)

    config = game(TURNS) if multi_agent else old_ppo(Ledger, {"lengths": [7]})
    algo = build(config.environment(Interrupted))
    ins = rlinspect.attach(algo)
    with pytest.raises(KeyboardInterrupt):
        algo.train()
    assert ins.train(1).results[-1]["num_env_steps_sampled_this_iter"] == config.train_batch_size
    steps = ins.episodes.to_dataframe()
    assert len(steps) == ins.foreach_env(lambda env: len(env.log))[0]
    assert (steps["obs[2]"] == steps["env_t" if multi_agent else "t"]).all()
