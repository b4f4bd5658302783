"""Disks that fail, and jobs that are killed."""

import errno
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import rlinspect
from rlinspect.disk import listing, writer
from rlinspect.disk.folder import Folder
from tests.support.folders import Job, assert_same, flush, wait_for
from tests.support.packets import packet

pytestmark = pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")


@pytest.fixture(autouse=True)
def quick_rounds(monkeypatch):
    monkeypatch.setattr(writer, "PERIOD_SECONDS", 0.1)


@pytest.mark.faulty
def test_a_full_disk_is_reported_and_loses_nothing_once_there_is_room(tmp_path, monkeypatch):
    def full(_, path, data):
        Path(path).write_bytes(data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with Job(tmp_path) as job:
        job.write(packet(0, 3))
        with monkeypatch.context() as patch:
            patch.setattr(Folder, "_put", full)
            job.write(packet(1, 4, ending=0))
            job.write(packet(1, 5, t=4))
            assert "No space left" in job.ins.status.errors[0]
        flush(job.writer)
        assert "has resumed" in job.ins.status.notices[-1]
    assert_same(rlinspect.load(tmp_path), job.ins)
    assert not list(tmp_path.glob("*/.*"))


def test_a_disk_that_hangs_stalls_nothing_and_what_it_missed_is_counted(tmp_path, monkeypatch):
    answer, write = threading.Event(), Folder.write
    monkeypatch.setattr(writer, "PATIENCE_SECONDS", 0.2)
    job = Job(tmp_path, memory=10**7)
    job.write(packet(0, 3))
    monkeypatch.setattr(
        Folder, "write", lambda *given, **how: answer.wait() and write(*given, **how)
    )
    for number in range(1, 101):
        job.ins._store.take(packet(number, 99, obs=np.zeros((100, 2000), np.float32)))
    job.writer.close()
    assert [n for n in job.ins.status.notices if "got nowhere" in n]
    answer.set()
    follower = rlinspect.load(tmp_path, follow=True)
    wait_for(lambda: follower.status.job == "finished")
    status = follower.status
    assert status.dropped_steps > 0
    assert status.recorded_steps + status.dropped_steps == 9903
    assert "e100" in follower.episodes


def test_a_folder_that_vanishes_is_reported_and_begun_again(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "PERIOD_SECONDS", 60)
    with Job(tmp_path / "run") as job:
        job.write(packet(0, 3))
        shutil.rmtree(tmp_path / "run")
        job.write(packet(1, 4))
    loaded = rlinspect.load(tmp_path / "run")
    assert "has vanished" in job.ins.status.notices[0]
    assert ([e.id for e in loaded.episodes], loaded.status.evicted_steps) == (["e1"], 3)


def test_the_folder_is_whole_between_any_two_file_operations(tmp_path, monkeypatch):
    """Each copy is what a kill at that moment would leave."""
    root, copies = tmp_path / "run", []

    def copying(operation):
        def operate(*given, **how):
            operation(*given, **how)
            if given[1].startswith(("segments", "steps")):
                copies.append(shutil.copytree(root, tmp_path / str(len(copies))))

        return operate

    for name in ("write", "delete"):
        monkeypatch.setattr(Folder, name, copying(getattr(Folder, name)))
    with Job(root, disk=400_000) as job:
        for number in range(20):
            rows = 2 if number < 8 else 100
            job.write(
                packet(number, rows, obs=np.random.default_rng(number).random((rows + 1, 32)))
            )
    assert rlinspect.load(root).status.evicted_steps
    counts, shown = [], {episode.id: episode.observations for episode in job.ins.episodes}
    for copy in copies:
        loaded = rlinspect.load(copy)
        whole = loaded.episodes.filter("missing_steps == 0")
        assert all(np.array_equal(episode.observations, shown[episode.id]) for episode in whole)
        assert not [notice for notice in loaded.status.notices if "reached disk" not in notice]
        counts.append(len(loaded.episodes))
    assert counts == sorted(counts)
    assert counts[-1] == 20


def test_what_a_killed_writer_left_unfinished_goes_when_room_is_needed(tmp_path, monkeypatch):
    with Job(tmp_path) as job:
        job.write(packet(0, 3))
    (home,) = (path for path in tmp_path.iterdir() if path.is_dir())
    strays = [home / f".{'0' * 32}.tmp", home / listing.Chunk(7, 9, 0, "0" * 8).file("steps0")]
    for stray in strays:
        stray.write_bytes(bytes(200_000))
    monkeypatch.setattr(listing, "_FORSAKEN_SECONDS", -1)
    with Job(tmp_path, disk=400_000) as job:
        job.write(packet(1, 3))
    assert not any(stray.exists() for stray in strays)
    assert rlinspect.load(tmp_path).status.held_steps == 6


ENDLESS = """
import sys, rlinspect
from tests.support.crashing import Fragile
env = rlinspect.record(Fragile(eval(sys.argv[2])), path=sys.argv[1])
while True:
    env.reset()
    while not env.step(1)[2]:
        pass
"""


def test_a_killed_job_is_followed_until_it_is_dead(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ENDLESS, tmp_path, "{}"]) as job:
        try:
            wait_for((tmp_path / "rlinspect.json").exists)
            follower = rlinspect.load(tmp_path, follow=True)
            wait_for(lambda: len(follower.episodes))
            assert follower.status.job == "live"
        finally:
            job.kill()
    for ins in (follower, rlinspect.load(tmp_path)):
        assert ins.status.job == "dead"
        assert "running" not in set(ins.episodes.summary()["status"])
        steps = ins.episodes.to_dataframe()
        assert (steps["obs[0]"] * 7 + steps["obs[2]"] == np.arange(len(steps))).all()


FORKING = """
import multiprocessing, sys, rlinspect
from tests.support.crashing import Fragile
def job():
    env = rlinspect.record(Fragile({}), path=sys.argv[1])
    env.reset()
    for _ in range(5):
        env.step(1)
multiprocessing.get_context("fork").Process(target=job).start()
"""


def test_a_job_in_a_forked_process_is_written_whole_when_that_ends(tmp_path):
    subprocess.run([sys.executable, "-c", FORKING, tmp_path], check=True)
    status = rlinspect.load(tmp_path).status
    assert (status.job, status.recorded_steps) == ("finished", 5)


def test_a_job_that_raises_leaves_its_crash_and_its_traceback(tmp_path):
    subprocess.run([sys.executable, "-c", ENDLESS, tmp_path, "{'step': 10}"], check=False)
    ins = rlinspect.load(tmp_path)
    assert (ins.status.job, ins.status.recorded_steps) == ("dead", 10)
    assert ins.episodes[-1].crash.action == 1
    assert "no grip" in ins.status.notices[0]
    assert [finding.code for finding in ins.check()][:1] == ["crash"]
