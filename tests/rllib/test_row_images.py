"""Image observations on the runners that log row by row."""

import gymnasium as gym
import pytest
from gymnasium.vector import SyncVectorEnv
from ray import tune
from ray.rllib.env.multi_agent_env import MultiAgentEnv

import rlinspect
from tests.support.configs import OLD_RAY, old_ppo, per_agent, ppo
from tests.support.screens import Screen, as_bits

SIDE, LENGTH = 64, 30
CONVOLUTION = {"conv_filters": [[2, [SIDE, SIDE], SIDE]]}


class Stacks(Screen):
    def __init__(self, _=None):
        super().__init__(length=LENGTH, side=SIDE)


class TwoScreens(MultiAgentEnv):
    """The agents take turns, each at a screen of its own."""

    def __init__(self, _=None):
        super().__init__()
        self.screens = {"a": Stacks(), "b": Stacks()}
        self.agents = self.possible_agents = list(self.screens)
        self.observation_spaces = dict.fromkeys("ab", self.screens["a"].observation_space)
        self.action_spaces = dict.fromkeys("ab", gym.spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"a": self.screens["a"].reset()[0]}, {}

    def step(self, actions):
        self.t += 1
        if self.t == 1:
            shown = {"b": self.screens["b"].reset()[0]}
        else:
            agents = "ab" if self.t == 2 * LENGTH else "ab"[self.t % 2]
            shown = {agent: self.screens[agent].step(0)[0] for agent in agents}
        over = {"__all__": self.t == 2 * LENGTH}
        return shown, dict.fromkeys(shown, 0.0), over, {"__all__": False}, {}


def resetting_in_the_same_step():
    tune.register_env("stacks", lambda _: SyncVectorEnv([Stacks], autoreset_mode="SameStep"))
    config = ppo("stacks", model=CONVOLUTION)
    return config.env_runners(gym_env_vectorize_mode=gym.VectorizeMode.VECTOR_ENTRY_POINT)


@pytest.mark.usefixtures("ray_cluster")
@pytest.mark.parametrize(
    "config",
    [
        lambda: old_ppo(Stacks, batch=44).training(model=CONVOLUTION),
        lambda: per_agent(ppo(TwoScreens, model=CONVOLUTION), "ab"),
        pytest.param(
            resetting_in_the_same_step,
            marks=pytest.mark.skipif(OLD_RAY, reason="This Ray cannot build such an env."),
        ),
    ],
    ids=["old stack", "turns", "SameStep"],
)
def test_each_frame_is_stored_once_and_exactly(build, config):
    algo = build(config())
    ins = rlinspect.attach(algo)
    for _ in range(3):
        algo.env_runner.sample()
    (env,) = ins.foreach_env(lambda env: env)
    finished = ins.episodes.filter("status == 'terminated'")
    assert len(finished) >= 3
    for agent, screen in getattr(env, "screens", {None: env}).items():
        truths = list(map(as_bits, screen.shown))
        for episode in finished:
            assert as_bits((episode.agents[agent] if agent else episode).observations) in truths
    assert "model.obs" not in ins.episodes.to_dataframe()
    # Noise with 256 levels takes about 1.4 bytes a pixel as floats, and a stack four times that.
    assert ins.status.memory_bytes / (ins.status.recorded_steps * SIDE * SIDE) < 2.5
