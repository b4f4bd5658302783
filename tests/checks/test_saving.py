"""Findings outlive eviction, and are saved with a recording."""

import threading

import numpy as np

import rlinspect
from tests.support.packets import inspector_of, packet


def too_costly(steps):
    """Mind the budget."""
    return steps["reward"] < 0


def fill(ins, count=600):
    for number in range(count):
        ins._store.take(packet(number, 20, reward={100: np.nan, 200: -1.0}.get(number, 1.0)))


def test_the_checks_see_steps_before_they_are_evicted():
    ins = inspector_of([], memory=60_000)
    ins.add_check(too_costly)
    fill(ins)
    assert len(ins.episodes) < 100
    findings = ins.check()
    assert set(findings["non-finite"].steps["episode_id"]) == {"e100"}
    assert set(findings["too-costly"].steps["episode_id"]) == {"e200"}


def test_each_step_counts_once_while_another_thread_checks_too():
    ins = inspector_of([], memory=60_000)
    ins.add_check(lambda steps: steps["t"] == 0, code="starts")
    filling = threading.Thread(target=fill, args=[ins])
    filling.start()
    while filling.is_alive():
        ins.check()
    assert ins.check()["starts"].message.startswith("600 steps failed")


def test_own_findings_are_saved_and_loaded_and_saved_again(tmp_path):
    ins = inspector_of([], memory=60_000)
    ins.add_check(too_costly, severity="error")
    fill(ins)
    ins.save(tmp_path / "first")
    rlinspect.load(tmp_path / "first").save(tmp_path / "second")
    loaded = rlinspect.load(tmp_path / "second").check()
    assert sorted(map(repr, loaded)) == sorted(map(repr, ins.check()))
    assert loaded["too-costly"].steps.equals(ins.check()["too-costly"].steps)


def test_a_check_that_is_added_again_replaces_its_saved_finding(tmp_path):
    ins = inspector_of([packet(0, 5, reward=-1.0)])
    ins.add_check(too_costly)
    ins.save(tmp_path / "saved")
    loaded = rlinspect.load(tmp_path / "saved")
    assert "too-costly" in loaded.check()
    loaded.add_check(lambda steps: steps["reward"] < -5, code="too-costly")
    assert "too-costly" not in loaded.check()


def test_a_selection_is_saved_alone(tmp_path):
    ins = inspector_of([packet(n, 3 + n, infos=lambda t: {"cost": t}) for n in range(5)])
    ins.episodes.best(2).save(tmp_path / "best.rlinspect")
    loaded = rlinspect.load(tmp_path / "best.rlinspect")
    assert loaded.episodes.summary().equals(ins.episodes.best(2).summary())
    assert list(loaded.episodes) == list(ins.episodes.best(2))
    assert loaded.status.recorded_steps == 13
