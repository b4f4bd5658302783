"""A replay is verified whatever kind of value the env shows, or its state function gives."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch

import rlinspect
from tests.support.simulators import Drift
from tests.whatif.test_branch import Unseeded, recorded, stay


class Pair(NamedTuple):
    x: float
    t: int


@dataclass
class Fields:
    x: float
    t: int


class Side(enum.Enum):
    LEFT, RIGHT = False, True


class Opaque:
    def __init__(self, x, t):
        self.x, self.t, self.trail = x, t, np.full(3, x)


class Key(Opaque):
    def __array__(self, dtype=None, copy=None):
        raise TypeError("as a JAX key does")


def graph(x, t):
    return gym.spaces.GraphInstance(np.full((t + 1, 2), x), None, None)


KINDS = {
    "named tuple": Pair,
    "dataclass": Fields,
    "graph": graph,
    "enum": lambda x, _: {"x": x, "side": Side(x > 0)},
    "ragged list": lambda x, _: [np.full(2, x), np.full(3, x)],
    "list of dicts": lambda x, _: [{"x": np.full(2, x)}],
    "tensor": lambda x, _: torch.tensor([x], requires_grad=True),
    "object": Opaque,
    "object that is no array": Key,
    "nested lists": lambda x, t: [[x, t], [t, x]],
    "array of objects": lambda x, t: np.array([x, t], object),
    "long tuple": lambda x, _: (x,) * 100,
}


def showing(kind, **config):
    return gym.wrappers.TransformObservation(
        Drift(config), lambda obs: kind(float(obs[0]), int(obs[2] * 4)), None
    )


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_an_observation_passes_if_it_is_the_same_and_only_then(kind):
    ins, _ = recorded(showing(kind))
    parent = ins.episodes[1]
    (branch,) = ins.branch(parent, 4, parent.actions[4:], policy=stay)
    assert branch.rewards.tolist() == parent.rewards.tolist()
    with pytest.raises(rlinspect.UnsupportedError, match="another way at step 0: obs"):
        ins.branch(parent, 4, policy=stay, env=lambda: showing(kind, seed=99))


def put_back(env, state):
    env.x, env.t = (state["x"], state["t"]) if isinstance(state, dict) else (state.x, state.t)


@pytest.mark.parametrize("kind", [Pair, Fields, Opaque, Key])
def test_a_state_of_any_kind_can_be_restored(kind):
    ins, _ = recorded(Unseeded({"wind": 0}), state=lambda env: kind(env.x, env.t))
    parent = ins.episodes[1]
    (branch,) = ins.branch(parent, 4, parent.actions[4:], restore=put_back)
    assert branch.rewards.tolist() == parent.rewards.tolist()
    with pytest.raises(rlinspect.UnsupportedError, match="After restore="):
        ins.branch(parent, 4, policy=stay, restore=lambda env, _: setattr(env, "t", 4))
