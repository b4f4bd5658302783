import json
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

import rlinspect
from rlinspect.model.trajectory import unbatched
from tests.sharing.envs import ENVS
from tests.support.configs import dqn
from tests.support.envs import Spaces
from tests.support.packets import inspector_of, packet
from tests.support.recorded import played
from tests.support.simulators import Drift

minari = pytest.importorskip("minari", reason="Minari needs Python 3.11.")

STEPS = ["obs", "action", "reward", "next_obs", "terminated", "truncated"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


def values(episodes, groups=STEPS):
    return episodes.to_dataframe(groups).drop(columns=["episode_id", "iteration", "phase"])


@pytest.mark.parametrize("name", ENVS)
def test_minari_reads_what_was_written_and_so_do_we(home, name):
    episodes = played(env := ENVS[name]()).episodes
    episodes.to_minari(f"ours/{name}-v0")
    dataset = minari.load_dataset(f"ours/{name}-v0")
    assert (dataset.observation_space, dataset.action_space) == (
        env.observation_space,
        env.action_space,
    )
    for theirs, ours in zip(dataset, episodes, strict=True):
        np.testing.assert_equal(unbatched(theirs.observations), list(ours.observations))
        np.testing.assert_equal(theirs.actions, ours.actions)
        np.testing.assert_equal(theirs.rewards, ours.rewards)
        ending = "terminations" if ours.status == "terminated" else "truncations"
        assert np.flatnonzero(getattr(theirs, ending)).tolist() == [len(ours) - 1]
    for given in (dataset, home / "ours" / f"{name}-v0", home / "ours" / f"{name}-v0/data", home):
        read = rlinspect.read(given)
        pd.testing.assert_frame_equal(values(read), values(episodes), check_like=True)
        assert not rlinspect.browse(read).status.notices


def test_images_are_exact_and_what_was_changed_is_said():
    obs = np.random.default_rng(0).integers(0, 256, (4, 40, 40, 3), np.uint8)
    infos = lambda t: {"note": "text", "in": {"cost": t}} if t else {}  # noqa: E731
    episodes = inspector_of([packet(0, 3, obs=obs, infos=infos, ending=0)]).episodes
    with pytest.warns(rlinspect.RLInspectWarning) as caught:
        (episode,) = episodes.to_minari("images-v0")
    assert "1 unfinished" in str(caught[0].message)
    assert "left out: info.note" in str(caught[1].message)
    np.testing.assert_equal(episode.observations, obs)
    np.testing.assert_equal(episode.infos, {"in": {"cost": [np.nan, 1, 2, 3]}})
    read = rlinspect.read(minari.load_dataset("images-v0"))
    assert read.to_dataframe()["info.in.cost"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_text_is_written_and_read_as_minigrids_missions_are(storage, monkeypatch):
    create = partial(minari.create_dataset_from_buffers, data_format=storage)
    monkeypatch.setattr(minari, "create_dataset_from_buffers", create)
    words = gym.spaces.Text(9, min_length=0, charset="go tö")
    shown = gym.spaces.Dict(direction=gym.spaces.Discrete(4), mission=words)
    env = Spaces({"observation_space": shown, "action_space": words})
    episodes = played(env).episodes
    dataset = episodes.to_minari("text-v0")
    for theirs, truth, taken in zip(dataset, env.shown, env.received):
        assert list(theirs.observations["mission"]) == [obs["mission"] for obs in truth]
        assert list(theirs.actions) == taken
        assert all(obs in dataset.observation_space for obs in truth)
    read = values(rlinspect.read(dataset))
    pd.testing.assert_frame_equal(read, values(episodes), check_like=True)


def test_a_filtered_dataset_stays_filtered():
    episodes = played("CartPole-v1").episodes
    dataset = episodes.to_minari("some-v0").filter_episodes(lambda episode: episode.id == 1)
    pd.testing.assert_frame_equal(values(rlinspect.read(dataset)), values(episodes[1:2]))


def test_bad_and_taken_ids_are_refused(home):
    episodes = played(Drift()).episodes
    episodes.to_minari("taken-v0")
    for name, message in [("taken-v0", "already"), ("../out-v0", "not the id"), (3, "not the id")]:
        with pytest.raises(rlinspect.ArgumentError, match=message):
            episodes.to_minari(name)
    assert minari.load_dataset("taken-v0").total_episodes == 3


def test_a_folder_never_makes_its_env_and_damage_is_named(home):
    played(Drift()).episodes.to_minari("old-v0")
    file = home / "old-v0/data/metadata.json"
    metadata = json.loads(file.read_text())
    (home / "old-v0/data/main_data.hdf5").write_bytes(b"cut")
    with pytest.raises(rlinspect.FileError, match="Minari cannot read"):
        rlinspect.read(home / "old-v0")
    del metadata["action_space"]
    file.write_text(json.dumps(metadata | {"env_spec": gym.spec("CartPole-v1").to_json()}))
    with pytest.raises(rlinspect.FileError, match="would run the code of its env"):
        rlinspect.read(home / "old-v0")


def test_a_dataset_goes_to_a_replay_buffer(home, build):
    episodes = played("CartPole-v1").episodes
    dataset, steps = episodes.to_minari("demos-v0"), episodes.to_dataframe()
    ins = rlinspect.attach(build(dqn("CartPole-v1")))
    assert (
        ins.replay.add(dataset).changed == ins.replay.add(home / "demos-v0").changed == len(steps)
    )
    assert ins.replay.to_dataframe()["obs[2]"].tolist() == steps["obs[2]"].tolist() * 2
