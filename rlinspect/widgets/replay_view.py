"""The replay buffer: plots, an editable table, and the history of edits."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError, NotFoundError, RLInspectError
from ..figures import replay as figures
from ..figures.style import floats
from ..replay import Edit, Replay
from ..replay.table import ReplayTable
from ..store.columns import Array
from .payload import figure_payload, shorten
from .table import Table
from .view import View

if TYPE_CHECKING:
    from ..inspector import Inspector
    from ..rllib.buffers.contents import AnyContents
    from .dashboard import Dashboard

_FIRST = (
    "episode_id",
    "t",
    "agent_id",
    "reward",
    "action",
    "terminated",
    "priority",
    "times_sampled",
    "pinned",
)
_ACTION_PART = re.compile(r"action\[(\d+)\]")
_SHOWN_EDITS = 30


class ReplayView(View):
    name, title = "replay", "Replay"
    parts = ("plots", "table", "controls", "history")

    def __init__(self, dashboard: Dashboard, inspector: Inspector) -> None:
        super().__init__(dashboard, inspector)
        self._table = Table()
        # The last filter that could be evaluated.
        self._query = ""
        # The rows that pass it, in the order shown, and the version of the buffer that they are of.
        self._listing: ReplayTable | None = None
        self._identities: Array = np.zeros(0, np.int64)
        self._version = -1
        self._selected: Array = np.zeros(0, np.int64)
        self._last_picked = -1
        self._outcome = ""
        self._usual_alpha = 0.6

    def available(self) -> bool:
        return self.inspector._connection is not None and self.inspector._replay._usable

    def refresh(self) -> None:
        with self._looking() as contents:
            self._publish_table(contents)
        name = self.dashboard.inspector_name()
        edits = self._replay.history
        self.publish(
            "history",
            {
                "edits": [
                    [shorten(re.sub(r"(?<![\w'\"])ins\.", f"{name}.", edit.code), 800), _told(edit)]
                    for edit in reversed(edits[-_SHOWN_EDITS:])
                ],
                "earlier": max(len(edits) - _SHOWN_EDITS, 0),
                "outcome": self._outcome,
            },
        )

    def on_filter(self, query: str) -> None:
        self._table.query, self._table.error = query.strip(), ""
        self._table.start, self._version = 0, -1
        self.refresh()

    def on_sort(self, column: str) -> None:
        self._table.cycle_sort(column)
        self._version = -1
        self.refresh()

    def on_page(self, page: int) -> None:
        with self._looking():
            self._table.turn_to(page)
        self.refresh()

    def on_pick(self, key: str, mode: str) -> None:
        with self._looking():
            picked = np.array([int(key)])
            ends = np.flatnonzero(np.isin(self._identities, [int(key), self._last_picked]))
            if mode == "range" and len(ends) == 2:
                self._selected = np.union1d(self._selected, self._identities[ends[0] : ends[1] + 1])
            else:
                self._selected = np.setxor1d(self._selected, picked) if mode == "toggle" else picked
            self._last_picked = int(key)
        self.refresh()

    def on_select_all(self) -> None:
        with self._looking():
            self._selected = self._identities
        self.refresh()

    def on_deselect(self) -> None:
        self._selected = self._selected[:0]
        self.refresh()

    def on_open(self, key: str | None = None) -> None:
        """Show a row's step in its episode. Without a key, that of the first selected row."""
        with self._looking():
            row = (self._chosen() if key is None else self._row(key)).take(slice(1)).keys()
        for step in row.to_dict("records"):
            held = self.inspector.episodes
            if step["episode_id"] not in held:
                raise NotFoundError(
                    f"The recording does not hold the episode {step['episode_id']}: it was added or "
                    "loaded, came before attach, or was evicted to save memory."
                )
            self.dashboard.show_step(step["episode_id"], step["t"], step.get("agent_id"))

    def on_edit(self, key: str, column: str, text: str) -> None:
        value = _parsed(text, column)
        with self._looking():
            row = self._row(key)
            rows = row.keys()
            if part := _ACTION_PART.fullmatch(column):
                whole = row.frame(["action"]).filter(regex=r"^action\[").iloc[0].tolist()
                whole[int(part[1])] = value
                column, value = "action", whole
        self._do(f"set {column}", lambda: self._replay.update(rows, **{column: value}))

    def on_set(self, column: str, text: str) -> None:
        value, rows = _parsed(text, column), self._chosen_rows()
        self._do(f"set {column}", lambda: self._replay.update(rows(), **{column: value}))

    def on_remove(self) -> None:
        rows = self._chosen_rows()
        self._selected = self._selected[:0]
        self._do("remove rows", lambda: self._replay.remove(rows()))

    def on_pin(self, pinned: bool) -> None:
        rows, change = self._chosen_rows(), self._replay.pin if pinned else self._replay.unpin
        self._do("pin" if pinned else "unpin", lambda: change(rows()))

    def on_add(self, pin: bool) -> None:
        episodes = self.inspector.selection
        self._do("add episodes", lambda: self._replay.add(episodes, pin=pin))

    def on_prioritize(self, enabled: bool) -> None:
        self._set_alpha(self._usual_alpha if enabled else 0)

    def on_alpha(self, text: str) -> None:
        self._set_alpha(_parsed(text, "alpha"))

    def on_resize(self, text: str) -> None:
        capacity = _parsed(text.replace(",", ""), "capacity")
        self._do("resize", lambda: self._replay.resize(capacity))

    def on_undo(self) -> None:
        self._do("undo", self._replay.undo)

    @property
    def _replay(self) -> Replay:
        return self.inspector.replay

    def _set_alpha(self, alpha: Any) -> None:
        self._do("set prioritization", lambda: self._replay.set_prioritization(alpha))

    def _do(self, label: str, edit: Callable[[], Edit]) -> None:
        def action() -> None:
            self._outcome = f"{label.capitalize()}: {_told(edit())}"

        self.dashboard.in_gap(label, action)

    @contextmanager
    def _looking(self) -> Iterator[AnyContents]:
        """Hold the buffer still, with the listing up to date."""
        with self._replay._looking() as contents:
            contents.read_recording(complete=False)
            if self._version != contents.version:
                self._relist(contents)
            yield contents

    def _relist(self, contents: AnyContents) -> None:
        table, everything = self._table, self._replay._table()
        matching = None
        for query in dict.fromkeys([table.query, self._query, ""]):
            try:
                matching = everything.matching(query) if query else None
            except RLInspectError as error:
                table.error = table.error or str(error)
            else:
                self._query, table.error = query, "" if query == table.query else table.error
                break
        order = np.arange(len(everything.rows)) if matching is None else np.flatnonzero(matching)
        if table.sort is not None and (values := everything.column(table.sort)) is not None:
            order = order[table.order(values[order])]
        top = self._identities[table.start : table.start + 1]
        self._listing = everything.take(order)
        self._identities = self._listing.rows.identities()
        # Evictions must not move the rows from under someone who has paged to them.
        if table.start and len(places := np.flatnonzero(np.isin(self._identities, top))):
            table.start = int(places[0])
        self._version = contents.version
        self._publish_plots(contents, everything, matching)

    def _row(self, key: str) -> ReplayTable:
        assert self._listing is not None
        row = self._listing.take(self._identities == int(key))
        if not len(row.rows):
            raise NotFoundError("That row has left the buffer or the table since it was shown.")
        return row

    def _chosen(self) -> ReplayTable:
        assert self._listing is not None
        return self._listing.take(np.isin(self._identities, self._selected))

    def _chosen_rows(self) -> Callable[[], pd.DataFrame | str]:
        """The selected rows, for later. A query that still names just them makes a shorter line."""
        with self._looking() as contents:
            keys, version = self._chosen().keys(), self._version
            query = self._query if len(keys) == len(self._identities) else ""
        return lambda: query if query and contents.version == version else keys

    def _publish_plots(
        self, contents: AnyContents, everything: ReplayTable, matching: Array | None
    ) -> None:
        count, pinned = len(everything.rows), int(everything.column("pinned").sum())
        removed = sum(track.size for track in contents.tracks()) - count
        iterations, now = floats(everything.column("iteration")), self.inspector._iteration
        free = max(contents.capacity - contents.size, 0)
        plots = {
            "fill": figures.fill_figure(count - pinned, pinned, removed, free),
            "age": figures.age_figure(iterations, now, matching),
            "priority": None
            if contents.alpha is None
            else figures.priority_figure(everything.column("priority"), matching),
            "sampled": figures.times_sampled_figure(everything.column("times_sampled"), matching),
        }
        undated = int(np.isnan(iterations).sum())
        self.publish("plots", {"figures": figure_payload(plots), "rows": count, "undated": undated})

    def _publish_table(self, contents: AnyContents) -> None:
        assert self._listing is not None
        total = len(self._identities)
        window = self._table.window(total)
        page, keys = self._listing.take(window).frame(), self._identities[window]
        if contents.alpha is None:
            page = page.drop(columns="priority")
        first = [name for group in _FIRST for name in page if name.partition("[")[0] == group]
        page = page[[*first, *(name for name in page if name not in first)]]
        settable = ["reward", "action", "terminated", *["priority"] * (contents.alpha is not None)]
        self.publish(
            "table",
            self._table.payload(
                page,
                [str(key) for key in keys],
                total,
                selected=[str(key) for key in keys[np.isin(keys, self._selected)]],
                editable=[n for n in page if n in settable or _ACTION_PART.fullmatch(n)],
                gaps=[n for n in page if n.startswith(("info", "state", "model"))],
            ),
        )
        self._usual_alpha = contents.alpha or self._usual_alpha
        self.publish(
            "controls",
            {
                "selected": int(np.isin(self._identities, self._selected).sum()),
                "episodes": len(self.inspector.selection),
                "settable": settable,
                "size": contents.size,
                "capacity": contents.capacity,
                "alpha": contents.alpha,
            },
        )


def _told(edit: Edit) -> str:
    rows = f"{edit.changed:,} row{'s' * (edit.changed != 1)} changed"
    return rows + f", {edit.stale:,} stale" * bool(edit.stale)


def _parsed(text: str, name: str) -> Any:
    """A Python literal. No code runs."""
    text = text.strip()
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise ArgumentError(
            f"{shorten(text, 60)!r} is not a value for {name}. Write a finite number, True or "
            "False, or a list such as [0.5, 1]."
        ) from None
