"""The public face of a replay buffer."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..episodes import Episodes
from ..errors import ArgumentError, RLInspectError
from ..interrupts import interruptible
from ..model.events import RunSettings
from ..rllib.data_argument import listed
from ..tables.query import callers_variables
from . import adding, edits, loading, saving, swaps
from .history import Change, Edit, History
from .live_buffer import LiveBuffer
from .selection import Selection, select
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

# Past this, the history names a variable in the place of the episodes.
_MAX_IDS = 500


class Replay:
    """The algorithm's replay buffer, to list and to edit in the env's own units.

    `rows` is a filtered `to_dataframe()`, a pandas query over it, or `Episodes`. Each edit waits for
    the gap between two train steps, is all or nothing, and returns an `Edit`.
    """

    def __init__(self, connection: Connection, buffer: LiveBuffer) -> None:
        self._connection, self._buffer, self._history = connection, buffer, History()
        connection.on_close.append(self._history.clear)
        if buffer.usable:
            buffer.contents().on_restore.append(self._history.clear)

    def __len__(self) -> int:
        with self._buffer.in_gap() as contents:
            return contents.row_count

    @property
    def capacity(self) -> int:
        """How many steps fit. Removed steps count until their episode is evicted."""
        return self._buffer.contents().capacity

    @property
    def alpha(self) -> float | None:
        """How strongly priorities steer the sampling, or None for a uniform buffer."""
        return self._buffer.contents().alpha

    @property
    def history(self) -> tuple[Edit, ...]:
        """The edits that `undo` can take back, the latest last."""
        return self._history.edits

    def to_dataframe(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """Make a table of the buffer. Looking changes no priority and no random state.

        Args:
            columns: Groups or single columns. By default it has all but the images.

        Returns:
            One row for each step that is not removed, with the step table's columns and `priority`,
            `times_sampled`, `pinned` and `copy`.

        Examples:
            >>> ins.replay.to_dataframe().nlargest(5, "priority")
        """
        with self._buffer.in_gap(), interruptible():
            return self._buffer.table().frame(columns)

    def remove(self, rows: Any) -> Edit:
        """Keep some steps out of every later sample.

        Args:
            rows: Rows of `to_dataframe()`, a query over it, or `Episodes`. Running ones lose their
                later steps too.

        Returns:
            The edit, with how many rows it `changed`.

        Raises:
            ArgumentError: `rows` is not understood. The buffer is unchanged.

        Examples:
            >>> ins.replay.remove("reward > 100")
        """
        with self._editing() as contents:
            chosen = self._select(rows)
            change = edits.remove(contents, chosen.rows, chosen.running)
            return self._record(f"remove({chosen.code})", change._replace(stale=chosen.evicted))

    def update(self, rows: Any, **values: Any) -> Edit:
        """Change what the learner gets for some steps. `ins.episodes` keeps what the env did.

        Args:
            rows: Rows of `to_dataframe()`, a query over it, or `Episodes`.
            **values: Any of `reward`, `action`, `terminated` and `priority`. Each is one value, or
                one for each row.

        Returns:
            The edit, with how many rows it `changed`.

        Raises:
            ArgumentError: A value is not finite, or lies outside its space. The buffer is
                unchanged.

        Examples:
            >>> ins.replay.update("terminated", reward=-10)
        """
        with self._editing() as contents:
            chosen = self._select(rows)
            checked = checked_values(values, chosen, contents, contents.units())
            change = edits.update(contents, chosen.rows, checked)
            given = "".join(f", {name}={_literal(value)}" for name, value in values.items())
            stale = chosen.evicted + chosen.removed
            return self._record_new_values(
                f"update({chosen.code}{given})", change._replace(stale=stale)
            )

    def add(self, data: Any, *, priority: float | None = None, pin: bool = False) -> Edit:
        """Add steps to the buffer, such as demonstrations.

        Args:
            data: `Episodes`, RLlib's episodes, a step table, a Minari dataset or a path, in the
                env's units. What `ins.sample()` returned goes in as it would in `train()`, and not
                into the history.
            priority: By default, the buffer's highest so far.
            pin: Whether to keep the data from eviction.

        Returns:
            The edit, with how many rows it `changed`.

        Raises:
            ArgumentError: The data does not fit the env's spaces. The buffer is unchanged.

        Examples:
            >>> ins.replay.add(ins.episodes.best(2), pin=True)
        """
        items = listed(data)
        chunks = list(filter(self._buffer.contents().is_chunk, items))
        if len(chunks) == len(items) and priority is None and not pin:
            with self._buffer.changing() as contents:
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
            return self._record_new_values(f"add({self._data_code(data)}{options})", change)

    def pin(self, rows: Any) -> Edit:
        """Keep the episodes that some rows belong to from eviction.

        Args:
            rows: Rows of `to_dataframe()`, a query over it, or `Episodes`.

        Returns:
            The edit.

        Examples:
            >>> ins.replay.pin(ins.episodes.best(2))
        """
        return self._pin(rows, True)

    def unpin(self, rows: Any) -> Edit:
        """Let the episodes that some rows belong to be evicted again.

        Args:
            rows: Rows of `to_dataframe()`, a query over it, or `Episodes`.

        Returns:
            The edit.

        Examples:
            >>> ins.replay.unpin("pinned")
        """
        return self._pin(rows, False)

    def set_prioritization(self, alpha: float) -> Edit:
        """Sample in proportion to `priority ** alpha`.

        Args:
            alpha: From 0 to 2. With 0 it samples uniformly, and keeps the priorities for later.

        Returns:
            The edit.

        Examples:
            >>> ins.replay.set_prioritization(0)
        """
        alpha = checked_alpha(alpha)
        with self._editing() as contents:
            if alpha:
                require_prioritized(contents, "prioritization")
            return self._record(f"set_prioritization({alpha:g})", edits.set_alpha(contents, alpha))

    def resize(self, capacity: int) -> Edit:
        """Change the capacity. The oldest unpinned episodes go if they must.

        Args:
            capacity: How many steps are to fit. `algo.config` keeps its own number.

        Returns:
            The edit.

        Examples:
            >>> ins.replay.resize(20_000)
        """
        with self._editing() as contents:
            capacity = checked_capacity(capacity, contents)
            return self._record(f"resize({capacity})", swaps.resize(contents, capacity))

    def clear(self) -> Edit:
        """Empty the buffer, of pinned data too.

        Returns:
            The edit.

        Examples:
            >>> ins.replay.clear()
            >>> ins.replay.undo()
        """
        with self._editing() as contents:
            return self._record("clear()", swaps.replace(contents, []))

    def undo(self) -> Edit:
        """Take back the latest edit of `history`, as far as its rows are still in the buffer.

        Returns:
            What the undoing `changed`, and as `stale` the rows that are gone.

        Examples:
            >>> ins.replay.remove("t == 0")
            >>> ins.replay.undo()
        """
        with self._editing():
            return self._history.undo()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the contents, priorities, removals and pins to one file, without pickle.

        Args:
            path: The file. One that exists stays as it was if this fails.

        Raises:
            FileError: The file cannot be written.

        Examples:
            >>> ins.replay.save("buffer.zip")
        """
        with self._buffer.in_gap() as contents, interruptible():
            saving.save(path, contents, self._connection.store, contents.units())

    def load(self, path: str | os.PathLike[str]) -> Edit:
        """Replace the contents with those of a saved file. The capacity and alpha stay.

        Args:
            path: A file that `save` wrote for an algorithm with the same spaces and connectors.

        Returns:
            The edit.

        Raises:
            FileError: The file is missing or damaged. The buffer is unchanged.

        Examples:
            >>> ins.replay.save("buffer.zip")
            >>> ins.replay.load("buffer.zip")
        """
        with self._editing() as contents:
            with interruptible():
                episodes = loading.read(path, contents, contents.units())
            for held in episodes:
                for trajectory in held.trajectories.values():
                    contents.reserve_copy(trajectory.episode_id, held.copy)
            return self._record_new_values(
                f"load({os.fspath(path)!r})", swaps.replace(contents, episodes)
            )

    def __repr__(self) -> str:
        if not self._buffer.usable:
            return "<Replay: no buffer>"
        with self._buffer.looking() as contents:
            sampling = f"alpha {contents.alpha:g}" if contents.alpha else "uniform"
            count = len(self.history)
            return (
                f"<Replay: {contents.row_count:,} rows, capacity {contents.capacity:,}, "
                f"{sampling}, {count} edit{'s' * (count != 1)}>"
            )

    @contextmanager
    def _editing(self) -> Iterator[AnyContents]:
        """An interrupt waits for the end of the edit, and an error rolls it back."""
        with self._buffer.changing() as contents:
            self._buffer.catch_up()
            try:
                with contents.transaction():
                    contents.backup.keep(self._history)
                    yield contents
            except MemoryError as error:
                raise RLInspectError(
                    "There is not enough memory for this edit. Nothing was changed. Free some, or "
                    "ask for a smaller capacity or less data."
                ) from error

    def _select(self, rows: Any) -> Selection:
        with interruptible():
            return select(rows, self._buffer.contents(), self._buffer.table, callers_variables())

    def _record(self, call: str, change: Change) -> Edit:
        return self._history.record(f"ins.replay.{call}", change, self.capacity)

    def _record_new_values(self, call: str, change: Change) -> Edit:
        # From here on, a batch that differs from what the env did may be meant to.
        settings = RunSettings({"replay_edited_from": self._connection.iteration})
        self._connection.store.take(settings)
        return self._record(call, change)

    def _pin(self, rows: Any, pinned: bool) -> Edit:
        with self._editing() as contents:
            chosen = self._select(rows)
            episodes = list(
                dict.fromkeys(trajectory.held for trajectory in chosen.rows.trajectories)
            )
            if pinned:
                require_room_to_pin(contents, episodes)
            change = edits.pin(contents, episodes, pinned)._replace(
                stale=chosen.evicted + chosen.removed
            )
            return self._record(f"{'pin' if pinned else 'unpin'}({chosen.code})", change)

    def _data_code(self, data: Any) -> str:
        if isinstance(data, (str, os.PathLike)):
            return repr(os.fspath(data))
        if (
            isinstance(data, Episodes)
            and data._store is self._connection.store
            and len(data) <= _MAX_IDS
        ):
            return f"ins.episodes[{data._set.ids()!r}]"
        return "data"


def _literal(value: Any) -> str:
    """Python for a short value, and the name of a variable for a long one."""
    if isinstance(value, (np.ndarray, np.generic, pd.Series)) and np.size(value) <= 20:
        value = value.tolist()
    simple = isinstance(value, (int, float, list, tuple, dict))
    short = simple and len(repr(value)) < 200
    return repr(value) if short else "values"
