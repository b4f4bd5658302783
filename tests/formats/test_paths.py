"""What every call that takes a path does with it."""

import os
import stat
from pathlib import Path

import pytest

import rlinspect
from rlinspect.formats.replay_file import read_replay, write_replay
from rlinspect.offline import Dataset
from rlinspect.offline.saving import load_datasets, save_datasets
from tests.support.packets import inspector_of, packet

INS = inspector_of([packet(0, 3)])
# Each writer, with the reader of what it writes.
CALLS = {
    "recording": (INS.save, rlinspect.load),
    "episodes": (INS.episodes.write, rlinspect.read),
    "replay": (lambda path: write_replay(path, {}, [], print), read_replay),
    "datasets": (
        lambda path: save_datasets([Dataset("a", INS.episodes)], path),
        lambda path: load_datasets(path, {}),
    ),
}
pytestmark = pytest.mark.parametrize(("write", "read"), CALLS.values(), ids=CALLS)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    yield
    os.umask(umask)


def modes():
    return {stat.S_IMODE(file.stat().st_mode) for file in Path().rglob("*") if file.is_file()}


def test_file_urls_and_endings_that_name_no_format(tmp_path, write, read):
    names = ["a b%", "run.rl", "lr=0.01", "~draft"]
    for name in names:
        write((tmp_path / name).as_uri())
        assert read(name)
        assert read(f"FILE://localhost{tmp_path}/{name}")
    assert {path.name for path in tmp_path.iterdir()} == set(names)


def test_what_is_no_local_path_is_refused(tmp_path, write, read):
    os.mkfifo("pipe")
    Path("loop").symlink_to("loop")
    remote = [Path("gs://bucket/x"), "file://server/x", "file://"]
    for call in (write, read):
        # A folder can be loaded from a URI.
        for path in remote + ["s3://bucket/x"] * (call is not rlinspect.load):
            with pytest.raises(rlinspect.FileError, match="is not a local path"):
                call(path)
        for path in ["a\0b", "x" * 5000, "\ud800", "loop", "pipe", "pipe/below", "", b"x", 3]:
            with pytest.raises((rlinspect.FileError, rlinspect.ArgumentError)):
                call(path)
    assert {path.name for path in tmp_path.iterdir()} == {"pipe", "loop"}


def test_the_ending_of_another_format_is_refused_only_for_writing(tmp_path, write, read):
    for name in ("x.html", "x.MP4", "x.Json", "x.pkl", "x.tar.gz"):
        with pytest.raises(rlinspect.ArgumentError, match="ending of another format"):
            write(name)
    assert not list(tmp_path.iterdir())
    write("x")
    assert read(Path("x").rename("x.html"))


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
def test_saving_again_keeps_the_mode_throughout(write, read, monkeypatch, mode):
    write("x")
    assert modes() == {0o644}
    for file in filter(Path.is_file, Path().rglob("*")):
        file.chmod(mode)
    seen, create = set(), os.open

    def watched(*arguments, **options):
        descriptor = create(*arguments, **options)
        seen.update(modes())
        return descriptor

    monkeypatch.setattr(os, "open", watched)
    write("x")
    assert seen == {mode, 0o600}
    assert modes() == {mode}
