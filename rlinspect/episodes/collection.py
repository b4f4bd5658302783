"""A sequence of episodes that narrows into others."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from ..checks import Checker, Findings
from ..checks.own import OwnCheck
from ..errors import ArgumentError, NotFoundError
from ..figures.states import states_figure
from ..figures.style import as_plotly
from ..formats import write_episodes
from ..model.columns import Array
from ..store.index import is_ranked
from ..store.snapshot import Snapshot
from ..store.store import Store
from ..tables.alignment import FINGERPRINT, as_mask, fingerprint, is_mask
from ..tables.query import matches
from ..tables.state_map import passing_through
from ..tables.steps import step_table
from ..tables.summary import summary_column, summary_gaps, summary_names, summary_table
from .comparison import Comparison
from .episode import Episode

if TYPE_CHECKING:
    import plotly.graph_objects as go

_EPISODES_PER_SNAPSHOT = 256


class Episodes(Sequence[Episode]):
    """A read-only sequence of episodes, taking an index, a slice, an id, or a list of either.

    Episodes recorded later do not join it, and evicted ones leave it.
    """

    def __init__(self, store: Store, serials: Array | None = None) -> None:
        self._store = store
        # The positions are right while the store's count of evictions is this one.
        self._evictions = -1
        self._places: Array | slice = slice(0)
        with store.lock:
            self._serials = store.episodes["serial"] if serials is None else serials
            if serials is None:
                self._evictions, self._places = store.evictions, slice(len(self._serials))

    def __len__(self) -> int:
        return len(self._held())

    def __iter__(self) -> Iterator[Episode]:
        serials = self._held()
        for start in range(0, len(serials), _EPISODES_PER_SNAPSHOT):
            snapshot = self._store.snapshot(serials[start : start + _EPISODES_PER_SNAPSHOT])
            for position in range(len(snapshot)):
                yield Episode(snapshot.only(position))

    def __contains__(self, item: object) -> bool:
        episode_id = item.id if isinstance(item, Episode) else item
        return isinstance(episode_id, str) and len(self._find(episode_id)) > 0

    @overload
    def __getitem__(self, key: int | str) -> Episode: ...
    @overload
    def __getitem__(self, key: slice | Iterable[Any]) -> Episodes: ...
    def __getitem__(self, key: Any) -> Episode | Episodes:
        with self._store.lock:
            serials = self._held()
            if isinstance(key, slice):
                return self._narrowed(key)
            if isinstance(key, str) or not isinstance(key, Iterable):
                return Episode(self._store.snapshot(serials[[self._index(key)]]))
            if is_mask(key):
                return self._narrowed(self._mask(key))
            keys = list(key)
            if len(keys) == len(serials) and all(isinstance(k, (bool, np.bool_)) for k in keys):
                return self._narrowed(np.array(keys, bool))
            return self._narrowed(np.array(list(dict.fromkeys(self._indexes(keys))), np.intp))

    def summary(self) -> pd.DataFrame:
        """One row for each episode, with the last value of each scalar info."""
        with self._store.lock:
            summary = summary_table(self._store, self._positions())
            summary.attrs[FINGERPRINT] = fingerprint(self._held())
            return summary

    def to_dataframe(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """One row for each step. `columns` picks groups, such as `["obs", "reward"]`."""
        return step_table(self._snapshot(), columns)

    def filter(self, query_or_function: str | Callable[[Episode], object]) -> Episodes:
        """The episodes that satisfy a pandas query over the summary, or a function of an `Episode`."""
        if isinstance(query_or_function, str):
            caller = sys._getframe(1)
            return self._query(query_or_function, {**caller.f_globals, **caller.f_locals})
        if not callable(query_or_function):
            raise ArgumentError(
                "filter() takes a query such as 'length > 100', or a function of an Episode, and "
                f"was given a {type(query_or_function).__name__}."
            )
        chosen = [episode._field("serial") for episode in self if query_or_function(episode)]
        return Episodes(self._store, np.array(chosen, np.int64))

    def best(self, n: int = 1) -> Episodes:
        """The `n` whole, finished episodes with the highest return, the best first."""
        return self._extremes(n, best=True)

    def worst(self, n: int = 1) -> Episodes:
        """The `n` whole, finished episodes with the lowest return, the worst first."""
        return self._extremes(n, best=False)

    def check(self, *own: Callable[[pd.DataFrame], Any]) -> Findings:
        """Run the checks of env data on these episodes, and any functions as `add_check` takes them."""
        checker = Checker(self._store, self._held())
        for function in own:
            checker.add(OwnCheck(function))
        return checker.run()

    def compare(self, other: Episodes, names: tuple[str, str] = ("A", "B")) -> Comparison:
        """These episodes beside others, with the columns that differ most ranked first."""
        if not isinstance(other, Episodes):
            raise ArgumentError(
                f"compare() takes other Episodes, and was given a {type(other).__name__}. "
                "For example: ins.episodes.best(10).compare(ins.episodes.worst(10))."
            )
        return Comparison(self._snapshot(), other._snapshot(), names)

    def plot_states(
        self,
        x: str,
        y: str,
        *,
        color: str = "visits",
        iteration: int | tuple[int, int] | None = None,
        agent: Hashable = None,
    ) -> go.Figure:
        """A density map of the steps over two columns, coloured by visits or by another column."""
        return as_plotly(
            states_figure(
                self._snapshot(),
                x,
                y,
                color=color,
                iteration=iteration,
                agent=agent,
                store=self._store,
            )
        )

    def passing_through(
        self,
        box: Mapping[str, tuple[float, float]],
        *,
        iteration: int | tuple[int, int] | None = None,
        agent: Hashable = None,
    ) -> Episodes:
        """The episodes with a step inside the box, such as `{"obs[0]": (-1, 0), "obs[1]": (2, 3)}`."""
        return Episodes(
            self._store, passing_through(self._snapshot(), box, iteration=iteration, agent=agent)
        )

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write RLlib's episode Parquet, which its offline algorithms train on."""
        write_episodes(self._snapshot(), path)

    def pin(self) -> Episodes:
        """Keep these episodes from eviction."""
        self._store.set_pinned(self._serials, pinned=True)
        return self

    def unpin(self) -> Episodes:
        """Let these episodes be evicted again."""
        self._store.set_pinned(self._serials, pinned=False)
        return self

    def __repr__(self) -> str:
        with self._store.lock:
            lengths, returns = self._column("length"), self._column("episode_return")
            if not len(lengths):
                return "<Episodes: none>"
            return (
                f"<Episodes: {len(lengths):,} with {lengths.sum():,} steps, "
                f"returns {returns.min():g} to {returns.max():g}>"
            )

    def _repr_html_(self) -> str:
        with self._store.lock:
            more = f"<p>The first 10 of {len(self):,} episodes.</p>" if len(self) > 10 else ""
            return self[:10].summary().to_html(max_cols=20) + more

    def _held(self) -> Array:
        """The serials of those not evicted."""
        store = self._store
        with store.lock:
            if self._evictions != store.evictions:
                self._places = store.positions(self._serials)
                self._serials = store.episodes["serial"][self._places]
                self._evictions = store.evictions
            return self._serials

    def _positions(self) -> Array:
        self._held()
        places = self._places
        return np.arange(places.stop) if isinstance(places, slice) else places

    def _column(self, name: str) -> Any:
        self._held()
        return summary_column(self._store, self._places, name)

    def _snapshot(self) -> Snapshot:
        return self._store.snapshot(self._serials)

    def _narrowed(self, picks: Array | slice) -> Episodes:
        """Call this under the same hold of the lock that chose `picks`."""
        narrowed = Episodes(self._store, self._held()[picks])
        if not isinstance(self._places, slice):
            narrowed._evictions, narrowed._places = self._evictions, self._places[picks]
        elif not isinstance(picks, slice):
            narrowed._evictions = self._evictions
            narrowed._places = np.flatnonzero(picks) if picks.dtype == bool else picks
        return narrowed

    def _query(self, query: str, variables: Mapping[str, Any] | None = None) -> Episodes:
        with self._store.lock:
            mask = matches(
                query,
                summary_names(self._store),
                self._column,
                len(self),
                variables,
                absent=lambda name: summary_gaps(self._store, self._positions(), name),
                table=fingerprint(self._held()) if "@" in query else None,
            )
            return self._narrowed(mask)

    def _mask(self, flags: pd.Series) -> Array:
        if flags.index.name == "episode_id":
            return as_mask(flags, pd.Index(self._column("episode_id")), "The mask")
        return as_mask(flags, pd.RangeIndex(len(self)), "The mask", table=fingerprint(self._held()))

    def _extremes(self, n: int, *, best: bool) -> Episodes:
        if isinstance(n, bool) or not isinstance(n, (int, np.integer)) or n < 0:
            raise ArgumentError(f"n={n!r} is not a number of episodes. Give 0 or more, such as 5.")
        with self._store.lock:
            ranked = np.flatnonzero(is_ranked(self._store.episodes)[self._positions()])
            # One order for both ends, so that they do not overlap where returns tie.
            order = ranked[np.argsort(-self._column("episode_return")[ranked], kind="stable")]
            return self._narrowed((order if best else order[::-1])[:n])

    def _ids(self) -> Array:
        self._held()
        return self._store.episodes["id"][self._places]

    def _find(self, episode_id: str) -> Array:
        with self._store.lock:
            return np.flatnonzero(self._ids() == episode_id.encode())

    def _indexes(self, keys: list[Any]) -> list[int]:
        keys = [key.id if isinstance(key, Episode) else key for key in keys]
        by_id = {}
        if any(isinstance(key, str) for key in keys):
            by_id = {encoded.decode(): i for i, encoded in enumerate(self._ids().tolist())}
        return [
            by_id[key] if isinstance(key, str) and key in by_id else self._index(key)
            for key in keys
        ]

    def _index(self, key: Any) -> int:
        count = len(self)
        if isinstance(key, str):
            if len(found := self._find(key)):
                return int(found[0])
            evicted = " It may have been evicted; pin() prevents that." * bool(
                self._store.evictions
            )
            raise NotFoundError(
                f"None of these {count:,} episodes has the id {key!r}. "
                f"summary() lists their ids.{evicted}"
            )
        if isinstance(key, (bool, np.bool_)) or not hasattr(key, "__index__"):
            raise ArgumentError(
                f"Episodes takes an index, a slice, an episode id or a list of them, not {key!r}."
            )
        index = operator.index(key)
        if not -count <= index < count:
            cure = (
                f"Use 0 to {count - 1}."
                if count
                else "Train or evaluate first, or widen the filter."
            )
            raise NotFoundError(f"There is no episode {index} among {count:,} episodes. {cure}")
        return index % count
