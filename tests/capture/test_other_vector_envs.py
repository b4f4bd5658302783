"""`record` on vector envs that are not Gymnasium's own, and answer as other libraries' do."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv

import rlinspect
from tests.support.envs import WIDE, Ledger, assert_matches_log, logs_of

LENGTHS = [4, 2], [3]


class Resetting(VectorEnv):
    """Resets in the step that ends an episode. `tell` makes that step's info, for one env."""

    num_envs, single_observation_space, single_action_space = 2, WIDE, gym.spaces.Discrete(3)

    def __init__(self, tell, mode=None):
        self.envs = [Ledger({"lengths": own, "uid": uid}) for uid, own in enumerate(LENGTHS, 1)]
        self.tell, self.metadata = tell, {"autoreset_mode": mode} if mode else {}

    def reset(self, *, seed=None, options=None):
        shown, infos = zip(*(env.reset() for env in self.envs))
        return np.array(shown), list(infos)

    def step(self, actions):
        *arrays, infos = zip(*map(self.step_one, self.envs, actions))
        return *map(np.array, arrays), list(infos)

    def step_one(self, env, action):
        obs, *outcome, info = env.step(action)
        if any(outcome[1:]):
            first, first_info = env.reset()
            obs, info = first, self.tell(obs, info, first_info)
        return obs, *outcome, info


class LikeSuperSuit(VectorEnv):
    """It has one env's spaces, and none under the names that Gymnasium asks for."""

    num_envs, observation_space, action_space = 2, WIDE, gym.spaces.Discrete(3)
    __init__, reset = Resetting.__init__, Resetting.reset
    step, step_one = Resetting.step, Resetting.step_one


TELLINGS = {
    "Gymnasium": lambda obs, last, first: {**first, "final_obs": obs, "final_info": last},
    "ManiSkill": lambda obs, last, first: {**first, "final_observation": obs, "final_info": last},
    "SuperSuit": lambda obs, last, _: {**last, "terminal_observation": obs},
}


def played(inner):
    env = rlinspect.record(inner)
    env.reset()
    for call in range(12):
        env.step(np.full(2, call % 3))
    return env.inspector


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, None], ids=["said", "unsaid"])
@pytest.mark.parametrize("kind", [Resetting, LikeSuperSuit])
@pytest.mark.parametrize("tell", TELLINGS.values(), ids=TELLINGS)
def test_the_true_episodes_are_recorded_wherever_the_last_observation_is(tell, kind, mode):
    ins = played(inner := kind(tell, mode))
    steps = ins.episodes.to_dataframe()
    assert len(steps) == 24
    assert_matches_log(steps, logs_of(inner.envs))
    assert (steps["next_obs[2]"] == steps["t"] + 1).all()
    assert (steps["info.cost"] == steps["t"] + 1).all()
    assert list(steps.filter(like="info")) == ["info.cost"]
    assert not any((episode.infos[0] or {}).get("cost") for episode in ins.episodes)
    assert not ins.status.notices


def test_without_a_last_observation_every_step_is_kept_and_the_gap_is_told():
    with pytest.warns(rlinspect.RLInspectWarning, match="first observation of the next"):
        steps = played(
            Resetting(lambda _, last, __: last, AutoresetMode.SAME_STEP)
        ).episodes.to_dataframe()
    ended = steps["terminated"] | steps["truncated"]
    assert (len(steps), ended.sum()) == (24, 8)
    assert steps["next_obs[2]"].tolist() == (steps["t"] + 1).where(~ended, 0).tolist()
    assert (steps["info.cost"] == steps["t"] + 1).all()


def test_a_guess_at_when_the_env_resets_is_told():
    with pytest.warns(rlinspect.RLInspectWarning, match="does not say when it resets"):
        played(Resetting(lambda _, last, __: last)).episodes.to_dataframe()


class Pool(Resetting):
    """Resets the envs that are named, and answers for those alone or for all."""

    def __init__(self, *, for_all):
        super().__init__(None, AutoresetMode.DISABLED)
        self.for_all = for_all

    def reset(self, env_id=None, *, seed=None, options=None):
        options = options or {}
        named = options.get("env_idx", env_id)
        chosen = np.flatnonzero(options.get("reset_mask", [1, 1])) if named is None else named
        for index in chosen:
            self.envs[index].reset()
        envs = self.envs if self.for_all else [self.envs[index] for index in chosen]
        return np.array([env.observe() for env in envs]), {"uid": np.array([e.uid for e in envs])}


@pytest.mark.parametrize("for_all", [False, True])
@pytest.mark.parametrize(
    "naming",
    [{"env_id": [1]}, {"options": {"env_idx": [1]}}, {"options": {"reset_mask": [False, True]}}],
    ids=["EnvPool", "ManiSkill", "Gymnasium"],
)
def test_a_reset_of_one_env_leaves_the_other_running(naming, for_all):
    env = rlinspect.record(inner := Pool(for_all=for_all))
    env.reset()
    env.step(np.zeros(2, int))
    env.reset(**naming)
    env.step(np.ones(2, int))
    episodes = env.inspector.episodes
    assert_matches_log(episodes.to_dataframe(), logs_of(inner.envs))
    found = [(episode.infos[0]["uid"], len(episode), episode.status) for episode in episodes]
    assert sorted(found) == [(1, 2, "running"), (2, 1, "abandoned"), (2, 1, "running")]


def test_what_a_subclass_of_gymnasiums_does_to_the_infos_is_recorded():
    class Doubling(SyncVectorEnv):
        def step(self, actions):
            *rest, infos = super().step(actions)
            return *rest, infos | {"cost": 2 * infos["cost"]}

    steps = played(Doubling([partial(Ledger, {"lengths": [5]})] * 2)).episodes.to_dataframe()
    assert steps["info.cost"].tolist() == (2 * steps["t"] + 2).tolist()
