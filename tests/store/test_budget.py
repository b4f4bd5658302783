import gc
import threading
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlinspect
from rlinspect.model.batch import ModuleBatch, StoredBatch
from rlinspect.model.columns import from_array
from rlinspect.model.events import Metrics, TrainBatches
from rlinspect.model.packet import Block
from tests.support.packets import inspector_of, packet


def assert_sound(ins, recorded):
    status, steps = ins.status, ins.episodes.to_dataframe()
    assert status.memory_bytes <= status.memory_limit
    assert status.recorded_steps == status.held_steps + status.evicted_steps == recorded
    assert len(steps) == status.held_steps
    if len(steps):
        assert (
            steps["episode_id"].astype(str) == "e" + steps["obs[0]"].astype(int).astype(str)
        ).all()
        assert (steps["obs[1]"] == steps["t"]).all()
        assert (steps["next_obs[1]"] == steps["t"] + 1).all()
        times = steps.groupby("episode_id", observed=True)["t"].agg(["min", "max", "size"])
        assert (times["max"] - times["min"] + 1 == times["size"]).all()
        assert (times["min"] == 0).tolist() == ins.episodes.summary()["from_start"].tolist()


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 2),
            st.integers(1, 1500),
            st.booleans(),
            st.sampled_from([0, 0, 0, 0, 5]),
            st.booleans(),
        ),
        max_size=50,
    )
)
@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_any_traffic_keeps_the_bound_and_the_counts(chunks):
    ins = inspector_of([], memory=100_000)
    current, numbers, recorded, pinned = {}, iter(range(100)), 0, set()
    for source, length, ends, gap, pin in chunks:
        number, t = current.pop(source, None) or (next(numbers), 0)
        ins._store.take(packet(number, length, t=t + gap, ending=int(ends), source=str(source)))
        if not ends:
            current[source] = number, t + gap + length
        recorded += length
        if pin and len(ins.episodes):
            try:
                pinned.add(ins.episodes[-1:].pin()[0].id)
            except rlinspect.ArgumentError:
                assert ins.status.memory_bytes > 60_000
        assert pinned <= set(ins.episodes.summary()["episode_id"])
    assert_sound(ins, recorded)


def test_what_stays_when_it_is_full():
    rewards = np.random.default_rng(0).random(2000)
    ins = inspector_of([packet(i, 20, reward=rewards[i]) for i in range(10)], memory=150_000)
    ins.episodes[3:5].pin()
    early, taken = ins.episodes, ins.episodes[7]
    for i in range(10, 2000):
        ins._store.take(packet(i, 20, reward=rewards[i], iteration=1 + i // 200))
    assert_sound(ins, 40_000)
    held = {int(episode.id[1:]) for episode in ins.episodes}
    assert len(held) < 250
    assert held >= {3, 4, *np.argsort(rewards)[:5], *np.argsort(rewards)[-5:], *range(1980, 2000)}
    assert np.histogram(list(held), bins=9, range=(0, 1800))[0].min() >= 5
    curve = ins.learning_curve()
    assert curve["episodes"].tolist() == [200] * 10
    np.testing.assert_allclose(curve["return_mean"], 20 * rewards.reshape(10, 200).mean(axis=1))
    # Views lose what is evicted; an episode that was taken out stays whole.
    assert {int(episode.id[1:]) for episode in early} == held & set(range(10))
    assert taken.observations[:, 0].tolist() == [7] * 21
    with pytest.raises(rlinspect.NotFoundError, match="may have been evicted"):
        ins.episodes[f"e{min(set(range(2000)) - held)}"]


def test_metrics_that_leave_no_room_for_episodes_are_told_of():
    metrics = Metrics(1, {f"metric{i}": 1.0 for i in range(300)})
    with pytest.warns(rlinspect.RLInspectWarning, match="no room for episodes"):
        assert not inspector_of([metrics, packet(0, 10)], memory=60_000).episodes
    assert len(inspector_of([metrics, packet(0, 10)], memory=100_000).episodes) == 1


@settings(max_examples=20)
@given(st.integers(1, 70), st.integers(1, 70))
def test_merged_batch_statistics_stand_under_their_last_iteration(first, second):
    def batch(module, iteration):
        columns = {("kind",): np.zeros(1, np.int8), ("number",): np.array([iteration])}
        rows = Block({path: from_array(values) for path, values in columns.items()}, 1)
        return TrainBatches((StoredBatch(iteration, (ModuleBatch(module, rows, {}),)),))

    lasts = {"first": first, "second": second}
    batches = [batch(name, i) for name, last in lasts.items() for i in range(1, last + 1)]
    table = inspector_of(batches, memory=100_000).batches.statistics()
    assert len(table) <= 10
    assert table["iteration"].tolist() == table["max"].tolist()
    assert table.groupby("module_id")["count"].sum().to_dict() == lasts


def test_an_endless_episode_keeps_its_end():
    ins = inspector_of([packet(0, 100, t=100 * i, ending=0) for i in range(300)], memory=100_000)
    assert_sound(ins, 30_000)
    assert len(ins.episodes[0]) > 2000
    assert ins.episodes[0].observations[-1, 1] == 30_000
    ins._store.take(packet(0, 1, t=30_000))
    assert ins.learning_curve()["return_mean"].tolist() == [30_001]


def test_a_pinned_endless_episode_keeps_its_start():
    ins = inspector_of([packet(0, 100, ending=0)], memory=100_000)
    ins.episodes.pin()
    later = [packet(0, 100, t=100 * i, ending=0) for i in range(1, 300)]
    with pytest.warns(rlinspect.RLInspectWarning, match="pinned episode e0 keeps its first"):
        list(map(ins._store.take, later))
    assert_sound(ins, 30_000)
    assert ins.episodes[0].from_start


def test_pinning_more_than_fits_is_refused():
    ins = inspector_of([packet(i, 500) for i in range(6)], memory=100_000)
    with pytest.raises(rlinspect.ArgumentError, match="Nothing was pinned"):
        ins.episodes.pin()
    assert not ins.episodes.summary()["pinned"].any()


@pytest.mark.parametrize("length", [1, 300])
def test_the_count_of_bytes_is_honest(length):
    def infos(t):
        return {"note": f"step {t}" * 9, "trail": [None] * (t % 9), "x": t / 3}

    def in_use():
        gc.collect()
        return tracemalloc.get_traced_memory()[0] + pa.system_memory_pool().bytes_allocated()

    inspector_of([packet(0, 2, infos=infos)])
    tracemalloc.start()
    try:
        before = in_use()
        ins = inspector_of(
            packet(i, length, infos=infos) for i in range(900 if length == 1 else 30)
        )
        used = in_use() - before
    finally:
        tracemalloc.stop()
    assert ins.status.memory_bytes == pytest.approx(used, rel=0.15)


def test_reading_while_another_thread_writes_and_evicts():
    ins = inspector_of([packet(0, 40)], memory=100_000)
    writer = threading.Thread(
        target=lambda: [ins._store.take(packet(i, 40)) for i in range(1, 1200)]
    )
    writer.start()
    while writer.is_alive():
        steps = ins.episodes.filter("length > 1").to_dataframe()
        assert (steps["obs[1]"] == steps["t"]).all()
        assert len(steps) % 40 == 0
    assert_sound(ins, 48_000)
