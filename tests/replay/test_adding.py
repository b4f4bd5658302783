"""Added and pinned data, judged by what the buffer's own `sample()` returns."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.connectors.env_to_module.observation_preprocessor import (
    MultiAgentObservationPreprocessor,
)
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rlinspect.errors import (
    RLInspectWarning,
)
from tests.replay import buffers
from tests.replay.buffers import demonstration, dqn, draw, drawable, fill
from tests.replay.test_conversion import nested
from tests.support.configs import LSTM, loss_inputs


@pytest.mark.parametrize("kind", buffers.ALL)
def test_pinned_demonstrations_are_sampled_and_outlive_many_evictions(attached, kind):
    algo, ins = attached(dqn(kind, capacity=150, steps=30, rollout_fragment_length=10), steps=0)
    agents = "ab" if kind.startswith("Multi") else (None,)
    ins.replay.add(demonstration(1, 20, agents), pin=True)
    ins.replay.add(demonstration(2, 20, agents))
    assert {each.uid for each in draw(algo)} == {1, 2}
    for _ in range(20):
        fill(algo, 30)
    algo.train()
    assert algo.local_replay_buffer._num_timesteps <= 150
    assert algo.local_replay_buffer.get_num_episodes_evicted() > 50
    table = ins.replay.to_dataframe()
    assert table.query("pinned")["obs[0]"].tolist() == [1] * 20 * len(agents)
    ins.replay.set_prioritization(0)
    demonstrated = {(d.uid, d.start, d.reward) for d in draw(algo, 3000) if d.uid < 3}
    assert demonstrated == {(1, t, 100 + t) for t in range(20)}
    ins.replay.unpin("pinned")
    for _ in range(2):
        fill(algo, 30)
    assert not (ins.replay.to_dataframe()["obs[0]"] == 1).any()
    drawable(algo.local_replay_buffer)


def test_a_pinned_running_episode_is_let_go_when_it_outgrows_the_buffer(attached):
    endless = dqn(capacity=20).environment(env_config={"lengths": [1000]})
    algo, ins = attached(endless, steps=10)
    ins.replay.pin(ins.episodes)
    fill(algo, 15)
    assert ins.replay.to_dataframe()["pinned"].sum() == 25
    with pytest.warns(RLInspectWarning, match="pinned no longer"):
        fill(algo, 5)
    assert ins.replay.to_dataframe()["t"].tolist() == list(range(25, 30))


def test_copies_of_a_recorded_episode_are_told_apart(attached):
    algo, ins = attached(dqn(), steps=7)
    ins.replay.add(ins.episodes, priority=5)
    table = ins.replay.to_dataframe()
    assert table["episode_id"].nunique() == 1
    assert table[["copy", "priority"]].drop_duplicates().to_numpy().tolist() == [[0, 1], [1, 5]]
    assert ins.replay.update(table.query("copy == 1 and t == 0"), reward=9).changed == 1
    assert {each.reward for each in draw(algo) if each.start == 0} == {0.125, 9}
    assert ins.replay.remove(table.loc[[0], ["episode_id", "t"]]).changed == 2


def test_too_large_an_addition_keeps_its_newest_episodes(attached):
    algo, ins = attached(dqn(capacity=25), steps=0)
    edit = ins.replay.add(pd.concat([demonstration(uid, 10) for uid in range(1, 9)]))
    assert (edit.changed, edit.stale) == (20, 60)
    assert {each.uid for each in draw(algo)} == {7, 8}


def test_sampled_episodes_go_in_as_rllib_adds_them(attached):
    algo, ins = attached(dqn(capacity=30), steps=0)
    twin = type(algo.local_replay_buffer)(30, alpha=0.6)
    for _ in range(12):
        episodes = ins.sample(5)
        twin.add(episodes)
        assert ins.replay.add(episodes).changed == 5
    buffer = algo.local_replay_buffer
    assert (buffer.episode_id_to_index, buffer._indices) == (
        twin.episode_id_to_index,
        twin._indices,
    )
    assert ins.replay.history == ()
    # RLlib's own add would raise at a skipped chunk, and at one that comes twice.
    ins.sample(1)
    chunk = ins.sample(1)
    ins.replay.add(chunk)
    ins.replay.add(chunk, priority=7, pin=True)
    table = ins.replay.to_dataframe()
    assert table.query("pinned")["priority"].tolist() == [7]
    assert not table.duplicated(["episode_id", "t", "copy"]).any()
    assert ins.replay.undo().changed == 1
    assert len(ins.replay) == len(table) - 1
    drawable(buffer)


def test_data_is_converted_by_the_filter_of_remote_runners(attached):
    algo, ins = attached(nested(num_env_runners=1, rollout_fragment_length=10), steps=0)
    algo.train()
    ins.replay.update("t == 0", reward=2)
    ins.replay.add(ins.episodes[0], priority=1e9)
    assert not [notice for notice in ins._store.problems.notices if "MeanStdFilter" in notice]
    table = ins.replay.to_dataframe()
    added, own = table.query("copy == 1"), table.query("copy == 0")
    expected = (added["obs.z[0]"] - own["obs.z[0]"].mean()) / own["obs.z[0]"].std()
    np.testing.assert_allclose(added["model.obs[3]"], expected, atol=0.3)
    samples = algo.local_replay_buffer.sample(20, n_step=1)
    assert {sample.get_observations(0)[3] for sample in samples} <= set(added["model.obs[3]"])
    algo.train()


class SeesBoth(MultiAgentObservationPreprocessor):
    def recompute_output_observation_space(self, input_observation_space, input_action_space):
        return gym.spaces.Dict({agent: gym.spaces.Box(-np.inf, np.inf, (6,)) for agent in "ab"})

    def preprocess(self, observations, episode):
        return dict.fromkeys("ab", np.concatenate([observations["a"], observations["b"]]))


def test_a_connector_sees_all_agents_at_once(attached, tmp_path):
    config = dqn(buffers.MULTI_PRIORITIZED, env_to_module_connector=lambda *_: SeesBoth())
    algo, ins = attached(config, steps=0)
    table = demonstration(1, 4, "ab")
    table.loc[table["agent_id"] == "b", ["obs[0]", "next_obs[0]"]] = 2
    ins.replay.add(table)
    ins.replay.save(tmp_path / "buffer.zip")
    ins.replay.load(tmp_path / "buffer.zip")
    samples = algo.local_replay_buffer.sample(10)
    assert {tuple(sample.get_observations(0)[[0, 3]]) for sample in samples} == {(1, 2)}


class Telling(DefaultDQNTorchRLModule):
    def _forward_exploration(self, batch, t):
        return super()._forward_exploration(batch, t) | {"hunch": batch["obs"][..., 0]}


@pytest.mark.parametrize("own_outputs", [False, True])
def test_a_recurrent_module_trains_on_added_and_sampled_steps_together(attached, own_outputs):
    config = dqn(buffers.UNIFORM, model=LSTM, steps=10).training(train_batch_size_per_learner=60)
    if own_outputs:
        config.rl_module(rl_module_spec=RLModuleSpec(Telling))
    algo, ins = attached(config)
    ins.replay.add(demonstration(1, 30))
    if not own_outputs:
        ins.detach()
    seen = loss_inputs(algo)
    for _ in range(2):
        algo.train()
    assert set((seen[0]["obs"][:, 0, 0] == 1).tolist()) == {True, False}
