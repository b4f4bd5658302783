"""An env that shows stacks of frames."""

from functools import partial

import gymnasium as gym
import numpy as np

from tests.support.interrupts import interrupt_at

# By name, an observation from the four latest frames.
VIEWS = {
    "stacked last": lambda frames: np.stack(frames, -1),
    "stacked first": np.stack,
    "newest first": lambda frames: np.stack(frames[::-1], -1),
    "one channel": lambda frames: frames[-1][..., None],
}


class Screen(gym.Env):
    """Shows noise, and keeps what it showed. `edit(image, t)` may change an observation."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, view="stacked last", length=50, dtype="f4", side=12, edit=None):
        self.view, self.length, self.dtype, self.side = VIEWS[view], length, dtype, side
        self.edit, self.shown = edit, []
        shape = self.view([np.zeros((side, side))] * 4).shape
        self.observation_space = gym.spaces.Box(0, 255, shape, dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown.append([])
        self.frames = [self._frame()] * 4
        return self._show(), {}

    def step(self, action):
        self.frames = [*self.frames[1:], self._frame()]
        return self._show(), 1.0, len(self.shown[-1]) > self.length, False, {}

    def _frame(self):
        return self.np_random.integers(0, 256, (self.side, self.side)).astype(self.dtype)

    def _show(self):
        image = self.view(self.frames).copy()
        if self.edit:
            self.edit(image, len(self.shown[-1]))
        self.shown[-1].append(image.copy())
        return image


def as_bits(images):
    return [(image.shape, image.dtype, image.tobytes()) for image in images]


def assert_interrupts_move_no_image(record, play):
    """`record` takes a function that makes a `Screen`, and `play(env, calls)` gives an inspector."""

    def number(image, t):
        image[0, 0] = np.arange(t, t + 4)

    make = partial(record, partial(Screen, edit=number))
    env = make()
    with interrupt_at() as counted:
        play(env, 2)
    for point in np.random.default_rng(0).choice(counted.points, 40, replace=False):
        env = make()
        with interrupt_at(point) as seen:
            play(env, 2)
        play(env, 2)
        env.reset()
        for episode in play(env, 3).episodes:
            steps = np.asarray(episode.observations)[:, 0, 0, 0].tolist()
            assert steps == list(range(len(episode) + 1)), seen.where
