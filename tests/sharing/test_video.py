import os
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

import rlinspect
from rlinspect import cli
from tests.support.packets import inspector_of, packet
from tests.support.recorded import played
from tests.support.simulators import Drift


def gif_frames(path):
    with Image.open(path) as gif:
        return [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)
        ]


def mp4_frames(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    meta = next(reader)
    return meta, [np.frombuffer(f, np.uint8).reshape(*meta["size"][::-1], 3) for f in reader]


@pytest.mark.parametrize("source", ["recorded", "loaded", "rolled out"])
def test_a_gif_has_each_frame(tmp_path, source):
    truth = played(Drift(), render=True).episodes[1]
    ins, env = played(Drift(), render=source == "recorded"), None
    episode = ins.episodes[1]
    if source == "loaded":
        ins.save(tmp_path / "run")
        ins.detach()
        episode, env = rlinspect.load(tmp_path / "run").episodes[1], Drift
        with pytest.raises(rlinspect.RLInspectError, match="env="):
            episode.to_video(tmp_path / "a.gif")
        assert not (tmp_path / "a.gif").exists()
    elif source == "rolled out":
        actions = iter(truth.actions)
        episodes = rlinspect.rollout(lambda _: next(actions), env=Drift, seeds=[1])
        episode = episodes[0]
    episode.to_video(tmp_path / "a.GIF", fps=10, env=env)
    frames = gif_frames(tmp_path / "a.GIF")
    assert [delay for _, delay in frames] == [100] * 13
    # A picture of 16 pixels is drawn 15 times as large.
    np.testing.assert_array_equal([frame[::15, ::15] for frame, _ in frames], list(truth.frames))


def test_an_mp4_of_a_real_env_shows_what_a_replay_draws(tmp_path):
    ins = played("CartPole-v1", 1)
    ins.episodes[0].to_video(tmp_path / "a.mp4", fps=50)
    meta, frames = mp4_frames(tmp_path / "a.mp4")
    drawn = np.array(list(ins.render(ins.episodes[0])), int)
    assert (meta["fps"], meta["size"], len(frames)) == (50, (600, 400), len(drawn))
    assert np.abs(drawn - frames[-1]).mean(axis=(1, 2, 3)).argmin() == len(drawn) - 1


def test_image_observations_of_an_odd_size_make_a_video_from_the_command_line(tmp_path):
    obs = np.repeat(np.arange(40, 240, 40, dtype=np.uint8), 251 * 301).reshape(5, 251, 301, 1)
    inspector_of([packet(0, 4, obs=obs), packet(1, 4, obs=obs[::-1])]).save(tmp_path / "run")
    assert cli.main(["export", str(tmp_path / "run"), "-o", str(tmp_path / "a.mp4")]) == 0
    greys = [frame[100, 100, 0] for frame in mp4_frames(tmp_path / "a.mp4")[1]]
    np.testing.assert_allclose(greys, [40, 80, 120, 160, 200, 200, 160, 120, 80, 40], atol=4)


@pytest.mark.parametrize(
    ("name", "fps", "length", "message"),
    [
        ("a.avi", None, 3, "Give .mp4 or .gif"),
        ("a.gif", 60, 3, "0.1 to 50"),
        ("a.mp4", "fast", 3, "fps='fast'"),
        ("a.gif", None, 6000, "at most 5,000"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, name, fps, length, message):
    with pytest.raises(rlinspect.ArgumentError, match=message):
        inspector_of([packet(0, length)]).episodes[0].to_video(tmp_path / name, fps=fps)
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    monkeypatch.setitem(sys.modules, "minari", None)
    episodes = played(Drift(), render=True).episodes
    with pytest.raises(rlinspect.UnsupportedError, match=r"pip install 'rlinspect\[video\]'"):
        episodes.to_video(tmp_path / "a.mp4")
    with pytest.raises(rlinspect.UnsupportedError, match=r"pip install 'rlinspect\[minari\]'"):
        episodes.to_minari("drift-v0")


def test_drawing_starts_no_sound_and_leaves_the_environment_as_it_was(monkeypatch):
    seen = []

    class Listening(Drift):
        def render(self):
            seen.append(os.environ.get("SDL_AUDIODRIVER"))
            return super().render()

    monkeypatch.delenv("SDL_AUDIODRIVER")
    played(Listening(), 1, render=True)
    assert set(seen) == {"dummy"}
    assert "SDL_AUDIODRIVER" not in os.environ
