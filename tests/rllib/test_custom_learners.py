"""Learners and learner connectors of the user's own, and what a capture holds on to."""

import gc
import weakref
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import ray
import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

import rlinspect
from rlinspect.rllib.new_stack.shaping import _fetched
from tests.support.configs import loss_inputs, ppo, weights
from tests.support.envs import Ledger, ledger

SEEN = []


class Mirror(ConnectorV2):
    def __call__(self, *, batch, episodes, **_):
        for episode in list(episodes):
            keys = "action_logp", "action_dist_inputs", "weights_seq_no"
            mirrored = SingleAgentEpisode(
                observations=list(-episode.get_observations()),
                actions=list(episode.get_actions()),
                rewards=list(episode.get_rewards()),
                extra_model_outputs={k: list(episode.get_extra_model_outputs(k)) for k in keys},
                terminated=episode.is_terminated,
                len_lookback_buffer=0,
            )
            episodes.append(mirrored.to_numpy())
        return batch


class Mirroring(PPOTorchLearner):
    def build(self):
        super().build()
        self._learner_connector.prepend(Mirror())


def test_episodes_that_a_connector_adds_train_the_same_and_name_no_step(build):
    config = ppo(Ledger, {"uid": 5}).training(learner_class=Mirroring)
    plain = build(config)
    plain.train()
    algo = build(config)
    ins = rlinspect.attach(algo)
    ins.add_batch_column("cost", default=-1)
    algo.train()
    np.testing.assert_array_equal(weights(algo), weights(plain))
    rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
    real, added = rows[rows["obs[0]"] > 0], rows[rows["obs[0]"] < 0]
    assert len(real) == len(added) == 60
    assert (real["t"] == real["obs[2]"]).all()
    assert (real["cost"] == real["t"] + 1).all()
    assert added["episode_id"].isna().all()
    assert set(added["cost"]) == {-1}


class Reading(ConnectorV2):
    def __call__(self, *, batch, episodes, **_):
        for episode in episodes:
            (in_batch,) = batch["cost"][episode.id_,]
            in_episode = episode.get_extra_model_outputs("cost")
            SEEN.append((episode.get_observations()[1:, 2], np.array(in_batch), in_episode))
        return batch


class Doubling(ConnectorV2):
    def __call__(self, *, batch, **_):
        self.foreach_batch_item_change_in_place(batch, "cost", lambda cost, *_: cost * 2)
        return batch


def test_connectors_read_and_change_a_batch_column(build):
    config = ppo(Ledger).training(learner_connector=lambda *_: [Reading(), Doubling()])
    algo = build(config)
    ins, losses = rlinspect.attach(algo), loss_inputs(algo)
    ins.add_batch_column("cost")
    algo.train()
    assert len(SEEN) > 5
    for truth, in_batch, in_episode in SEEN:
        # PPO has added a step to bootstrap from.
        assert in_batch[:-1].tolist() == in_episode[:-1].tolist() == truth[:-1].tolist()
    seen = losses[0]
    assert (seen["cost"] == 2 * (seen["obs"][:, 2] + 1))[seen["loss_mask"]].all()


def test_a_pipeline_that_cannot_be_looked_into_is_named(build):
    algo = build(ppo(Ledger))
    learner = algo.learner_group._learner
    learner._learner_connector = partial(learner._learner_connector)
    ins = rlinspect.attach(algo)
    algo.train()
    assert len(ins.batches[-1].to_dataframe().query("kind == 'step'")) == 60
    assert "name no step" in ins.status.notices[0]


def test_a_learner_whose_update_takes_more_arguments(build):
    class Meta(PPOTorchLearner):
        def _update(self, batch, scale=None, *, others=None):
            return (scale, others) if scale else super()._update(batch)

    algo = build(ppo(Ledger).training(learner_class=Meta))
    ins, losses = rlinspect.attach(algo), loss_inputs(algo)
    algo.train()
    batch = {"default_policy": losses[0]}
    assert algo.learner_group._learner._update(batch, {"a": {}}, others=3) == ({"a": {}}, 3)
    assert not ins.status.errors


def test_no_tensor_of_the_learners_outlives_its_update(build):
    algo = build(ppo(Ledger))
    learner, held = algo.learner_group._learner, []
    make = learner._make_batch_if_necessary

    def watched(training_data):
        batch = make(training_data)
        tensors = [t for t in batch["default_policy"].values() if torch.is_tensor(t)]
        held.extend(weakref.ref(part) for t in tensors for part in (t, t.untyped_storage()))
        return batch

    learner._make_batch_if_necessary = watched
    ins = rlinspect.attach(algo)
    algo.train()
    gc.collect()
    assert len(ins.batches) == 1
    assert len(held) > 10
    assert [ref() for ref in held] == [None] * len(held)


@pytest.mark.parametrize("runners", [0, 1])
def test_a_batch_larger_than_memory_keeps_its_narrow_columns(build, runners):
    wide = ledger(
        observation_space=gym.spaces.Box(-np.inf, np.inf, (40_000,), np.float32),
        observe=lambda env: np.full(40_000, env.t, np.float32),
    )
    algo = build(ppo(wide, num_env_runners=runners))
    ins = rlinspect.attach(algo, memory="20MB")
    algo.train()
    rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
    assert len(rows) == ins.status.held_steps == 60
    assert "advantages" in rows
    assert "obs" not in rows
    t, spread = rows["t"], ins.batches[-1].describe().set_index("column").loc["obs"]
    truth = [t.mean(), t.std(ddof=0), 0, t.max(), 0]
    assert list(spread["mean":"non_finite"]) == pytest.approx(truth)
    assert "['obs']" in ins.status.notices[0]


def test_episodes_of_a_runner_that_died_are_left_out_as_rllib_leaves_them(ray_cluster):
    # A finished result can outlive its owner in the object store, so this task never starts.
    episodes = ray.remote(resources={"missing": 1})(lambda: ["lost"])
    runner = ray.remote(type("Runner", (), {"sample": lambda _: [episodes.remote()]})).remote()
    (lost,) = ray.get(runner.sample.remote())
    ray.kill(runner)
    assert [_fetched(ref) for ref in (ray.put(["kept"]), lost)] == [["kept"], []]
