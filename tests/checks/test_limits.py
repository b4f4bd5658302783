"""What checking takes of memory and time, and that neither pieces nor Ctrl-C change its findings."""

import gc
import tracemalloc

import numpy as np
import pytest

from rlinspect.checks import feeding, own, pieces
from rlinspect.model.events import TrainBatches
from tests.checks.records import batch, crowd
from tests.support.interrupts import interrupt_at
from tests.support.packets import inspector_of, packet

MB = 10**6


def traced(action):
    """The most memory that it took, and what it kept."""
    gc.collect()
    tracemalloc.start()
    try:
        action()
        peak = tracemalloc.get_traced_memory()[1]
        gc.collect()
        return peak, tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def wide(episodes, length):
    obs = np.random.default_rng(0).random((length + 1, 4000), np.float32)
    return inspector_of([packet(i, length, obs=obs) for i in range(episodes)], 10**9)


def wide_batch():
    ins = inspector_of([packet(i, 500) for i in range(8)], 10**9)
    ins._store.take(
        TrainBatches((batch(range(8), 500, 1.0, obs=np.ones((4000, 4000), np.float32)),))
    )
    return ins


def narrow():
    obs = np.random.default_rng(0).random((100_001, 2), np.float32)
    return inspector_of([packet(i, 100_000 - i, obs=obs[i:]) for i in range(25)], 10**9)


@pytest.mark.parametrize(
    "recording",
    [lambda: wide(200, 20), lambda: wide(1, 4000), wide_batch, narrow],
    ids=["many episodes", "one episode", "one batch", "narrow steps"],
)
def test_the_peak_is_small_beside_the_recording(recording):
    ins = recording()
    assert ins.status.memory_bytes > 50 * MB
    peak, kept = traced(ins.check)
    assert peak < 15 * MB
    assert kept < MB


def test_the_peak_with_an_own_check(monkeypatch):
    monkeypatch.setattr(own, "_TABLE_BYTES", 5 * MB)
    ins = wide(200, 20)
    ins.add_check(lambda steps: steps["t"] == 0, code="first")
    assert traced(ins.check)[0] < 15 * MB
    assert ins.check()["first"].message.startswith("200 steps")


def test_new_agent_ids_cost_no_memory_and_little_work():
    # The first check in a process fills the libraries' caches.
    inspector_of([crowd(0, ["a"], unpaid="a")]).check()
    ins = inspector_of(
        crowd(i, [f"car{i}.{k}" for k in range(100)], unpaid="car49.7") for i in range(50)
    )
    with interrupt_at() as calls:
        _, kept = traced(ins.check)
    assert calls.points / 5000 < 40
    assert kept / 5000 < 80
    assert "at step 0 of agent car49.7 in" in ins.check()["non-finite"].message


def troubled():
    """A recording with findings of most kinds, and the half of it that is still to come."""
    packets = [
        packet(i, 30, reward=np.nan if i % 5 == 3 else 1.0, infos=lambda t: {"action_mask": [0, 1]})
        for i in range(12)
    ]
    ins = inspector_of(packets[:6])
    bounds = {"low": 0, "high": 20, "continuous": True}
    ins._store.facts["spaces"] = {"": {"obs": bounds}}

    def go_on():
        for each in packets[6:]:
            ins._store.take(each)
        ins._store.take(TrainBatches((batch([0, 1], 30, 2.0),)))
        ins._store.take(TrainBatches((batch([3, 8], 30, np.nan),)))

    return ins, go_on


def outcome(ins):
    return [(repr(finding), finding._keys.tolist()) for finding in ins.check()]


def test_findings_do_not_depend_on_where_the_record_is_cut(monkeypatch):
    def findings():
        ins, go_on = troubled()
        go_on()
        return outcome(ins)

    whole = findings()
    assert len(whole) == 7
    monkeypatch.setattr(feeding, "_BYTES_AT_ONCE", 3000)
    monkeypatch.setattr(feeding, "_BATCH_ROWS_AT_ONCE", 1)
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 2500)
    monkeypatch.setattr(pieces.pieces, "__defaults__", (2500,))
    assert findings() == whole


def test_the_check_after_a_ctrl_c_is_right(monkeypatch):
    monkeypatch.setattr(feeding, "_STEPS_AT_ONCE", 100)
    monkeypatch.setattr(feeding, "_BATCH_ROWS_AT_ONCE", 1)

    def checked(points):
        ins, go_on = troubled()
        ins.add_check(lambda steps: steps["t"] == 2, code="third")
        go_on()
        places = []
        for point in points:
            with interrupt_at(point) as seen:
                ins.check()
            if not seen.where:
                break
            places.append(seen.where)
            # More comes before the next call, as it does when training goes on.
            if len(places) == 1:
                ins._store.take(late)
        return ins, seen.points, places

    late, random, count = packet(99, 30, reward=np.nan), np.random.default_rng(0), 0
    ins, chances, _ = checked([None])
    ins._store.take(late)
    expected = outcome(ins)
    while count < 150:
        ins, _, places = checked(random.integers(chances // 3, size=30))
        count += len(places)
        assert outcome(ins) == expected, places
