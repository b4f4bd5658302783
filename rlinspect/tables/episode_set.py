"""Some of a store's episodes in an order, which is what `Episodes` and the views work on."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..errors import NotFoundError
from ..model.columns import Array
from ..store.index import is_ranked
from ..store.snapshot import Snapshot
from ..store.store import Store
from .aggregates import AGGREGATE, aggregate_names
from .alignment import fingerprint
from .matchups import games, matchup_table, module_codes
from .query import matches
from .summary import (
    numeric_column,
    require_names,
    summary_column,
    summary_gaps,
    summary_names,
    summary_table,
    trial_names,
)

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

    def starting_with(self, start: str) -> Array:
        """The indexes of the episodes whose ids do."""
        encoded = start.encode()
        return np.flatnonzero(self._encoded_ids().astype(f"S{len(encoded)}") == encoded)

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

    def summary(self, extra: Sequence[str] = ()) -> pd.DataFrame:
        with self.store.lock:
            require_names(self.store, extra)
            return summary_table(self.store, self.positions, extra)

    def matchups(self) -> pd.DataFrame:
        with self.store.lock:
            return matchup_table(self.store, self.positions)

    def between(self, module: Hashable, opponent: Hashable) -> EpisodeSet:
        with self.store.lock:
            codes = module_codes(self.store)
            for name in (module, opponent):
                if name not in list(codes):
                    raise NotFoundError(
                        f"No module {name!r} has played. The modules are {list(codes)[:30]}."
                    )
            played = games(self.store, self.positions)
            met = (played["module"] == codes[module]) & (played["opponent"] == codes[opponent])
            return self.narrowed(played["place"][met].to_numpy())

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
            figures = aggregate_names(self.store) if AGGREGATE.search(query) else []
            mask = matches(
                query,
                summary_names(self.store) + figures,
                self.column,
                len(self),
                variables,
                absent=lambda name: summary_gaps(self.store, self.positions, name),
                table=fingerprint(self.serials) if "@" in query else None,
                trial_ids={name: trial for trial, name in trial_names(self.store).items()},
            )
            return self.narrowed(mask)

    def ranked(self, by: str = "episode_return") -> EpisodeSet:
        """The whole, finished episodes that have a value `by`, from the highest to the lowest."""
        with self.store.lock:
            values = numeric_column(self.store, self.places, by)
            whole = np.flatnonzero(is_ranked(self.store.episodes)[self.places] & ~np.isnan(values))
            return self.narrowed(whole[np.argsort(-values[whole], kind="stable")])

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
