"""The rows that an edit in the Replay view is for, from the click until the edit lands."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import NotFoundError
from ..model.columns import Array
from ..replay.live_buffer import LiveBuffer
from ..replay.table import ReplayTable
from ..replay.values import EDITABLE


class Effect(NamedTuple):
    """What a pending edit may change."""

    columns: tuple[str, ...] = ()
    # The rows' identities, or None if it may be any row.
    rows: Array | None = None

    @staticmethod
    def of_update(column: str, rows: Array) -> Effect:
        return Effect((column, "truncated") if column == "terminated" else (column,), rows)


NO_EFFECT = Effect()
PINNING = Effect(("pinned",))
UNDOING = Effect((*EDITABLE, "truncated", "pinned"))


class Target:
    """Rows that the table listed under `query`, before the `pending` edits had landed.

    Those that a pending edit takes out of the filter are spared: had the edit landed at once,
    they would not have been listed. What training does meanwhile changes nothing.
    """

    def __init__(self, rows: ReplayTable, query: str = "", pending: Iterable[Effect] = ()) -> None:
        self.identities, self._keys, self._query = rows.rows.identities(), rows.keys(), query
        self._edited = np.zeros(len(self.identities), bool)
        words = set(re.findall(r"\w+", query))
        for effect in pending:
            if words.intersection(effect.columns):
                self._edited |= effect.rows is None or np.isin(self.identities, effect.rows)

    def resolve(self, buffer: LiveBuffer) -> tuple[pd.DataFrame | str, int]:
        """The `rows` argument of the edit, and how many rows are spared. Call it in the gap."""
        if not self._query:
            return self._keys, 0
        with buffer.in_gap():
            table = buffer.table()
            matching = table.rows.identities()[table.matching(self._query)]
        spared = self._edited & ~np.isin(self.identities, matching)
        # A query that names just these rows makes a shorter line in the history.
        exact = np.array_equal(np.sort(matching), np.sort(self.identities[~spared]))
        return self._query if exact else self._keys[~spared], int(spared.sum())

    def action_with(self, buffer: LiveBuffer, index: int, value: Any) -> list[Any]:
        """The one row's action as earlier edits have left it, with one part replaced."""
        with buffer.looking():
            table = buffer.table()
            row = table.take(np.isin(table.rows.identities(), self.identities))
            if not len(row.rows):
                raise NotFoundError("That row has left the buffer since it was shown.")
            action = row.frame(["action"]).filter(regex=r"^action\[").iloc[0].tolist()
        return [*action[:index], value, *action[index + 1 :]]
