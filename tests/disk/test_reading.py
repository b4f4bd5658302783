"""Folders that are large, damaged, or one among several."""

import contextlib
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import rlinspect
from tests.support.dashboards import showing
from tests.support.folders import Job, wait_for
from tests.support.packets import inspector_of, packet

pytestmark = pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")


def test_a_recording_ten_times_memory(tmp_path):
    with Job(tmp_path / "run") as job:
        job.write(*(packet(n, 1000, reward=np.inf if n == 77 else n / 8) for n in range(120)))
    memory = job.ins.status.memory_bytes // 10
    loaded, steps = rlinspect.load(tmp_path / "run", memory=memory), job.ins.episodes.to_dataframe()
    assert list(loaded.episodes.filter("episode_return > 14000")) == list(
        job.ins.episodes.filter("episode_return > 14000")
    )
    assert loaded.check() == job.ins.check()
    assert len(loaded.episodes.passing_through({"obs[0]": (5, 100)})) == 96
    loaded.episodes.to_parquet(tmp_path / "steps.parquet")
    assert pd.read_parquet(tmp_path / "steps.parquet").astype(steps.dtypes).equals(steps)
    loaded.save(tmp_path / "saved")
    assert rlinspect.load(tmp_path / "saved").episodes.to_dataframe().equals(steps)
    for view in ("episodes", "findings", "compare", "states"):
        showing(loaded, view)
    assert any("even sample" in notice for notice in loaded.status.notices)
    assert loaded.status.memory_bytes <= memory


def test_the_exported_table_has_columns_that_only_late_episodes_have(tmp_path):
    infos = [lambda t: {"n": t}, lambda t: {"n": t / 2, "v": np.eye(9)}, lambda t: {"n": "many"}]
    with Job(tmp_path / "run") as job:
        job.write(*(packet(number, 400, infos=own) for number, own in enumerate(infos)))
    rlinspect.load(tmp_path / "run", memory="50kB").episodes.to_parquet(tmp_path / "steps.parquet")
    table = pd.read_parquet(tmp_path / "steps.parquet")
    assert table["info.n"][[0, 400, 800]].tolist() == ["1", "0.5", "many"]
    assert table["info.v"].notna().tolist() == [False] * 400 + [True] * 400 + [False] * 400
    assert np.array_equal(np.stack(table["info.v"][400]), np.eye(9))


def flipped(data):
    return data[:30] + bytes(byte ^ 1 for byte in data[30:60]) + data[60:]


@pytest.mark.parametrize("table", ["steps0", "segments"])
@pytest.mark.parametrize("harm", [flipped, lambda data: data[:100], lambda data: b"", None])
def test_a_damaged_chunk_costs_only_its_own_steps(tmp_path, table, harm):
    def noise(rows):
        return np.random.default_rng(rows).random((rows + 1, 200))

    with Job(tmp_path) as job:
        job.write(packet(0, 3, obs=noise(3)), packet(1, 4, ending=0, obs=noise(4)))
        job.write(packet(1, 5, t=4, ending=0, obs=noise(5)))
        job.write(packet(1, 6, t=9, obs=noise(6)), packet(2, 7, obs=noise(7)))
    file = sorted(tmp_path.glob(f"*/{table}-*"))[1]
    data = file.read_bytes()
    file.unlink()
    if harm is flipped and table == "steps0":
        file.write_bytes(data[:2000] + flipped(data[2000:]))
    elif harm:
        file.write_bytes(harm(data))
    loaded = rlinspect.load(tmp_path)
    steps = loaded.episodes.to_dataframe()
    assert steps["t"].tolist() == [*range(3), *range(4), *range(9, 15), *range(7)]
    assert (loaded.status.recorded_steps, loaded.status.evicted_steps) == (25, 5)
    assert [notice for notice in loaded.status.notices if str(file.parent) in notice]
    assert (loaded.episodes["e1"].t_started, len(loaded.episodes["e1"])) == (9, 6)


def test_chunks_that_are_read_ahead_keep_their_order_and_open_while_python_exits(tmp_path):
    with Job(tmp_path) as job:
        for number in range(7):
            job.write(packet(number, 3, obs=np.random.default_rng(number).random((4, 200))))
    files = sorted(tmp_path.glob("*/segments-*"))
    assert len(files) == 7
    files[5].write_bytes(b"")
    loaded, ids = rlinspect.load(tmp_path), ["e0", "e1", "e2", "e3", "e4", "e6"]
    assert [episode.id for episode in loaded.episodes] == ids
    assert [notice for notice in loaded.status.notices if files[5].name in notice]
    script = (
        "import atexit, sys; from rlinspect import load\n"
        "atexit.register(lambda: print(*(e.id for e in load(sys.argv[1]).episodes)))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split() == ids
    )


def test_damage_that_leaves_a_footer_readable_is_found_too(tmp_path):
    with Job(tmp_path) as job:
        job.write(packet(0, 3))
    (file,) = tmp_path.glob("*/steps0-*")
    file.write_bytes(file.read_bytes().replace(b"parquet-cpp", b"parquet-cpq"))
    loaded = rlinspect.load(tmp_path)
    assert loaded.episodes.to_dataframe().empty
    assert "checksum" in loaded.status.notices[0]


@pytest.mark.parametrize("count", [1, 2])
def test_a_damaged_state_costs_no_step(tmp_path, count):
    with Job(tmp_path) as job:
        job.write(packet(0, 3))
    for file in sorted(tmp_path.glob("*/state-*"))[-count:]:
        file.write_text('{"title": ')
    loaded = rlinspect.load(tmp_path)
    assert list(loaded.episodes) == list(job.ins.episodes)
    assert any("state" in notice for notice in loaded.status.notices) == (count == 2)


def test_folders_and_files_stand_side_by_side(tmp_path):
    for name, first in (("a/run", 0), ("b/run", 2)):
        with Job(tmp_path / name) as job:
            job.write(packet(first, 3), packet(first + 1, 4, infos=lambda t: {"cost": t}))
    saved = inspector_of([packet(4, 5, reward=np.nan, infos=lambda t: {"cost": 2 * t})])
    saved.save(tmp_path / "b" / "old.rlinspect")
    ins = rlinspect.load([tmp_path / "a/run", tmp_path / "b/old.rlinspect", tmp_path / "b/run"])
    summary = ins.episodes.summary()
    assert summary["trial"].tolist() == ["a/run", "a/run", "b/old", "b/run", "b/run"]
    assert summary["info.cost"].fillna(0).tolist() == [0, 4, 10, 0, 4]
    assert ins.episodes.to_dataframe()["obs[0]"].unique().tolist() == [0, 1, 4, 2, 3]
    assert set(ins.learning_curve()["trial"]) == {"a/run", "b/old", "b/run"}
    assert set(ins.check()["non-finite"].steps["trial"]) == {"b/old"}
    with pytest.raises(rlinspect.ArgumentError, match="twice"):
        rlinspect.load([tmp_path / "a/run"] * 2)


def test_a_dashboard_follows_by_itself(tmp_path):
    with contextlib.ExitStack() as stack:
        job = stack.enter_context(Job(tmp_path))
        with rlinspect.load(tmp_path, follow=True) as ins:
            dashboard = ins.dashboard
            job.write(packet(0, 3))
            wait_for(lambda: ("episodes", "1") in dashboard.header_counts["facts"])
            assert dashboard.header_counts["state"] == "live"
            stack.close()
            wait_for(lambda: dashboard.header_counts["state"] == "finished")


@pytest.fixture
def latin1(tmp_path):
    """A path with a name that is not UTF-8, as an old archive can leave."""
    path = tmp_path / b"gr\xf6n".decode(errors="surrogateescape")
    try:
        path.mkdir()
    except OSError:
        pytest.skip("This file system takes only UTF-8.")
    return path


def test_files_open_under_a_path_that_is_not_utf8(latin1):
    ins = inspector_of([packet(0, 3)])
    ins.save(inside := latin1 / "grön.rlinspect")
    ins.save(beside := latin1.with_suffix(".rlinspect"))
    ins.episodes.write(latin1 / "data")
    assert len(rlinspect.load(inside).episodes[0]) == len(rlinspect.read(latin1 / "data")[0]) == 3
    trials = rlinspect.load([inside, beside]).episodes.summary()["trial"]
    assert trials.tolist() == ["grön", "gr\\udcf6n"]


def test_a_folder_whose_path_is_not_utf8_is_refused_and_opens_by_a_link(latin1, tmp_path):
    with pytest.raises(rlinspect.RLInspectError, match="must be valid UTF-8"):
        Job(latin1)
    (link := tmp_path / "link").symlink_to(latin1)
    with Job(link) as job:
        job.write(packet(0, 3))
    with pytest.raises(rlinspect.RLInspectError, match="must be valid UTF-8"):
        rlinspect.load(latin1)
    assert len(rlinspect.load(link).episodes[0]) == 3


def test_a_stray_name_that_is_not_utf8_is_ignored(latin1, tmp_path):
    for number in 0, 1:
        with Job(tmp_path / "run") as job:
            job.write(packet(number, 3))
        (tmp_path / "run" / latin1.name).touch()
    assert len(rlinspect.load(tmp_path / "run").episodes) == 2
