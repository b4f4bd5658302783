"""Some of a store's episodes in an order, which is what `Episodes` and the views work on."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..model.columns import Array
from ..store.index import is_ranked
from ..store.snapshot import Snapshot
from ..store.store import Store
from .alignment import fingerprint
from .query import matches
from .summary import summary_column, summary_gaps, summary_names, summary_table

_EPISODES_PER_SNAPSHOT = 256


class EpisodeSet:
    """Episodes recorded later do not join it, and evicted ones leave it.

    Each call is whole by itself. Hold the store's lock across calls whose results must line up.
    """

    def __init__(self, store: Store, serials: Array | None = None) -> None:
        self.store = store
        # The positions are right while the store's count of evictions is this one.
        self._evictions = -1
        self._places: Array | slice = slice(0)
        with store.lock:
            self._serials = store.episodes["serial"] if serials is None else serials
            if serials is None:
                self._evictions, self._places = store.evictions, slice(len(self._serials))

    def __len__(self) -> int:
        return len(self.serials)

    @property
    def serials(self) -> Array:
        self._follow_evictions()
        return self._serials

    @property
    def places(self) -> Array | slice:
        """Where they stand in the store's index. A slice, where it can be one, saves a copy."""
        with self.store.lock:
            self._follow_evictions()
            return self._places

    @property
    def positions(self) -> Array:
        """`places` as an array."""
        places = self.places
        return np.arange(places.stop) if isinstance(places, slice) else places

    def ids(self) -> list[str]:
        return [encoded.decode() for encoded in self._encoded_ids().tolist()]

    def index(self, episode_id: str) -> int | None:
        return self.indexes([episode_id]).get(episode_id)

    def indexes(self, ids: Collection[str]) -> dict[str, int]:
        """Of those of the ids that are here."""
        with self.store.lock:
            positions = self.positions
            found = np.flatnonzero(np.isin(positions, self.store.with_ids(ids)))[::-1]
            names = self.store.episodes["id"][positions[found]].tolist()
        return {name.decode(): index for name, index in zip(names, found.tolist())}

    def column(self, name: str) -> Any:
        """One column of the summary."""
        with self.store.lock:
            return summary_column(self.store, self.places, name)

    def summary(self) -> pd.DataFrame:
        with self.store.lock:
            return summary_table(self.store, self.positions)

    def snapshot(self) -> Snapshot:
        return self.store.snapshot(self._serials)

    def sample(self) -> Snapshot:
        """Of all of them, or of an even sample if they do not fit in memory."""
        return self.store.snapshot(self.store.sample(self._serials))

    def parts(self) -> Iterator[Snapshot]:
        """All of their steps, as many at a time as fit in memory."""
        return map(self.store.snapshot_with_gaps, self.store.parts(self._serials))

    def snapshots(self) -> Iterator[Snapshot]:
        """One for each episode."""
        serials = self.serials
        for start in range(0, len(serials), _EPISODES_PER_SNAPSHOT):
            for part in self.store.parts(serials[start : start + _EPISODES_PER_SNAPSHOT]):
                snapshot = self.store.snapshot_with_gaps(part)
                yield from map(snapshot.only, range(len(snapshot)))

    def narrowed(self, picks: Array | slice) -> EpisodeSet:
        """For an array, call this under the same hold of the lock that chose `picks`."""
        with self.store.lock:
            narrowed = EpisodeSet(self.store, self.serials[picks])
            if not isinstance(self._places, slice):
                narrowed._evictions, narrowed._places = self._evictions, self._places[picks]
            elif not isinstance(picks, slice):
                narrowed._evictions = self._evictions
                narrowed._places = np.flatnonzero(picks) if picks.dtype == bool else picks
            return narrowed

    def matching(self, query: str, variables: Mapping[str, Any] | None = None) -> EpisodeSet:
        with self.store.lock:
            mask = matches(
                query,
                summary_names(self.store),
                self.column,
                len(self),
                variables,
                absent=lambda name: summary_gaps(self.store, self.positions, name),
                table=fingerprint(self.serials) if "@" in query else None,
            )
            return self.narrowed(mask)

    def ranked(self) -> EpisodeSet:
        """The whole, finished episodes, from the highest return to the lowest."""
        with self.store.lock:
            whole = np.flatnonzero(is_ranked(self.store.episodes)[self.positions])
            order = np.argsort(-self.column("episode_return")[whole], kind="stable")
            return self.narrowed(whole[order])

    def _follow_evictions(self) -> None:
        store = self.store
        with store.lock:
            if self._evictions != store.evictions:
                self._places = store.positions(self._serials)
                self._serials = store.episodes["serial"][self._places]
                self._evictions = store.evictions

    def _encoded_ids(self) -> Array:
        with self.store.lock:
            return self.store.episodes["id"][self.places]
