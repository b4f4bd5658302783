"""The replay buffer: plots, an editable table, and the history of edits."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from ..errors import ArgumentError, NotFoundError, RLInspectError
from ..figures import replay as figures
from ..figures.style import Figure, floats
from ..model.columns import Array
from ..replay import Edit, Replay
from ..replay.live_buffer import LiveBuffer
from ..replay.table import ReplayTable
from ..workspace import Workspace
from .component import Part
from .payload import figure_payload, shorten
from .replay_targets import NO_EFFECT, PINNING, UNDOING, Effect, Target
from .row_panel import RowPanel
from .table import PickMode, Table, TablePage
from .view import Host, View

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents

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
_TEXT_OR_INS = re.compile(r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|\bins\.""")
_PLACEHOLDER = re.compile(r"[(=](rows|episodes|data|values)[,)]")


class ReplayPlots(TypedDict):
    figures: dict[str, Figure | None]
    rows: int
    # How many rows came before `attach`.
    undated: int


class ReplayControls(TypedDict):
    # How many rows are selected here, and how many episodes in the Episodes view.
    selected: int
    episodes: int
    settable: list[str]
    size: int
    capacity: int
    alpha: float | None
    # Of "capacity" and "alpha", those whose value above waits for the gap.
    waiting: list[str]


class EditHistory(TypedDict):
    # Each edit's Python and what it changed, the latest first.
    edits: list[tuple[str, str]]
    earlier: int
    outcome: str


class ReplayView(View):
    name, title = "replay", "Replay"
    plots = Part[ReplayPlots]()
    table = Part[TablePage]()
    controls = Part[ReplayControls]()
    history = Part[EditHistory]()
    panel: RowPanel

    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(dashboard, workspace)
        self._table, self.panel = Table(), RowPanel(self, workspace)
        # The rows that pass the filter, in the order shown, and the buffer's version at the time.
        self._listing: ReplayTable | None = None
        self._identities: Array = np.zeros(0, np.int64)
        self._version = -1
        self._selected: Array = np.zeros(0, np.int64)
        self._last_picked = -1
        # What the pending edits will change, and what came of the edits that last landed together.
        self._effects: list[Effect] = []
        self._outcomes: list[str] = []
        self._usual_alpha = 0.6
        self._waiting: list[tuple[str, Any]] = []

    def available(self) -> bool:
        attachment = self.workspace.attachment
        return attachment is not None and attachment.buffer.usable

    def refresh(self) -> None:
        with self._looking() as contents:
            self._publish_table(contents)
        name = self.dashboard.inspector_name()
        edits = self._replay.history
        self.history = {
            "edits": [(_line(edit, name), _told(edit)) for edit in reversed(edits[-_SHOWN_EDITS:])],
            "earlier": max(len(edits) - _SHOWN_EDITS, 0),
            "outcome": "; ".join(self._outcomes),
        }
        self.panel.follow()

    def on_filter(self, query: str) -> None:
        self._table.query, self._table.start, self._version = query.strip(), 0, -1
        self.refresh()

    def on_sort(self, column: str) -> None:
        self._table.cycle_sort(column)
        self._version = -1
        self.refresh()

    def on_page(self, page: int) -> None:
        with self._looking():
            self._table.turn_to(page)
        self.refresh()

    def on_pick(self, key: str, mode: PickMode) -> None:
        picked = np.array([int(key)])
        ends = np.flatnonzero(np.isin(self._identities, [int(key), self._last_picked]))
        if mode == "range" and len(ends) == 2:
            self._selected = np.union1d(self._selected, self._identities[ends[0] : ends[1] + 1])
        else:
            self._selected = np.setxor1d(self._selected, picked) if mode == "toggle" else picked
        self._last_picked = int(key)
        self.refresh()

    def on_select_all(self) -> None:
        """Select the rows that were last listed, and none that has arrived since."""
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
            self.panel.open_row(step)

    def on_edit(self, key: str, column: str, text: str) -> None:
        value, part = _parsed(text, column), _ACTION_PART.fullmatch(column)
        name = "action" if part else column
        with self._looking():
            target = Target(self._row(key))

        def update(rows: Any) -> Edit:
            new = target.action_with(self._buffer, int(part[1]), value) if part else value
            return self._replay.update(rows, **{name: new})

        self._do_to(target, f"set {name}", update, Effect.of_update(name, target.identities))

    def on_set(self, column: str, text: str) -> None:
        values, target = {column: _parsed(text, column)}, self._target()
        effect = Effect.of_update(column, target.identities)
        self._do_to(
            target, f"set {column}", lambda rows: self._replay.update(rows, **values), effect
        )

    def on_remove(self) -> None:
        target = self._target()
        self._selected = self._selected[:0]
        self._do_to(target, "remove rows", self._replay.remove, Effect(rows=target.identities))

    def on_pin(self, pinned: bool) -> None:
        change = self._replay.pin if pinned else self._replay.unpin
        self._do_to(self._target(), "pin" if pinned else "unpin", change, PINNING)

    def on_add(self, pin: bool) -> None:
        episodes = self.workspace.selection
        self._do("add episodes", lambda: _told(self._replay.add(episodes, pin=pin)))

    def on_prioritize(self, enabled: bool) -> None:
        self._set_alpha(self._usual_alpha if enabled else 0)

    def on_alpha(self, text: str) -> None:
        self._set_alpha(_parsed(text, "alpha"))

    def on_resize(self, text: str) -> None:
        capacity = _parsed(text.replace(",", ""), "capacity")
        self._change_setting("resize", "capacity", capacity, self._replay.resize)

    def on_undo(self) -> None:
        self._do("undo", lambda: _told(self._replay.undo()), UNDOING)

    @property
    def _replay(self) -> Replay:
        return self.workspace.attached("replay").replay

    @property
    def _buffer(self) -> LiveBuffer:
        return self.workspace.attached("replay").buffer

    def _set_alpha(self, alpha: Any) -> None:
        self._change_setting("set prioritization", "alpha", alpha, self._replay.set_prioritization)

    def _change_setting(
        self, label: str, name: str, value: Any, change: Callable[[Any], Edit]
    ) -> None:
        def edit() -> str:
            self._waiting.pop(0)
            return _told(change(value))

        self._waiting.append((name, value))
        self._do(label, edit)

    def _do(self, label: str, edit: Callable[[], str], effect: Effect = NO_EFFECT) -> None:
        """Make an edit in the gap. It returns its outcome in words."""

        def land() -> None:
            self._effects.pop(0)
            self._outcomes.append(f"{label.capitalize()}: {edit()}")

        if not self._effects:
            self._outcomes.clear()
        self._effects.append(effect)
        self.dashboard.in_gap(label, land)

    def _do_to(
        self, target: Target, label: str, edit: Callable[[Any], Edit], effect: Effect
    ) -> None:
        def resolved() -> str:
            rows, spared = target.resolve(self._buffer)
            return _told(edit(rows)) + f", {spared:,} no longer in the filter" * bool(spared)

        self._do(label, resolved, effect)

    @contextmanager
    def _looking(self) -> Iterator[AnyContents]:
        """Hold the buffer still, with the listing up to date."""
        with self._buffer.looking() as contents:
            contents.read_recording(complete=False)
            if self._version != contents.version:
                self._relist(contents)
            yield contents

    def _relist(self, contents: AnyContents) -> None:
        table, everything = self._table, self._buffer.table()
        try:
            matching, table.error = everything.matching(table.query) if table.query else None, ""
        except RLInspectError as error:
            matching, table.error = np.zeros(len(everything.rows), bool), str(error)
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

    def _target(self) -> Target:
        with self._looking():
            chosen = self._chosen()
            if not len(chosen.rows):
                raise NotFoundError("None of the listed rows is selected, so nothing was changed.")
            return Target(chosen, self._table.query, self._effects)

    def _publish_plots(
        self, contents: AnyContents, everything: ReplayTable, matching: Array | None
    ) -> None:
        count, pinned = len(everything.rows), int(everything.column("pinned").sum())
        removed = sum(trajectory.size for trajectory in contents.trajectories()) - count
        iterations, now = floats(everything.column("iteration")), self.workspace.iteration
        free = max(contents.capacity - contents.size, 0)
        plots = {
            "fill": figures.fill_figure(count - pinned, pinned, removed, free),
            "reward": figures.reward_figure(floats(everything.column("reward")), matching),
            "age": figures.age_figure(iterations, now, matching),
            "priority": None
            if contents.alpha is None
            else figures.priority_figure(everything.column("priority"), matching),
            "sampled": figures.times_sampled_figure(everything.column("times_sampled"), matching),
        }
        undated = int(np.isnan(iterations).sum())
        self.plots = {"figures": figure_payload(plots), "rows": count, "undated": undated}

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
        pending = [effect.rows for effect in self._effects if effect.rows is not None]
        self.table = self._table.payload(
            page,
            [str(key) for key in keys],
            total,
            selected=[str(key) for key in keys[np.isin(keys, self._selected)]],
            muted=[str(key) for rows in pending for key in keys[np.isin(keys, rows)]],
            editable=[n for n in page if n in settable or _ACTION_PART.fullmatch(n)],
            gaps=[n for n in page if n.startswith(("info", "state", "model"))],
        )
        self._usual_alpha = contents.alpha or self._usual_alpha
        waiting = {
            name: v for name, v in self._waiting if type(v) in (int, float) and math.isfinite(v)
        }
        self.controls = {
            "selected": int(np.isin(self._identities, self._selected).sum()),
            "episodes": len(self.workspace.selection),
            "settable": settable,
            "size": contents.size,
            "capacity": waiting.get("capacity", contents.capacity),
            "alpha": waiting.get("alpha", contents.alpha),
            "waiting": list(waiting),
        }


def _line(edit: Edit, inspector: str) -> str:
    """Python that runs: a comment, if the edit's data was too large to spell out."""
    code = _TEXT_OR_INS.sub(lambda found: found["text"] or f"{inspector}.", edit.code)
    unspelled = _PLACEHOLDER.search(_TEXT_OR_INS.sub("", edit.code))
    return f"# With your own {unspelled[1]}: {code}" if unspelled else code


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
