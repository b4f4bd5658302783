"""The benchmarks that reach into the dashboard or the store still run. Their figures do not count."""

import pytest

from benchmarks import folders, intake, replay, store
from benchmarks.workloads import WORKLOADS


@pytest.mark.usefixtures("ray_cluster")
def test_replay(capsys):
    replay.run(steps=2000, training_seconds=0.01)
    assert "with the replay view open" in capsys.readouterr().out


@pytest.mark.usefixtures("ray_cluster")
def test_store(capsys):
    store.run(steps=10_000)
    assert "filter: the large store" in capsys.readouterr().out


@pytest.mark.usefixtures("ray_cluster")
def test_intake():
    workload = WORKLOADS["CartPole, 16 envs"]._replace(steps=160)
    _, sampling = intake.upkeep(workload, memory="1MB", evictions=1)
    assert sampling > 0


def test_folders(tmp_path):
    for name in ("small", "run"):
        folders.play(tmp_path / name, "random", 10_000)
    status, _, _, _, following, *_ = folders.browse(tmp_path / "run", more=(0, 1000))
    assert status.held_steps >= 10_000
    assert list(following) == [0, 1000]
