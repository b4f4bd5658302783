"""ins.learn for DreamerV3, whose learner takes batches of sequences."""

import numpy as np
import pytest

import rlinspect
from tests.support.configs import dreamer, loss_inputs, weights
from tests.support.envs import Ledger


def seeded(build, env, env_config=None):
    algo = build(dreamer(env, env_config).reporting(min_time_s_per_iteration=0))
    algo.replay_buffer.rng = np.random.default_rng(0)
    return algo


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_plain_loop_ends_on_the_weights_of_train(build, env):
    plain = seeded(build, env)
    first = weights(plain)
    # At this training ratio, each step after the first 15 is followed by one update.
    steps = [plain.train() for _ in range(3)][-1]["num_env_steps_sampled_lifetime"]
    expected = weights(plain)
    plain.stop()
    algo = seeded(build, env)
    ins, waiting = rlinspect.attach(algo), []
    for _ in range(int(steps)):
        algo.replay_buffer.add(ins.sample())
        waiting.append(ins.learn().get("steps_until_learning_starts"))
    assert waiting[:16] == [*range(15, 0, -1), None]
    assert not np.array_equal(expected, first)
    np.testing.assert_array_equal(weights(algo), expected)


def test_given_episodes_are_joined_where_they_follow_on(build):
    algo = seeded(build, Ledger, {"uid": 1, "lengths": [100]})
    ins, seen = rlinspect.attach(algo), loss_inputs(algo)
    with pytest.raises(rlinspect.UnsupportedError, match=r"algo\.replay_buffer\.add"):
        ins.learn()
    chunks = [chunk for _ in range(12) for chunk in ins.sample(1)]
    for _ in range(5):
        ins.learn(chunks[2:6] + chunks[8:] * 2)
    times = np.concatenate([batch["obs"][..., 2] for batch in seen])
    begins = np.concatenate([batch["is_first"] for batch in seen]).astype(bool)
    assert set(times.flat) == {*range(2, 7), *range(8, 13)}
    assert (np.diff(times)[~begins[:, 1:]] == 1).all()
    assert set(times[:, 1:][begins[:, 1:]]) == {2, 8}
    assert algo.replay_buffer.get_num_timesteps() == 0
    assert [len(chunk) for chunk in chunks] == [1] * 12
