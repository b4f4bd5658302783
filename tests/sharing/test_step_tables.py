import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import rlinspect
from tests.sharing.envs import ENVS
from tests.support.configs import per_agent, ppo
from tests.support.envs import COME_AND_GO, TOGETHER, TURNS, Game
from tests.support.packets import inspector_of, packet
from tests.support.recorded import played
from tests.support.simulators import Drift, drift_state


def assert_same_steps(read, episodes):
    ours, theirs = (
        each.to_dataframe().drop(columns=["iteration", "phase"]) for each in (read, episodes)
    )
    pd.testing.assert_frame_equal(ours, theirs, check_like=True, check_categorical=False)


@pytest.mark.parametrize("name", ENVS)
@pytest.mark.parametrize("writer", ["rlinspect", "pandas"])
def test_a_step_table_reads_back(tmp_path, name, writer):
    episodes, path = played(ENVS[name]()).episodes, tmp_path / "steps.parquet"
    (episodes if writer == "rlinspect" else episodes.to_dataframe()).to_parquet(path)
    assert_same_steps(read := rlinspect.read(path), episodes)
    columns = ["episode_id", "status", "length", "episode_return"]
    pd.testing.assert_frame_equal(read.summary()[columns], episodes.summary()[columns])


def test_states_and_matrices_come_back_too(tmp_path):
    space = gym.spaces.Box(-200, 200, (3, 2), np.float32)
    env = gym.wrappers.TransformObservation(Drift(), lambda obs: np.c_[obs, -obs], space)
    episodes = played(env, state=drift_state).episodes
    episodes.to_parquet(tmp_path / "steps.parquet")
    assert_same_steps(read := rlinspect.read(tmp_path / "steps.parquet"), episodes)
    np.testing.assert_equal(read[0].observations, episodes[0].observations)


@pytest.mark.parametrize("script", [TOGETHER, TURNS, COME_AND_GO])
def test_agents_keep_their_turns_and_their_model_outputs(tmp_path, build, script):
    agents = sorted({agent for step in script for agent in step["shown"]})
    ins = rlinspect.attach(build(per_agent(ppo(Game, {"script": script}), agents)))
    ins.sample(episodes=3)
    episodes = ins.episodes.filter("status == 'terminated'")
    episodes.to_parquet(tmp_path / "steps.parquet")
    read = rlinspect.read(tmp_path / "steps.parquet")
    groups = ["obs", "action", "reward", "terminated", "model"]
    ours, theirs = (
        e.to_dataframe(groups).drop(columns=["iteration", "phase"]) for e in (read, episodes)
    )
    pd.testing.assert_frame_equal(ours, theirs, check_like=True, check_categorical=False)


def test_a_table_without_its_images_says_so(tmp_path):
    obs = np.zeros((4, 40, 40, 3), np.uint8)
    inspector_of([packet(0, 3, obs=obs)]).episodes.to_parquet(tmp_path / "steps.parquet")
    with pytest.raises(rlinspect.FileError, match=r"no column obs\. Images are left out"):
        rlinspect.read(tmp_path / "steps.parquet")
