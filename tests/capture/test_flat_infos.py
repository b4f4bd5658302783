"""Infos of numbers alone go straight into columns, and come back as the others do."""

import copy
from functools import partial
from itertools import cycle
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.capture import vector_steps
from rlinspect.model.copier import Copier

# Each makes an info from a number that no other step has.
USUAL = [lambda n: {"a": n + 0.5, "b": n}]
OTHERS = [
    lambda _: {},
    lambda n: {"b": n, "a": n + 0.5},
    lambda n: {"a": n, "b": np.float32(n + 0.25)},
    lambda n: {"a": n + 0.5, "b": n % 2 == 0},
    lambda n: {"a": n + 0.5, "b": 2**60 + n},
    lambda n: {"a": n + 0.5, "b": np.array(n)},
    lambda n: {"a": n + 0.5, "b": n, "episode": {"r": n}},
    lambda n: {"c": n},
    lambda n: {"a": n},
    lambda n: {"a": np.float32(n + 0.5), "b": np.bool_(n % 2)},
    lambda n: {"a": n + 0.5, "b": np.int64(n)},
    lambda n: {"a": n + 0.5, "_b": n},
    lambda n: {"a": n + 0.5, "final_obs": n},
]


class Telling(gym.Env):
    """Gives the same dict at every step, changed in place, and keeps copies by episode."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def __init__(self, makers, length, first):
        self.makers, self.length, self.count = cycle(makers), length, first
        self.info, self.told = {}, []

    def reset(self, *, seed=None, options=None):
        self.told.append([])
        return 0, self._tell()

    def step(self, action):
        return 0, 0.0, len(self.told[-1]) == self.length, False, self._tell()

    def _tell(self):
        self.count += 1
        self.info.clear()
        self.info.update(next(self.makers)(self.count))
        self.told[-1].append(copy.deepcopy(self.info))
        return self.info


def recorded(plans, mode=AutoresetMode.NEXT_STEP, **options):
    makers = [partial(Telling, *plan, 1000 * number) for number, plan in enumerate(plans)]
    env = rlinspect.record(SyncVectorEnv(makers, autoreset_mode=mode), **options)
    env.reset()
    return env


def step(env):
    ended = env.step(np.zeros(env.num_envs, int))[2]
    if env.unwrapped.autoreset_mode is AutoresetMode.DISABLED and ended.any():
        env.reset(options={"reset_mask": ended})


@settings(max_examples=150)
@given(
    plans=st.lists(
        st.tuples(
            st.lists(st.sampled_from(USUAL * 16 + OTHERS), min_size=1, max_size=8),
            st.sampled_from([1, 4, 99]),
        ),
        min_size=1,
        max_size=3,
    ),
    # Gymnasium itself would lose the last info of a SameStep env that changes it in place.
    mode=st.sampled_from([AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED]),
    calls_between_reads=st.lists(st.sampled_from([1, 2, 7, 45]), min_size=1, max_size=3),
    loose_calls=st.sampled_from([1, 3, 40]),
    state=st.sampled_from([None, lambda env: env.count]),
)
def test_every_info_comes_back_at_its_step(plans, mode, calls_between_reads, loose_calls, state):
    with patch.object(vector_steps, "_LOOSE_CALLS", loose_calls):
        env = recorded(plans, mode, state=state)
        for calls in calls_between_reads:
            for _ in range(calls):
                step(env)
            for index, own in enumerate(env.unwrapped.envs):
                episodes = env.inspector.episodes.filter(f"env_index == {index}")
                found = [list(episode.infos) for episode in episodes]
                assert found == [told for told in own.told if len(told) > 1]


@pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.value)
def test_once_their_keys_are_known_they_are_not_copied_one_by_one(mode):
    env = recorded([(USUAL, 99)] * 2, mode)
    step(env)
    with patch.object(Copier, "copy", side_effect=AssertionError):
        for _ in range(5):
            step(env)
    steps = env.inspector.episodes[1].to_dataframe()
    assert steps["info.b"].tolist() == list(range(1002, 1008))
    assert steps.dtypes[["info.a", "info.b"]].tolist() == [np.float64, np.int64]


@pytest.mark.parametrize("first", OTHERS)
@pytest.mark.parametrize("second", USUAL + OTHERS)
def test_what_one_env_gives_changes_no_other_envs_info(first, second):
    """Gymnasium gives a key's array the type of the first value, and casts the later ones."""
    env = recorded([([second] * 4 + [first] * 4, 99), ([second], 99)])
    for _ in range(10):
        step(env)
    assert [list(e.infos) for e in env.inspector.episodes] == [
        own.told[0] for own in env.unwrapped.envs
    ]


def test_the_caller_may_change_the_merged_infos():
    env = recorded([(USUAL, 99)] * 2)
    for _ in range(5):
        env.step(np.zeros(2, int))[4]["b"][:] = -1
    assert [info["b"] for info in env.inspector.episodes[0].infos] == list(range(1, 7))


def test_a_subclass_may_merge_in_its_own_way():
    class Halving(SyncVectorEnv):
        def _add_info(self, merged, info, index):
            return super()._add_info(merged, {"half": info["b"] / 2}, index)

    env = rlinspect.record(Halving([partial(Telling, USUAL, 99, 0)]))
    env.reset()
    for _ in range(5):
        step(env)
    assert list(env.inspector.episodes[0].infos) == env.unwrapped.envs[0].told[0]
