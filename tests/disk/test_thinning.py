"""`disk` bounds a folder."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rlinspect
from tests.support.folders import Job, size_of
from tests.support.packets import packet

pytestmark = pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
DISK = 2_000_000


def noisy(number, length=50, **options):
    """About 13 kB that do not compress."""
    obs = np.random.default_rng(number).random((length + 1, 64), np.float32)
    return packet(number, length, obs=obs, **options)


@pytest.fixture(scope="module")
def thinned(tmp_path_factory):
    path, sizes = tmp_path_factory.mktemp("run"), []
    with Job(path, disk=DISK) as job:
        follower = rlinspect.load(path, follow=True)
        for first in range(0, 800, 20):
            job.write(
                *(noisy(n, reward=np.nan if n == 7 else 1.0) for n in range(first, first + 20))
            )
            job.ins.episodes[["e3"]].pin()
            sizes.append((size_of(path), len(follower.episodes)))
    return path, job.ins, follower, sizes


def test_it_stays_within_disk_and_uses_it(thinned):
    assert DISK * 0.7 < max(size for size, _ in thinned[3]) <= DISK


def test_summaries_pins_evidence_and_the_newest_stay(thinned):
    path, ins, _, _ = thinned
    loaded = rlinspect.load(path)
    summary = loaded.episodes.summary()
    whole = loaded.episodes[summary.pop("missing_steps") == 0]
    assert summary.equals(ins.episodes.summary())
    assert {"e3", "e7", *(f"e{n}" for n in range(785, 800))} <= {episode.id for episode in whole}
    assert list(whole) == list(ins.episodes[list(whole)])
    assert loaded.check()["non-finite"].steps["episode_id"].unique().tolist() == ["e7"]
    assert loaded.learning_curve().equals(ins.learning_curve())


def test_the_old_ones_are_thinned_evenly_and_counted(thinned):
    path, _, follower, _ = thinned
    for loaded in (rlinspect.load(path), follower):
        kept = (loaded.episodes.summary()["missing_steps"] == 0).to_numpy()
        # The first ones are findings' evidence, and the last are new.
        per_hundred = kept[100:600].reshape(5, 100).sum(axis=1)
        assert 0 < per_hundred.max() <= 3 * per_hundred.min()
        status = loaded.status
        assert (status.recorded_steps, status.held_steps) == (40_000, 50 * kept.sum())
        assert status.evicted_steps == 50 * (~kept).sum()


def test_a_thinned_episode_says_so(thinned, tmp_path):
    loaded = rlinspect.load(thinned[0])
    gone = loaded.episodes.filter("missing_steps > 0")
    assert (len(gone[0]), gone[0].missing_steps, gone[0].episode_return) == (50, 50, 50)
    with pytest.raises(rlinspect.NotFoundError, match="only the summary"):
        _ = gone[0].observations
    with pytest.warns(rlinspect.RLInspectWarning, match="lacks 100 steps"):
        assert gone[:2].to_dataframe().empty
    loaded.dashboard.show_step(gone[0].id)
    assert "not its steps" in loaded.dashboard.episodes_panel_remark["headline"]
    loaded.save(tmp_path / "saved")
    assert rlinspect.load(tmp_path / "saved").status.evicted_steps == loaded.status.evicted_steps


def test_an_episode_that_never_ends_keeps_its_newest_steps(tmp_path):
    with Job(tmp_path, disk=500_000) as job:
        job.write(packet(0, 1))
        for t in range(0, 5000, 250):
            job.write(noisy(1, 250, t=t, ending=0))
    episode = rlinspect.load(tmp_path).episodes["e1"]
    assert 0 < episode.t_started == episode.missing_steps == 5000 - len(episode)
    assert not episode.from_start
    assert np.array_equal(episode.observations[-250:], job.ins.episodes["e1"].observations[-250:])


def test_summaries_go_last_and_are_counted_too(tmp_path):
    ids = np.random.default_rng(0)
    with Job(tmp_path, disk=200_000) as job:
        for _ in range(10):
            job.write(*(packet(ids.bytes(40).hex(), 1, obs=np.zeros(2)) for _ in range(600)))
    loaded = rlinspect.load(tmp_path)
    assert size_of(tmp_path) <= 200_000
    assert 0 < len(loaded.episodes) < 6000 == loaded.status.recorded_steps
    assert loaded.learning_curve()["episodes"].sum() == 6000


def test_the_bound_holds_over_restarts_and_trials(tmp_path):
    with Job(tmp_path, disk=DISK, trial="old") as job:
        job.write(*map(noisy, range(110)))
        job.ins.episodes[["e1"]].pin()
    with Job(tmp_path, disk=DISK, trial="a") as one, Job(tmp_path, disk=DISK, trial="b") as other:
        for first in range(200, 600, 10):
            one.write(*map(noisy, range(first, first + 5)))
            other.write(*map(noisy, range(first + 5, first + 10)))
            assert size_of(tmp_path) <= DISK
    summary = rlinspect.load(tmp_path).episodes.summary()
    whole = summary[summary["missing_steps"] == 0]
    assert len(summary) == 510
    assert "e1" in set(whole["episode_id"])
    assert whole["trial"].value_counts()[["a", "b"]].min() > 20


def test_two_writers_that_thin_an_ended_one_at_once_lose_no_summary(tmp_path):
    with Job(tmp_path, disk=DISK) as job:
        job.write(*map(noisy, range(110)))
    with (
        Job(tmp_path, disk=DISK) as one,
        Job(tmp_path, disk=DISK) as other,
        ThreadPoolExecutor() as pool,
    ):
        for first in range(200, 400, 20):
            work = [(one, range(first, first + 10)), (other, range(first + 10, first + 20))]
            list(pool.map(lambda each: each[0].write(*map(noisy, each[1])), work))
    loaded = rlinspect.load(tmp_path)
    assert len(loaded.episodes.to_dataframe()) == loaded.status.held_steps
    assert len(loaded.episodes) == 310
    assert not [notice for notice in loaded.status.notices if "reached disk" not in notice]
