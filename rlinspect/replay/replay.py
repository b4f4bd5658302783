"""The public face of a replay buffer."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..episodes import Episodes
from ..episodes.given import listed
from ..errors import ArgumentError, DetachedError, RLInspectError, UnsupportedError
from ..interrupts import interruptible, uninterrupted
from ..model.events import RunSettings
from . import adding, edits, loading, saving, swaps
from .history import Change, Edit, History
from .rows import Rows
from .selection import Selection, select
from .table import ReplayTable
from .values import (
    checked_alpha,
    checked_capacity,
    checked_priorities,
    checked_values,
    require_prioritized,
    require_room_to_pin,
)

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.connection import Connection


class Replay:
    """The algorithm's replay buffer, to list and to edit in the env's own units.

    `rows` is a filtered `to_dataframe()`, a pandas query over it, or `Episodes`. Each edit waits for
    the gap between two train steps, is all or nothing, and returns an `Edit`.
    """

    def __init__(self, connection: Connection) -> None:
        from ..rllib.buffers.support import hook, obstacle

        self._connection, self._history = connection, History()
        self._contents: AnyContents | None = None
        self._obstacle: str | None = "The replay buffer could not be hooked: see ins.status.errors."
        with connection.guarded():
            reason = obstacle(connection)
            self._contents = None if reason else hook(connection)
            self._obstacle = reason
        connection.on_close.append(self._history.clear)
        if self._contents is not None:
            self._contents.on_restore.append(self._history.clear)

    def __len__(self) -> int:
        with self._in_gap() as contents:
            return contents.row_count

    @property
    def capacity(self) -> int:
        """How many steps fit. Removed steps count until their episode is evicted."""
        return self._live().capacity

    @property
    def alpha(self) -> float | None:
        """How strongly priorities steer the sampling, or None for a uniform buffer."""
        return self._live().alpha

    @property
    def history(self) -> tuple[Edit, ...]:
        """The edits that `undo` can take back, the latest last."""
        return self._history.edits

    def to_dataframe(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """One row for each step that is not removed. `columns` picks groups, such as `["reward"]`."""
        with self._in_gap(), interruptible():
            return self._table().frame(columns)

    def remove(self, rows: Any) -> Edit:
        """Keep these steps out of every later sample. Running `Episodes` lose their later steps too."""
        variables = _callers_variables()
        with self._editing() as contents:
            chosen = self._select(rows, variables)
            change = edits.remove(contents, chosen.rows, chosen.running)
            return self._record(f"remove({chosen.code})", change._replace(stale=chosen.evicted))

    def update(self, rows: Any, **values: Any) -> Edit:
        """Set `reward`, `action`, `terminated` or `priority`: to one value, or one for each row."""
        variables = _callers_variables()
        with self._editing() as contents:
            chosen = self._select(rows, variables)
            checked = checked_values(values, chosen, contents, contents.units())
            change = edits.update(contents, chosen.rows, checked)
            given = "".join(f", {name}={_literal(value)}" for name, value in values.items())
            stale = chosen.evicted + chosen.removed
            return self._record(f"update({chosen.code}{given})", change._replace(stale=stale))

    def add(self, data: Any, *, priority: float | None = None, pin: bool = False) -> Edit:
        """Add `Episodes`, RLlib episodes, a step table or a path. Pinned data outlives eviction.

        What `ins.sample()` returned goes in just as it would in `train()`, and not into the history.
        """
        items = listed(data)
        chunks = list(filter(self._live().is_chunk, items))
        if len(chunks) == len(items) and priority is None and not pin:
            with self._changing() as contents:
                contents.check_chunks(chunks)
                contents.add_chunks(chunks)
                return Edit("ins.replay.add(ins.sample())", sum(c.agent_steps() for c in chunks))
        with self._editing() as contents:
            contents.check_chunks(chunks)
            if not isinstance(pin, (bool, np.bool_)):
                raise ArgumentError(f"pin={pin!r} is neither True nor False.")
            checked = None if priority is None else checked_priorities([priority], contents)[0]
            units, iteration = contents.units(), self._connection.iteration
            with interruptible():
                given = units.read([item for item in items if not contents.is_chunk(item)])
            change = adding.add(
                contents, units, given, chunks, priority=checked, pin=pin, iteration=iteration
            )
            options = (
                f", priority={_literal(priority)}" * (priority is not None) + ", pin=True" * pin
            )
            return self._record(f"add({self._data_code(data)}{options})", change)

    def pin(self, rows: Any) -> Edit:
        """Keep the episodes that these rows belong to from eviction."""
        return self._pin(rows, True, _callers_variables())

    def unpin(self, rows: Any) -> Edit:
        """Let the episodes that these rows belong to be evicted again."""
        return self._pin(rows, False, _callers_variables())

    def set_prioritization(self, alpha: float) -> Edit:
        """Sample in proportion to `priority ** alpha`. 0 samples uniformly, and keeps the priorities."""
        alpha = checked_alpha(alpha)
        with self._editing() as contents:
            if alpha:
                require_prioritized(contents, "prioritization")
            return self._record(f"set_prioritization({alpha:g})", edits.set_alpha(contents, alpha))

    def resize(self, capacity: int) -> Edit:
        """Change the capacity. The oldest unpinned episodes go if they must."""
        with self._editing() as contents:
            capacity = checked_capacity(capacity, contents)
            return self._record(f"resize({capacity})", swaps.resize(contents, capacity))

    def clear(self) -> Edit:
        """Empty the buffer, of pinned data too."""
        with self._editing() as contents:
            return self._record("clear()", swaps.replace(contents, []))

    def undo(self) -> Edit:
        """Take back the latest edit of `history`, as far as its rows are still in the buffer."""
        with self._editing():
            return self._history.undo()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the contents, priorities, removals and pins to one file, without pickle."""
        with self._in_gap() as contents, interruptible():
            saving.save(path, contents, self._connection.store, contents.units())

    def load(self, path: str | os.PathLike[str]) -> Edit:
        """Replace the contents with those of a saved file. The capacity and alpha stay."""
        with self._editing() as contents:
            with interruptible():
                helds = loading.read(path, contents, contents.units())
            for held in helds:
                for track in held.tracks.values():
                    contents.reserve_copy(track.episode_id, held.copy)
            return self._record(f"load({os.fspath(path)!r})", swaps.replace(contents, helds))

    def __repr__(self) -> str:
        if not self._usable:
            return "<Replay: no buffer>"
        with self._looking() as contents:
            sampling = f"alpha {contents.alpha:g}" if contents.alpha else "uniform"
            count = len(self.history)
            return (
                f"<Replay: {contents.row_count:,} rows, capacity {contents.capacity:,}, "
                f"{sampling}, {count} edit{'s' * (count != 1)}>"
            )

    @property
    def _usable(self) -> bool:
        contents, connection = self._contents, self._connection
        in_use = contents is not None and connection.algo.local_replay_buffer is contents.buffer
        return in_use and not connection.closed

    def _require(self) -> Replay:
        self._live()
        return self

    def _live(self) -> AnyContents:
        if self._contents is None:
            raise UnsupportedError(self._obstacle)
        if self._connection.closed:
            raise DetachedError(
                "This replay buffer's inspector was detached. Use rlinspect.attach(algo).replay."
            )
        if self._connection.algo.local_replay_buffer is not self._contents.buffer:
            raise UnsupportedError(
                "algo.local_replay_buffer was replaced after attach. Call ins.detach(), then "
                "rlinspect.attach(algo), to work on the new one."
            )
        return self._contents

    @contextmanager
    def _looking(self) -> Iterator[AnyContents]:
        """For reading without waiting for the gap: the buffer holds still between two of its calls."""
        contents = self._live()
        with uninterrupted(), contents.lock:
            contents.sync()
            yield contents

    @contextmanager
    def _in_gap(self) -> Iterator[AnyContents]:
        with uninterrupted(), self._connection.gap, self._looking() as contents:
            self._catch_up()
            yield contents

    @contextmanager
    def _changing(self) -> Iterator[AnyContents]:
        with uninterrupted():
            with self._connection.gap, self._looking() as contents:
                yield contents
                contents.version += 1
            self._connection.store.changed()

    @contextmanager
    def _editing(self) -> Iterator[AnyContents]:
        """An interrupt waits for the end of the edit, and an error rolls it back."""
        with self._changing() as contents:
            self._catch_up()
            try:
                with contents.transaction():
                    contents.backup.keep(self._history)
                    yield contents
            except MemoryError as error:
                raise RLInspectError(
                    "There is not enough memory for this edit. Nothing was changed. Free some, or "
                    "ask for a smaller capacity or less data."
                ) from error

    def _catch_up(self) -> None:
        with interruptible():
            self._connection.catch_up()
        self._live().read_recording(complete=True)

    def _table(self) -> ReplayTable:
        contents = self._live()
        return ReplayTable(
            Rows.listed(contents), contents, self._connection.store, contents.units()
        )

    def _select(self, rows: Any, variables: Mapping[str, Any]) -> Selection:
        with interruptible():
            return select(rows, self._live(), self._table, variables)

    def _record(self, call: str, change: Change) -> Edit:
        edit = self._history.record(f"ins.replay.{call}", change, self.capacity)
        # From here on, a batch that differs from what the env did may be meant to.
        if call.startswith(("update", "add", "load")):
            self._connection.store.take(
                RunSettings({"replay_edited_from": self._connection.iteration})
            )
        return edit

    def _pin(self, rows: Any, pinned: bool, variables: Mapping[str, Any]) -> Edit:
        with self._editing() as contents:
            chosen = self._select(rows, variables)
            helds = list(dict.fromkeys(track.held for track in chosen.rows.tracks))
            if pinned:
                require_room_to_pin(contents, helds)
            change = edits.pin(contents, helds, pinned)._replace(
                stale=chosen.evicted + chosen.removed
            )
            return self._record(f"{'pin' if pinned else 'unpin'}({chosen.code})", change)

    def _data_code(self, data: Any) -> str:
        if isinstance(data, (str, os.PathLike)):
            return repr(os.fspath(data))
        if isinstance(data, Episodes) and data._store is self._connection.store and len(data) <= 12:
            return f"ins.episodes[{[episode.id for episode in data]!r}]"
        return "data"


def _callers_variables() -> dict[str, Any]:
    """What `@name` in a query may refer to."""
    caller = sys._getframe(2)
    return {**caller.f_globals, **caller.f_locals}


def _literal(value: Any) -> str:
    """Python for a short value, and the name of a variable for a long one."""
    if isinstance(value, (np.ndarray, np.generic, pd.Series)) and np.size(value) <= 20:
        value = value.tolist()
    simple = isinstance(value, (int, float, list, tuple, dict))
    short = simple and len(repr(value)) < 200
    return repr(value) if short else "values"
