"""An env that raises, or starts with a NaN, under `record`."""

import gymnasium as gym
import numpy as np
import pytest

import rlinspect
from tests.support.crashing import Fragile
from tests.support.dashboards import ask, showing


def play(env, actions):
    env.reset()
    for action in actions:
        env.step(action)


def test_the_episode_keeps_its_steps_the_action_and_the_traceback(tmp_path):
    env = rlinspect.record(Fragile({"step": 3}))
    with pytest.raises(ZeroDivisionError):
        play(env, [0, 1, 0, 2])
    env.inspector.save(tmp_path / "saved")
    for ins in (env.inspector, rlinspect.load(tmp_path / "saved")):
        (episode,) = ins.episodes
        assert (episode.status, episode.actions.tolist()) == ("abandoned", [0, 1, 0])
        assert episode.observations[:, 2].tolist() == [0, 1, 2, 3]
        assert (episode.crash.action, episode.crash.error) == (2, "ZeroDivisionError: no grip")
        assert 'raise ZeroDivisionError("no grip")' in episode.crash.traceback
        assert f"step 3 in episode {episode.id[:8]}" in ins.check()["crash"].message
        assert ins.check()["crash"].steps["t"].tolist() == [2]


@pytest.mark.parametrize(
    ("config", "action", "shown"), [({"step": 0}, 1, 1), ({"reset": 0}, None, 0)]
)
def test_a_crash_before_any_step_is_an_episode_with_none(config, action, shown):
    env = rlinspect.record(Fragile(config))
    with pytest.raises(ZeroDivisionError):
        play(env, [1])
    (episode,) = env.inspector.episodes
    assert (len(episode), episode.status, episode.crash.action) == (0, "abandoned", action)
    assert episode.to_dataframe().empty
    if shown:
        assert episode.observations[:, 2].tolist() == [0]
    dashboard = showing(env.inspector, "findings")
    ask(dashboard, "findings", "step", index=0, code="crash")
    assert "no grip" in dashboard.episodes_panel_remark["headline"]


def test_the_finding_opens_the_step_that_raised():
    env = rlinspect.record(Fragile({"step": 3}))
    with pytest.raises(ZeroDivisionError):
        play(env, [0, 1, 0, 2])
    dashboard = showing(env.inspector, "findings")
    ask(dashboard, "findings", "step", index=0, code="crash")
    assert dashboard.episodes_panel_episode["cursor"] == 3
    assert "at step 3, on the action 2" in dashboard.episodes_panel_remark["headline"]


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_in_a_vector_env_only_the_env_that_raised_has_a_crash(kind):
    env = rlinspect.record(kind([Fragile, lambda: Fragile({"step": 2}), Fragile]))
    with pytest.raises(ZeroDivisionError):
        play(env, [np.array([0, 2, 1])] * 3)
    crashes = [(len(e), e.crash and e.crash.action) for e in env.inspector.episodes]
    env.close()
    assert crashes == [(2, None), (2, 2), (2, None)]


def test_a_crash_is_kept_whatever_the_sample_rate():
    env = rlinspect.record(Fragile({"step": 3}), sample_rate=1e-9)
    with pytest.raises(ZeroDivisionError):
        play(env, [0, 1, 0, 2])
    assert env.inspector.episodes[0].crash.action == 2


def test_a_nan_from_reset_is_found_with_no_step_and_counted_once_with_one():
    env = rlinspect.record(Fragile({"nan": 0}))
    env.reset()
    before = env.inspector.check()["non-finite"].message
    assert "obs[1] is nan" in before
    assert f"step 0 in episode {env.inspector.episodes[0].id[:8]}" in before
    env.step(0)
    assert [len(episode) for episode in env.inspector.episodes] == [1]
    assert env.inspector.check()["non-finite"].message == before
