"""When the dashboard refreshes, on a clock that the test moves."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlinspect.widgets import pacing

HEADER_SECONDS = 0.005


class Simulation:
    """Stands in for the clocks, the timer and the dashboard."""

    def __init__(self, tab_costs, *, follows=False):
        self.now = self.cpu = 0.0
        self.due, self.training = None, False
        # When the header and the tab were drawn.
        self.headers, self.tabs = [], []
        self._tab_costs = tab_costs
        self.pacer = pacing.Pacer(tuple, self._refresh, None if follows else lambda: self.training)

    def run(self, seconds, news_every=np.inf):
        clocks = SimpleNamespace(monotonic=lambda: self.now, thread_time=lambda: self.cpu)
        timers = SimpleNamespace(Timer=self._timer)
        end, news = self.now + seconds, self.now + news_every
        with mock.patch.multiple(pacing, time=clocks, threading=timers):
            while (moment := min(news, self.due[0] if self.due else np.inf)) < end:
                self.now = max(self.now, moment)
                if moment == news:
                    self.pacer.ask()
                    self.last_news, news = self.now, news + news_every
                else:
                    (_, refresh), self.due = self.due, None
                    refresh()
        self.now = max(self.now, end)

    def _timer(self, pause, refresh):
        self.due = self.now + pause, refresh
        return mock.Mock()

    def _refresh(self, with_tab):
        self._spend(HEADER_SECONDS, self.headers)
        if with_tab:
            with self.pacer.drawing_tab():
                self._spend(self._tab_costs(len(self.tabs)), self.tabs)

    def _spend(self, seconds, moments):
        moments.append(self.now)
        self.now, self.cpu = self.now + seconds, self.cpu + seconds


@given(cost=st.floats(0.001, 2), news_every=st.floats(0.3, 60))
def test_a_tab_takes_at_most_its_share_of_training_and_then_catches_up(cost, news_every):
    board = Simulation(lambda _: cost)
    board.training = True
    board.run(700, news_every)
    assert len(board.tabs) > 3
    assert np.diff(board.tabs[1:]).min() >= 100 * cost
    assert np.diff(board.headers).max() <= news_every + 5.1 + cost
    board.training = False
    board.run(10.1 + 2 * cost)
    assert board.tabs[-1] >= board.last_news
    assert board.due is None


def test_a_recorded_env_counts_as_training_while_its_steps_keep_coming():
    board = Simulation(lambda _: 1)
    board.run(100, news_every=0.1)
    assert len(board.tabs) == 2
    board.run(10)
    assert len(board.tabs) == 3


def test_one_slow_drawing_holds_no_tab_back():
    board = Simulation(lambda number: 1 if number in (0, 5) else 0.01)
    board.training = True
    board.run(100, news_every=1)
    assert len(board.tabs) == len(board.headers) > 6


def test_nor_is_one_held_back_in_a_process_that_only_follows_a_folder():
    board = Simulation(lambda _: 1, follows=True)
    board.run(100, news_every=1)
    assert len(board.tabs) == len(board.headers) > 6
