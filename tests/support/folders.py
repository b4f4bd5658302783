"""Writes folders without RLlib, at the test's own pace."""

import time

from pandas.testing import assert_frame_equal

from rlinspect import Inspector
from rlinspect.disk.folder import claimed
from rlinspect.disk.writer import Writer
from rlinspect.store.store import Store


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "It did not happen."
        time.sleep(0.02)
    return answer


def flush(writer):
    """Returns once the writer has made a whole round that began after this call."""
    for _ in range(2):
        seen = writer.rounds
        writer._journal.urgent.set()
        wait_for(lambda: writer.rounds > seen)  # noqa: B023


class Job:
    """An inspector that is fed by hand, and its writer."""

    def __init__(self, path, *, disk=10**10, memory=10**9, trial=""):
        self.ins = Inspector(store := Store(memory), title="Test")
        checker = self.ins._workspace.checker
        self.writer = Writer(claimed(path), store, checker, disk=disk, title="Test", trial=trial)

    def write(self, *events):
        # Under the lock, so that they reach the folder together.
        with self.ins._store.lock:
            for event in events:
                self.ins._store.take(event)
        flush(self.writer)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.close()


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def assert_same(loaded, ins):
    summary = loaded.episodes.summary()
    assert not summary.pop("missing_steps").any()
    held = ins.episodes.summary()
    if loaded.status.job != "live":
        held["status"] = held["status"].replace("running", "abandoned")
    assert_frame_equal(summary, held, check_like=True)
    assert_frame_equal(loaded.episodes.to_dataframe(), ins.episodes.to_dataframe(), check_like=True)
    assert_frame_equal(loaded.learning_curve(), ins.learning_curve())
    assert loaded.status.recorded_steps == ins.status.recorded_steps
