"""ins.train: pausing, stepping, stopping, and what happens when things go wrong."""

import itertools
import signal
import threading
import time

import numpy as np
import pytest

import rlinspect
from rlinspect import ArgumentError, UnsupportedError
from rlinspect.widgets import pacing
from tests.support.configs import OLD_RAY, dqn, per_agent, ppo, weights
from tests.support.dashboards import ask, mid_run, showing
from tests.support.envs import TOGETHER, Game, Ledger, assert_matches_log, env_log
from tests.support.packets import packet
from tests.support.threads import no_threads


def at_step(ins, number, action):
    """Call `action` once, inside the local env's `number`th step from now."""

    def plant(env):
        step, left = env.step, [number]

        def counted(chosen):
            left[0] -= 1
            if left[0] == 0:
                action()
            return step(chosen)

        env.step = counted

    ins.foreach_env(plant)


class Gate:
    """Holds training in the middle of an iteration."""

    def __init__(self, ins):
        self.reached, self.opened = threading.Event(), threading.Event()
        at_step(ins, 5, lambda: (self.reached.set(), self.opened.wait(60)))


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def throw(error):
    def action(*_):
        raise error

    return action


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts a background job with interrupts ignored, and a run would then never end."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def algo(build):
    return build(ppo(Ledger, batch=20))


@pytest.fixture
def ins(algo):
    return rlinspect.attach(algo)


def test_a_run_trains_as_train_does_and_shows_progress(build, capsys):
    plain = build(ppo("CartPole-v1"))
    for _ in range(3):
        plain.train()
    algo = build(ppo("CartPole-v1"))
    run = rlinspect.attach(algo).train(3)
    np.testing.assert_array_equal(weights(algo), weights(plain))
    assert [result["training_iteration"] for result in run.results] == [1, 2, 3]
    assert (run.reason, run.state, run.error) == ("iterations", "ended", None)
    assert "finished, 3 of 3 iterations, mean return" in capsys.readouterr().err


def test_until(ins, algo):
    run = ins.train(50, until=lambda ins: ins.status.recorded_steps >= 60)
    assert (run.reason, algo.iteration) == ("until", 3)
    assert ins.train(until=lambda ins: "my-code").reason == "my-code"
    with pytest.raises(ZeroDivisionError):
        ins.train(until=lambda ins: 1 / 0)
    assert ins.train(1).results[0]["training_iteration"] == 6


def test_pause_step_resume_stop(ins, algo):
    gate = Gate(ins)
    run = ins.train(background=True)
    assert gate.reached.wait(60)
    run.pause(wait=False)
    assert run.state == "pausing"
    with pytest.raises(TimeoutError):
        run.wait(0.01)
    gate.opened.set()
    assert (run.wait().state, algo.iteration, run.reason) == ("paused", 1, None)
    for done in (2, 3):
        run.step()
        assert (run.state, algo.iteration, len(run.results)) == ("paused", done, done)
    run.resume()
    eventually(lambda: len(run.results) > 5)
    run.pause()
    assert (run.state, ins.status.recorded_steps) == ("paused", 20 * len(run.results))
    run.stop()
    assert (run.reason, algo.iteration) == ("stopped", len(run.results))
    run.pause(), run.stop()
    for call in (run.step, run.resume):
        with pytest.raises(UnsupportedError, match="has not ended"):
            call()
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))


def test_a_second_run_is_refused(ins):
    run = ins.train(background=True)
    for change in (run.resume, run.pause):
        change()
        with pytest.raises(UnsupportedError, match="already has a run"):
            ins.train(1)
    run.stop()
    assert ins.train(1).reason == "iterations"


def test_bad_counts_are_refused(ins, algo):
    for call, iterations in itertools.product((ins.train, ins.sample), (0, -1, 2.5, "3", True)):
        with pytest.raises(ArgumentError, match="whole number"):
            call(iterations)
    assert algo.iteration == 0


def test_calls_wait_for_the_gap(ins):
    gate, seen = Gate(ins), []
    run = ins.train(background=True)
    assert gate.reached.wait(60)
    caller = threading.Thread(target=lambda: seen.extend(ins.foreach_env(lambda e: len(e.log))))
    caller.start()
    eventually(lambda: len(ins._workspace.source.gap.waiting) == 1)
    ins.dashboard.in_gap("my edit", lambda: seen.append("edited"))
    assert (ins.dashboard.shell["pending"], seen) == (["my edit"], [])
    gate.opened.set()
    eventually(lambda: len(seen) == 2 and not ins.dashboard.shell["pending"])
    run.stop()
    assert seen == [20, "edited"]


def test_an_exception_is_shown_and_raised_and_until_still_looks(ins):
    at_step(ins, 25, throw(ValueError("<b>bad</b> physics")))
    looks = []
    run = ins.train(until=lambda ins: looks.append(ins.status.recorded_steps), background=True)
    with pytest.raises(ValueError if OLD_RAY else RuntimeError) as raised:
        run.wait()
    assert (run.reason, run.error, len(run.results)) == ("error", raised.value, 1)
    assert looks == [20, 24]
    summary, traceback = ins.dashboard.run_shown["error"]
    assert summary == "Training raised ValueError: <b>bad</b> physics"
    assert "in counted" in traceback
    assert ins.train(1).reason == "iterations"


def test_an_interrupt_lets_the_iteration_finish(ins, algo):
    usual = signal.getsignal(signal.SIGINT)
    at_step(ins, 25, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        ins.train()
    assert (ins._workspace.attachment.trainer.run.reason, algo.iteration) == ("interrupted", 2)
    assert signal.getsignal(signal.SIGINT) is usual
    algo.train()
    assert "abandoned" not in set(ins.episodes.summary()["status"])
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))


def test_an_interrupt_that_gets_no_thread_stops_at_once(ins, algo):
    def interrupt():
        with no_threads():
            signal.raise_signal(signal.SIGINT)

    at_step(ins, 5, interrupt)
    with pytest.raises(KeyboardInterrupt):
        ins.train()
    assert algo.train()["training_iteration"] == 1


def test_a_background_run_that_gets_no_thread_bars_no_other(ins):
    with no_threads(), pytest.raises(RuntimeError, match="thread"):
        ins.train(background=True)
    assert ins.train(1).reason == "iterations"


def test_a_dashboards_action_that_gets_no_thread_holds_up_no_other(ins):
    dashboard, done = ins.dashboard, []
    with mid_run(ins):
        with no_threads(), pytest.raises(RuntimeError):
            dashboard.in_gap("first", lambda: done.append(1))
        assert not dashboard.pending
        dashboard.in_gap("second", lambda: done.append(2))
    assert done == [2]


@pytest.mark.parametrize(
    "config",
    [ppo(Ledger, batch=20), dqn(Ledger), per_agent(ppo(Game, {"script": TOGETHER}), "ab")],
    ids=["ppo", "dqn", "multi-agent"],
)
def test_training_goes_on_after_a_second_interrupt_cut_it_short(build, config):
    algo = build(config)
    ins = rlinspect.attach(algo)
    at_step(ins, 5, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    with pytest.raises(KeyboardInterrupt):
        ins.train()
    assert (ins._workspace.attachment.trainer.run.reason, algo.iteration) == ("interrupted", 0)
    assert algo.train()["training_iteration"] == 1
    assert ins.episodes[0].status == "abandoned"
    assert ins.status.recorded_steps > 20


def test_a_run_goes_on_after_an_interrupt_in_the_users_own_train_call(ins, algo):
    at_step(ins, 5, throw(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        algo.train()
    assert ins.train(1).reason == "iterations"


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("ending", ["detach", "stop"])
def test_detaching_or_stopping_the_algorithm_ends_the_run(ins, algo, ending, paused):
    run = ins.train(background=True)
    eventually(lambda: run.results)
    if paused:
        run.pause()
    ins.detach() if ending == "detach" else algo.stop()
    assert (run.reason, run.error) == ("detached", None)
    run._thread.join(60)
    assert not run._thread.is_alive()
    assert ins.status.recorded_steps == 20 * len(run.results) == 20 * algo.iteration


def test_until_can_pause_the_run_like_a_breakpoint(ins):
    run = ins.train(
        until=lambda ins: ins._workspace.attachment.trainer.run.pause(), background=True
    )
    assert (run.wait().state, len(run.results)) == ("paused", 1)
    run.stop()


def test_the_bar(ins, algo):
    board = ins.dashboard
    for late_click in ("pause", "resume", "stop"):
        ask(board, "run", late_click)
    assert board.run_shown["actions"] == ["train", "step"]
    ask(board, "run", "train", iterations=" 2 ")
    ins._workspace.attachment.trainer.run.wait()
    board.refresh()
    assert (board.run_shown["status"], board.run_shown["done"]) == ("Finished", 2)
    ask(board, "run", "step")
    ins._workspace.attachment.trainer.run.wait()
    assert algo.iteration == 3
    with pytest.raises(AssertionError, match="not a number of iterations"):
        ask(board, "run", "train", iterations="many")
    ins.detach()
    board.refresh()
    assert "run" not in [name for name, _ in board.shell["views"]]


@pytest.mark.parametrize(("button", "status"), [("pause", "Paused"), ("stop", "Stopped")])
def test_the_bar_shows_what_a_button_did_without_waiting_its_turn(ins, monkeypatch, button, status):
    for limit in ("_MIN_PAUSE_SECONDS", "_MAX_PAUSE_SECONDS"):
        monkeypatch.setattr(pacing, limit, 3600)
    board, gate = ins.dashboard, Gate(ins)
    ins._store.changed()
    eventually(lambda: board._pacer._next)
    ask(board, "run", "train")
    gate.reached.wait()
    ask(board, "run", button)
    assert board.run_shown["status"].startswith(("Pausing", "Stopping"))
    gate.opened.set()
    eventually(lambda: board.run_shown["status"] == status)
    eventually(lambda: board.episodes_table["total"] == len(ins.episodes) > 0)


def test_a_slow_tab_waits_for_the_end_of_training_and_the_header_does_not(ins, monkeypatch):
    monkeypatch.setattr(pacing, "_MAX_PAUSE_SECONDS", 0.05)
    # By this measure, any tab is slow.
    monkeypatch.setattr(pacing, "_MAX_SHARE", 1e-9)
    board, gate = ins.dashboard, Gate(ins)
    board.refresh()
    run = ins.train(1, background=True)
    gate.reached.wait()
    ins._store.take(packet(0, 3))
    for text in ("first", "second", "third"):
        with pytest.warns(rlinspect.RLInspectWarning):
            ins._store.report.notice(text, text)
        eventually(lambda text=text: ("notice", text) in board.header_problems)
        # Some refreshes pass without news.
        time.sleep(0.2)
    assert (board.episodes_table["total"], board.shell["lags"]) == (0, True)
    board.show("episodes")
    assert board.episodes_table["total"] == 1
    gate.opened.set()
    run.wait()
    eventually(lambda: board.episodes_table["total"] == len(ins.episodes) > 1)
    eventually(lambda: not board.shell["lags"])


def test_the_tab_that_replaces_a_slow_one_is_drawn_at_once(build):
    algo = build(dqn(Ledger))
    ins = rlinspect.attach(algo)
    algo.train()
    board = showing(ins, "replay")
    with board._lock:
        algo.train()
        ins.detach()
        board._refresh(with_tab=False)
        assert board.shell["tab"] == "episodes"
        assert board.episodes_table["total"] == len(ins.episodes)
