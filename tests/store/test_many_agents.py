"""Envs in which agents with ever-new ids come and go."""

import numpy as np
import pandas as pd

from rlinspect import Inspector
from rlinspect.capture.episode_rows import Decision, EpisodeRows
from rlinspect.model.copier import Copier
from rlinspect.model.packet import Packet
from rlinspect.store.store import Store


def drive(store, episodes, length):
    """Each car acts once, is paid its number, and leaves. Returns the cars that the log holds."""
    rows, car = EpisodeRows(Copier(print), multi_agent=True), 0
    for episode in range(episodes):
        rows.start(0, {f"car{car}": np.zeros(2)}, {}, {})
        for t in range(1, length + 1):
            rows.decide(0, f"e{episode}", {f"car{car}": Decision(0, "p")})
            done = {f"car{car}": True, "__all__": t == length}
            shown = {} if t == length else {f"car{car + 1}": np.zeros(2)}
            rows.step(0, (shown, {f"car{car}": car}, done, {}, {}), {})
            rows.end_if_all_are_done(0)
            car += 1
            if t % 10 == 0:
                store.take(Packet("test", 0, "train", 1, *rows.cut(last=False)))
                yield rows


def test_the_labels_of_evicted_agents_leave_room_for_new_episodes():
    store = Store(100_000)
    for _ in drive(store, 200, 10):
        assert store.nbytes <= store.budget
    summary = Inspector(store).episodes.summary()
    assert 10 < len(summary) < 200
    assert summary["return.car1999"].iloc[-1] == 1999
    assert len(store.agents.values) <= 10 * len(summary) + 1


def test_a_long_episode_works_only_on_the_agents_that_are_there():
    store = Store(10**8)
    assert max(len(rows._current[0].agents) for rows in drive(store, 1, 300)) <= 10
    steps = Inspector(store).episodes.to_dataframe()
    assert steps.sort_values("env_t")["reward"].tolist() == list(range(300))


def test_returns_are_sparse_columns_when_there_are_very_many():
    store = Store(10**8)
    list(drive(store, 60, 10))
    episodes = Inspector(store).episodes
    returns = episodes.summary().filter(regex=r"^return\.")
    assert all(isinstance(dtype, pd.SparseDtype) for dtype in returns.dtypes)
    expected = np.full((60, 600), np.nan)
    expected[np.arange(600) // 10, np.arange(600)] = np.arange(600)
    np.testing.assert_array_equal(returns.to_numpy(), expected)
    few = episodes[[7, 2]].summary().filter(regex=r"^return\.")
    assert set(few.dtypes) == {np.dtype(float)}
    np.testing.assert_array_equal(few["return.car25"], [np.nan, 25])
    assert len(episodes.filter("`return.car25` == 25")) == 1
