"""Envs that answer in tensors and write over them at each step, as simulators on a GPU do."""

import gymnasium as gym
import pytest
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import rlinspect

SPACE = gym.spaces.Box(-99, 99, (2,))
LENGTH = 3


class Counting:
    """Shows (t, the last action), and pays 10 t."""

    def __init__(self, device, shape):
        self.t, self.obs = (torch.zeros((*shape, *own), device=device) for own in ((), (2,)))

    def reset(self, *, seed=None, options=None):
        return self.obs.zero_(), {"t": self.t.zero_()}

    def step(self, action):
        self.obs[..., 0], self.obs[..., 1] = self.t.add_(1), action[..., 0]
        return self.obs, 10 * self.t, self.t == LENGTH, self.t < 0, {"t": self.t}


class One(Counting, gym.Env):
    observation_space = action_space = SPACE


class Many(Counting, VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.DISABLED}
    num_envs, single_observation_space, single_action_space = 2, SPACE, SPACE
    observation_space = action_space = batch_space(SPACE, 2)


@pytest.mark.parametrize(("kind", "shape"), [(One, ()), (Many, (2,))], ids=["one", "vector"])
def test_each_step_keeps_its_own_values(device, kind, shape):
    env = rlinspect.record(kind(device, shape))
    action = torch.zeros((*shape, 2), device=device)
    env.reset()
    for _ in range(LENGTH):
        env.step(action.sub_(1))
    episodes = list(env.inspector.episodes)
    assert [episode.status for episode in episodes] == ["terminated"] * (2 if shape else 1)
    for episode in episodes:
        assert episode.observations.tolist() == [[t, -t] for t in range(4)]
        assert episode.actions.tolist() == [[-t, -t] for t in (1, 2, 3)]
        assert episode.rewards.tolist() == [10, 20, 30]
        assert episode.to_dataframe()["info.t"].tolist() == [1, 2, 3]


class Masked(Many):
    def step(self, action):
        *answer, infos = super().step(action)
        return *answer, infos | {"_t": action[:, 0] > 0}


def test_masks_may_be_tensors_too(device):
    env = rlinspect.record(Masked(device, (2,)))
    env.reset()
    action = torch.tensor([[1.0, 0], [0, 0]], device=device)
    env.step(action)
    env.reset(options={"reset_mask": action[:, 0] > 0})
    env.step(action)
    reset, other = (env.inspector.episodes.filter(f"env_index == {i}") for i in range(2))
    assert reset.to_dataframe()[["t", "info.t"]].to_numpy().tolist() == [[0, 1], [0, 1]]
    assert [info.get("t") for info in other[0].infos[1:]] == [None, None]
