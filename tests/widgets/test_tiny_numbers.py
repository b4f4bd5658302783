"""People who hunt a NaN have numpy raise on every floating-point error, underflow included."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.core.rl_module.torch import TorchRLModule

import rlinspect
from rlinspect.model.batch import merged, moments
from rlinspect.widgets.payload import figure_payload
from tests.support.dashboards import showing, unpacked
from tests.support.simulators import Drift


class Tiny(Drift):
    observation_space = gym.spaces.Box(-100, 100, (3,), np.float64)

    def observe(self):
        return np.array([self.x, self.t * 1e-200, self.t % 2 or 1e-60])


class Masking(TorchRLModule):
    def _forward(self, batch, **_):
        return {"action_dist_inputs": torch.tensor([[0.0, 0.0, -1e38]] * len(batch["obs"]))}


@pytest.fixture(autouse=True)
def raising():
    with np.errstate(all="raise"):
        yield


def test_checks_views_and_pages_work(tmp_path):
    module = Masking(observation_space=Tiny.observation_space, action_space=Tiny().action_space)
    played = rlinspect.rollout(module, env=Tiny, explore=True)
    ins = rlinspect.browse(played)
    ins.check()
    ins.selection = played[0]
    for view in ("episodes", "compare", "states"):
        showing(ins, view)
    assert "obs[1]" in played[:5].compare(played[5:]).differences.to_string()
    played[0].plot(), ins.to_html(tmp_path / "run.html")
    assert not ins.status.errors


def test_a_batchs_statistics_are_kept():
    total = merged(moments(np.array([1e-200, 3e-200])), moments(np.array([5e-200])))
    assert total[[0, 3, 4]].tolist() == [3, 1e-200, 5e-200]


def test_they_are_not_drawn_as_zeros():
    assert unpacked(figure_payload(np.array([1e-60, 3e-60]))).tolist() == [1e-60, 3e-60]
