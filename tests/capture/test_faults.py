"""A fault in any part that a recorded env's call reaches is told, and the call goes through."""

import threading

import pytest
from gymnasium.vector import AsyncVectorEnv

import rlinspect
from rlinspect.capture import env_group, vector_infos
from rlinspect.store.store import Store
from tests.support.envs import Ledger, assert_matches_log, logs_of
from tests.support.threads import no_threads

pytestmark = [pytest.mark.faulty, pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")]


def fail(*_):
    raise ZeroDivisionError


def test_a_dashboard_that_gets_no_thread_tries_again():
    env = rlinspect.record(Ledger({"lengths": [9]}))
    refreshed = threading.Event()
    env.inspector.dashboard.observe(lambda _: refreshed.set(), "episodes_table")
    with no_threads():
        env.reset()
        env.step(0)
    env.step(1)
    assert refreshed.wait(60)
    assert_matches_log(env.inspector.episodes.to_dataframe(), logs_of([env]))
    assert "can't start new thread" in env.inspector.status.errors[0]


def test_a_writer_that_gets_no_thread_for_a_reused_env_tries_again(tmp_path):
    env = rlinspect.record(Ledger({"lengths": [2]}), path=tmp_path / "run")
    env.close()
    with no_threads():
        env.reset()
        env.step(0)
    env.step(1)
    env.close()
    assert_matches_log(rlinspect.load(tmp_path / "run").episodes.to_dataframe(), logs_of([env]))
    assert "can't start new thread" in env.inspector.status.errors[0]


def test_a_store_that_fails_on_an_event(monkeypatch):
    monkeypatch.setattr(env_group, "CALLS_PER_ITERATION", 2)
    env = rlinspect.record(Ledger({"lengths": [9]}))
    env.reset()
    monkeypatch.setattr(Store, "_enter", fail)
    assert [env.step(0)[0][2] for _ in range(3)] == [1, 2, 3]
    assert "failed to store" in env.inspector.status.errors[0]


def test_a_subprocess_whose_reset_cannot_be_noted(monkeypatch):
    env = rlinspect.record(AsyncVectorEnv([Ledger]))
    monkeypatch.setattr(vector_infos, "reset_row", fail)
    try:
        env.reset()
        env.step([0])
    finally:
        env.close(terminate=True)
    assert env.inspector.status.recorded_steps == 1
    (error,) = env.inspector.status.errors
    assert "no branches" in error
