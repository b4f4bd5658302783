"""Replay batches that are copied only if they are kept say the same as those copied at once."""

import gc
import weakref

import gymnasium as gym
import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

import rlinspect
from rlinspect.rllib.remote import learner_tap
from tests.support.configs import dqn, sac
from tests.support.envs import ledger


@pytest.fixture
def device():
    """A GPU's tensors are never held."""
    return "cpu"


def alive_after_updates(algo):
    """A list that gets, before each update, how many earlier batches' tensors are alive."""
    learner, references, counts = algo.learner_group._learner, [], []
    update = learner._update

    def watched(batch):
        counts.append(sum(reference() is not None for reference in references))
        references.append(weakref.ref(batch["default_policy"]["obs"]))
        return update(batch)

    learner._update = watched
    return counts, references


@pytest.mark.parametrize(("make", "env"), [(dqn, "CartPole-v1"), (sac, "Pendulum-v1")])
def test_they_equal_those_copied_at_once(build, monkeypatch, make, env):
    def trained():
        algo = build(make(env, steps=60))
        algo.local_replay_buffer.rng = np.random.default_rng(0)
        (alive, references), ins = alive_after_updates(algo), rlinspect.attach(algo)
        algo.train()
        gc.collect()
        assert not any(reference() is not None for reference in references)
        return max(alive), list(ins.batches)

    most_held, held = trained()
    monkeypatch.setattr(learner_tap, "only_reads_batches", lambda _: False)
    most_otherwise, copied = trained()
    assert (most_held, most_otherwise, len(held)) == (32, 0, 32)
    for one, other in zip(held, copied, strict=True):
        assert_frame_equal(one.describe(), other.describe())
        assert_frame_equal(
            *(batch.to_dataframe().drop(columns="episode_id") for batch in (one, other))
        )


class ClearingLearner(DQNTorchLearner):
    def compute_loss_for_module(self, *, batch, **others):
        batch["rewards"].numpy()[:] = 0
        return super().compute_loss_for_module(batch=batch, **others)


class ClearingModule(DefaultDQNTorchRLModule):
    def _forward_train(self, batch):
        batch["rewards"].data.zero_()
        return super()._forward_train(batch)


def rewards(ins):
    return {reward for batch in ins.batches for reward in batch.to_dataframe()["rewards"]}


@pytest.mark.parametrize("own", ["learner", "module"])
def test_a_class_of_the_users_may_write_to_its_batch(build, own):
    config = dqn("CartPole-v1")
    if own == "learner":
        config.training(learner_class=ClearingLearner)
    else:
        config.rl_module(rl_module_spec=RLModuleSpec(module_class=ClearingModule))
    ins = rlinspect.attach(build(config))
    ins.train(1)
    assert len(ins.batches) > 1
    assert rewards(ins) == {1}


@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_batches_that_a_hook_wrote_to_are_not_shown(build):
    algo = build(dqn("CartPole-v1"))
    learner = algo.learner_group._learner
    compute = learner.compute_loss_for_module

    def clearing(*, batch, **others):
        batch["rewards"].zero_()
        return compute(batch=batch, **others)

    learner.compute_loss_for_module = clearing
    ins = rlinspect.attach(algo)
    ins.train(2)
    assert {batch.iteration for batch in ins.batches} == {2}
    assert rewards(ins) == {1}
    (notice,) = ins.status.notices
    assert "batches of iteration 1 are not kept" in notice


def test_none_is_held_unless_all_would_fit(build):
    space = gym.spaces.Box(-np.inf, np.inf, (5000,), np.float32)
    algo = build(dqn(ledger(observation_space=space, observe=lambda _: np.zeros(5000, "f"))))
    (alive, _), ins = alive_after_updates(algo), rlinspect.attach(algo, memory="20MB")
    algo.train()
    assert max(alive) == 0
    assert 1 < len(ins.batches) < 32
