"""Holding a Ctrl-C back, and letting it through."""

import signal
import threading

import pytest

from rlinspect.interrupts import interruptible, uninterrupted
from rlinspect.rllib.gap import Gap
from tests.support.interrupts import interrupt_at


def every_point(action):
    with interrupt_at() as counted:
        action()
    for point in range(counted.points):
        with interrupt_at(point) as sent:
            action()
        yield sent.where


def test_a_block_finishes_before_the_interrupt_is_raised():
    done = []

    def change():
        with uninterrupted():
            with uninterrupted():
                signal.raise_signal(signal.SIGINT)
            done.append("outer")

    with interrupt_at(), pytest.raises(KeyboardInterrupt):
        change()
    assert done == ["outer"]


def test_an_interruptible_block_is_ended_and_its_cleanup_runs():
    done = []

    def wait():
        with uninterrupted():
            try:
                with interruptible():
                    signal.raise_signal(signal.SIGINT)
                    done.append("waited")
            finally:
                signal.raise_signal(signal.SIGINT)
                done.append("cleaned")

    with interrupt_at():
        with pytest.raises(KeyboardInterrupt):
            wait()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert done == ["cleaned"]


def test_a_handler_that_is_set_inside_a_block_stays():
    with interrupt_at():
        with uninterrupted():
            signal.signal(signal.SIGINT, print)
        assert signal.getsignal(signal.SIGINT) is print


def test_no_interrupt_leaves_the_gap_taken():
    gap, free = Gap(), []

    def use():
        with gap, gap:
            gap.run_if_free(lambda: None)

    places = []
    for where in every_point(use):
        other = threading.Thread(target=lambda: free.append(gap.run_if_free(lambda: None)))
        other.start()
        other.join()
        places.append(where)
        assert free[-1], where
    assert len(places) > 50
