"""`record` on PettingZoo's parallel envs."""

import gymnasium as gym
import numpy as np
import pytest
from pettingzoo import ParallelEnv
from pettingzoo.test import parallel_api_test
from pettingzoo.utils import parallel_to_aec

import rlinspect
from tests.support.envs import picture


class Race(ParallelEnv):
    """Each runner is shown (its number, t) and paid their product. A fall ends its race early."""

    metadata = {"name": "race", "render_modes": ["rgb_array"]}
    render_mode = None
    possible_agents = ["ann", "bob"]
    shown, taken = gym.spaces.Box(0, 9, (2,)), gym.spaces.Discrete(3)

    def __init__(self, falls):
        self.falls = falls

    def observation_space(self, agent):
        return self.shown

    def action_space(self, agent):
        return self.taken

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return self.observe(), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.t += 1
        obs, fell = self.observe(), {a: self.falls.get(a) == self.t for a in self.agents}
        late = {agent: self.t == 4 and not fell[agent] for agent in self.agents}
        self.agents = [agent for agent in self.agents if not (fell[agent] or late[agent])]
        rewards = {agent: float(own.prod()) for agent, own in obs.items()}
        return obs, rewards, fell, late, {agent: {"lap": self.t} for agent in obs}

    def observe(self):
        return {a: np.float32([self.possible_agents.index(a) + 1, self.t]) for a in self.agents}

    def render(self):
        return picture(0, self.t)


@pytest.mark.parametrize(
    ("falls", "status", "agents"),
    [
        ({}, "truncated", {"ann": (4, "truncated"), "bob": (4, "truncated")}),
        ({"ann": 2}, "truncated", {"ann": (2, "terminated"), "bob": (4, "truncated")}),
        ({"ann": 3, "bob": 1}, "terminated", {"ann": (3, "terminated"), "bob": (1, "terminated")}),
    ],
)
def test_each_agent_has_its_own_steps_and_ending(tmp_path, falls, status, agents):
    env = rlinspect.record(Race(falls), state=lambda env: env.t, render=True)
    for _ in range(2):
        env.reset()
        while env.agents:
            env.step({"ann": env.t % 3, "bob": 2})
            assert env.inspector.episodes[-1].status == ("running" if env.agents else status)
    env.inspector.save(tmp_path / "race.rlinspect")
    ins = rlinspect.load(tmp_path / "race.rlinspect")
    assert len(ins.episodes) == 2
    episode = ins.episodes[1]
    assert {name: (len(own), own.status) for name, own in episode.agents.items()} == agents
    for number, own in enumerate(episode.agents.values(), 1):
        ts = range(len(own) + 1)
        assert own.observations.tolist() == [[number, t] for t in ts]
        assert own.actions.tolist() == [t % 3 if number == 1 else 2 for t in ts[:-1]]
        assert own.rewards.tolist() == [number * t for t in ts[1:]]
        assert (own.infos[-1], own.states.tolist()) == ({"lap": len(own)}, list(ts))
    assert len(ins.episodes.to_dataframe()) == 2 * sum(length for length, _ in agents.values())
    np.testing.assert_array_equal(episode.frames[1], picture(0, 1))
    assert ins.check() == env.inspector.check()


def test_it_is_the_same_env_to_pettingzoo():
    env = rlinspect.record(Race({"ann": 2}))
    parallel_api_test(env)
    assert env.inspector.episodes[0].episode_return == 1 + 2 + 2 * (1 + 2 + 3 + 4)
    assert repr(env.inspector).startswith("Inspector of race")
    with pytest.raises(rlinspect.ArgumentError, match="aec_to_parallel"):
        rlinspect.record(parallel_to_aec(Race({})))


@pytest.mark.parametrize(
    ("form", "little"),
    [(np.int8, 1), (np.float16, 1 / 64), (np.atleast_1d, 0.1), (lambda paid: [paid], 0.1)],
)
def test_rewards_of_any_type_add_up_exactly(form, little):
    class Paying(Race):
        def step(self, actions):
            obs, _, *rest = super().step(actions)
            return obs, {"ann": form(127), "bob": form(little)}, *rest

    env = rlinspect.record(Paying({}))
    env.reset()
    env.step({"ann": 0, "bob": 0})
    assert env.inspector.episodes[0].episode_return == 127 + little
