"""A folder holds what the inspector does, whenever it is read."""

import json
import re

import duckdb
import gymnasium as gym
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.model.packet import TERMINATED
from tests.support.crashing import Fragile
from tests.support.folders import Job, assert_same, flush, wait_for
from tests.support.local_ray import ROOT
from tests.support.packets import packet

INFOS = [
    None,
    lambda t: {"cost": t},
    lambda t: {"cost": t / 2, "note": f"n{t}"} if t % 2 else None,
    lambda t: {"cost": "high", "path": [[1, 2], [t]], "vector": np.full(3, t, np.float16)},
]
PIECES = st.tuples(st.integers(1, 6), st.booleans(), st.sampled_from(INFOS), st.booleans())


def play(env, steps):
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()


@settings(max_examples=15)
@given(st.lists(PIECES, min_size=1, max_size=24))
def test_a_follower_and_a_late_reader_see_what_the_inspector_does(tmp_path_factory, pieces):
    path, number, t = tmp_path_factory.mktemp("run"), 0, 0
    with Job(path) as job:
        follower = rlinspect.load(path, follow=True)
        for iteration, (length, ends, infos, is_read) in enumerate(pieces):
            ending = TERMINATED * ends
            job.write(packet(number, length, t=t, ending=ending, infos=infos, iteration=iteration))
            number, t = (number + 1, 0) if ends else (number, t + length)
            if is_read:
                assert len(follower.episodes) == len(job.ins.episodes)
        assert_same(follower, job.ins)
        assert_same(late := rlinspect.load(path), job.ins)
        assert list(late.episodes) == list(job.ins.episodes)


def test_small_chunks_are_merged_under_a_reader_that_has_listed_them(tmp_path):
    with Job(tmp_path) as job:
        job.write(packet(0, 5))
        early = rlinspect.load(tmp_path)
        for number in range(1, 20):
            job.write(packet(number, 5))
    assert len(list(tmp_path.glob("*/segments-*"))) < 8
    assert list(early.episodes) == [job.ins.episodes[0]]
    assert_same(rlinspect.load(tmp_path), job.ins)


@pytest.mark.parametrize("name", ["CartPole-v1", "Blackjack-v1", "FrozenLake-v1"])
def test_closing_a_recorded_env_finishes_its_folder(tmp_path, name):
    frames = {"render_mode": "rgb_array"} if name == "CartPole-v1" else {}
    env = rlinspect.record(
        gym.make(name, **frames), path=tmp_path / "run", render=3 * bool(frames) or False
    )
    play(env, 100)
    env.close()
    loaded = rlinspect.load(tmp_path / "run")
    assert_same(loaded, env.inspector)
    assert loaded.status.job == "finished"
    for stored, held in zip(loaded.episodes, env.inspector.episodes):
        np.testing.assert_array_equal(stored.frames, held.frames)


def test_an_env_that_is_used_after_closing_goes_on_writing(tmp_path):
    env = rlinspect.record(Fragile(), path=tmp_path)
    for _ in range(2):
        play(env, 7)
        env.close()
    assert rlinspect.load(tmp_path).status.recorded_steps == 14


def test_nothing_is_written_without_a_path_and_a_path_can_come_later(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = rlinspect.record(Fragile())
    play(env, 7)
    assert not list(tmp_path.iterdir())
    with pytest.warns(rlinspect.RLInspectWarning, match="lacks the 7"):
        rlinspect.record(env, path="later")
    play(env, 14)
    env.inspector.detach()
    assert rlinspect.load("later").episodes.to_dataframe()["obs[0]"].unique().tolist() == [2, 3]


def test_pyarrow_and_duckdb_read_it_alone(tmp_path):
    env = rlinspect.record(gym.vector.SyncVectorEnv([Fragile] * 2), path=tmp_path / "runs/first")
    env.reset()
    for step in range(23):
        env.step(np.array([1, step % 3]))
        if step == 10:
            flush(env.inspector._workspace.writer)
    env.close()
    summary = env.inspector.episodes.summary()[["episode_id", "episode_return", "length"]]
    expected = set(summary.itertuples(index=False, name=None))
    steps = pq.read_table(list(tmp_path.glob("**/steps*.parquet"))).to_pandas().query("is_step")
    assert (
        set(steps.groupby("episode_id").agg({"reward": "sum", "t": "max"}).itertuples()) == expected
    )
    (query,) = re.findall(
        r"```sql(.*?)```", (ROOT / "docs/stored-formats.md").read_text(), re.DOTALL
    )
    assert set(duckdb.sql(query.replace("runs/", f"{tmp_path}/runs/")).fetchall()) == expected


def test_a_restarted_job_continues_and_two_at_once_both_count(tmp_path):
    with Job(tmp_path) as first:
        first.write(packet(0, 3), packet(1, 4, ending=0))
    with Job(tmp_path) as second, Job(tmp_path) as third:
        second.write(packet(2, 5, ending=0))
        third.write(packet(3, 6))
        summary = rlinspect.load(tmp_path).episodes.summary()
    assert summary["length"].tolist() == [3, 4, 5, 6]
    assert summary["status"].tolist() == ["terminated", "abandoned", "running", "terminated"]


def test_findings_and_pins_are_written_with_no_one_looking(tmp_path):
    with Job(tmp_path) as job:
        job.ins.add_check(lambda steps: steps["reward"] < 0, code="fined")
        job.write(packet(0, 3), packet(1, 4, reward=-1.0))
        job.ins.episodes[:1].pin()
        flush(job.writer)
        follower = rlinspect.load(tmp_path, follow=True)
        wait_for(lambda: "fined" in follower.check())
        assert follower.check()["fined"].steps["episode_id"].tolist() == ["e1"] * 4
        assert follower.episodes.summary()["pinned"].tolist() == [True, False]


def test_what_is_not_a_recording_is_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(rlinspect.FileError, match=r"such as notes\.txt"):
        rlinspect.record(Fragile(), path=tmp_path)
    with pytest.raises(rlinspect.FileError, match="is a file"):
        rlinspect.record(Fragile(), path=tmp_path / "notes.txt")
    with pytest.raises(rlinspect.FileError, match="not a recording"):
        rlinspect.load(tmp_path)
    with pytest.raises(rlinspect.ArgumentError, match="disk='plenty' is not a size"):
        rlinspect.record(Fragile(), path=tmp_path / "new", disk="plenty")
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
    (tmp_path / "rlinspect.json").write_text(json.dumps({"format": 99}))
    for call in (rlinspect.load, lambda path: rlinspect.record(Fragile(), path=path)):
        with pytest.raises(rlinspect.FileError, match="Upgrade"):
            call(tmp_path)
