"""Events, on their way through an outbox and into a store."""

import pickle
import threading

import numpy as np
import pytest

from rlinspect import Inspector, RLInspectWarning
from rlinspect.model.events import (
    Abandoned,
    Dropped,
    Fault,
    IterationEnded,
    RunSettings,
    TrainBatches,
)
from rlinspect.model.outbox import Outbox
from rlinspect.store.extracts import recording_of
from rlinspect.store.store import Store
from tests.checks.records import batch
from tests.support.packets import packet


def test_each_kind_of_event_arrives_through_pickled_parts():
    outbox, store = Outbox(), Store(10**8)
    for event in (
        RunSettings({"multi_agent": False}),
        packet(0, 5),
        Dropped(2),
        packet(1, 3, ending=0),
        TrainBatches((batch([0], 5, 1.0), batch([1], 3, 1.0))),
        Dropped(1),
        Abandoned("test"),
        Fault("notice", "limit", "A limit was hit."),
        IterationEnded(4),
    ):
        outbox.take(event)
    with pytest.warns(RLInspectWarning, match="A limit was hit"):
        [pickle.loads(pickle.dumps(part)).move_to(store) for part in outbox.drain().parts()]
    ins = Inspector(store, title="Test")
    assert [episode.status for episode in ins.episodes] == ["terminated", "abandoned"]
    assert (ins.status.recorded_steps, ins.status.dropped_steps) == (8, 3)
    assert [len(each.to_dataframe()) for each in ins.batches] == [5, 3]
    assert (store.facts, store.iteration) == ({"multi_agent": False}, 4)
    assert not outbox.drain()


def test_a_full_outbox_drops_and_counts_its_oldest_steps_and_keeps_all_else():
    outbox, store = Outbox(40_000_000), Store(10**9)
    outbox.take(RunSettings({"first": True}))
    for number in range(6):
        outbox.take(packet(number, 9, obs=np.zeros((10, 140_000))))
    with pytest.warns(RLInspectWarning, match="more than 40 MB"):
        outbox.drain().move_to(store)
    ins = Inspector(store)
    assert [episode.id for episode in ins.episodes] == ["e3", "e4", "e5"]
    assert (ins.status.dropped_steps, store.facts) == (27, {"first": True})


def test_each_different_error_is_sent_once():
    outbox = Outbox()
    for cause in (KeyError("fuel at 1"), KeyError("heat at 2"), KeyError("fuel at 3")):
        outbox.report.error("driver", "It failed.", cause)
    assert [fault.text.splitlines()[0] for fault in outbox.drain()] == [
        "It failed. KeyError: 'fuel at 1'",
        "It failed. KeyError: 'heat at 2'",
    ]


def test_another_thread_never_sees_half_of_an_event():
    ins = Inspector(Store(100_000))
    filling = threading.Thread(target=lambda: [ins._store.take(packet(i, 7)) for i in range(600)])
    filling.start()
    while filling.is_alive():
        status = ins.status
        assert status.recorded_steps == status.held_steps + status.evicted_steps
        assert status.held_steps == 7 * status.held_episodes
    assert ins.status.evicted_steps


def test_only_an_empty_store_takes_a_recording():
    store = Store.of(packet(0, 5))
    with pytest.raises(ValueError, match="no episodes"):
        store.take(recording_of(store))
    assert len(Inspector(store).episodes) == 1
