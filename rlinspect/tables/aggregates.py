"""One number for each episode from a column of its steps, such as `sum.info.cost`."""

from __future__ import annotations

import re
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import ArgumentError
from ..model.columns import Array, Dense
from ..model.packet import ENV_T
from ..store.snapshot import Snapshot, Steps
from ..store.store import Store
from .step_columns import Kind, decisions_of, kinds_in, step_pieces
from .steps import named_columns

KINDS = ("sum", "mean", "min", "max", "first", "last")
# Finds the start of such a name, in a query too.
AGGREGATE = re.compile(rf"\b(?:{'|'.join(KINDS)})\.")
_EPISODES_LOOKED_AT = 32
_NAMES_REMEMBERED = 8
_REDUCTIONS = {"min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}

# By name, for some episodes: rows of their serials, of how far each had come, and of their values.
_remembered: WeakKeyDictionary[Store, dict[str, Array]] = WeakKeyDictionary()
# How many episodes a folder had when some were last read, and the columns of those.
_sampled: WeakKeyDictionary[Store, tuple[int, dict[str, Kind]]] = WeakKeyDictionary()


def aggregate_names(store: Store) -> list[str]:
    """Of a folder, it knows all scalar infos, and the other columns of a sample of the episodes."""
    kinds = kinds_in(store.heap.blocks.values()) | (_kinds_on_disk(store) if store.on_disk else {})
    numeric = [name for name, kind in kinds.items() if kind.holds != "text"]
    infos = [name for name in store.last_infos.infos if store.episodes[name].dtype != object]
    columns = dict.fromkeys(["reward", *numeric, *infos, "terminated", "truncated"])
    return [f"{kind}.{column}" for column in columns for kind in KINDS]


def _kinds_on_disk(store: Store) -> dict[str, Kind]:
    """Read anew each time that the episodes have doubled."""
    serials = store.episodes["serial"]
    count, kinds = _sampled.get(store, (0, {}))
    if len(serials) > 2 * count:
        sample = np.union1d(serials[:: len(serials) // _EPISODES_LOOKED_AT + 1], serials[-1:])
        kinds = kinds | kinds_in(store.snapshot_with_gaps(sample).blocks.values())
        _sampled[store] = len(serials), kinds
    return kinds


def figures_in(store: Store, query: str) -> list[str]:
    names = aggregate_names(store) if AGGREGATE.search(query) else []
    return [n for n in names if n in query and re.search(rf"{re.escape(n)}(?![\w\[])", query)]


def aggregate_column(store: Store, positions: Array | slice, name: str) -> Array:
    """Two rows: each episode's value or NaN, and whether it has one. Callers hold the lock.

    Only the episodes that have changed since the last call are read.
    """
    episodes, known = store.episodes, _remembered.setdefault(store, {})
    # Steps come with a packet, and their bytes go with them.
    now = np.array([episodes["serial"], episodes["last_packet"], episodes["bytes"]], float)
    rows = np.full((5, len(episodes)), np.nan)
    if (earlier := known.pop(name, None)) is not None:
        held = np.isin(earlier[0], now[0])
        rows[:, np.searchsorted(now[0], earlier[0, held])] = earlier[:, held]
    wanted = np.arange(len(episodes))[positions]
    stale = np.unique(wanted[(rows[:3, wanted] != now[:, wanted]).any(axis=0)])
    for part in store.parts(episodes["serial"][stale]) if len(stale) else ():
        rows[3:, store.positions(part)] = aggregate(store.snapshot_with_gaps(part), name)
    rows[:3, stale] = now[:, stale]
    known[name] = rows[:, ~np.isnan(rows[0])]
    for oldest in list(known)[:-_NAMES_REMEMBERED]:
        del known[oldest]
    return rows[3:, wanted]


def aggregate(snapshot: Snapshot, name: str) -> Array:
    """The same two rows for a snapshot. An episode that lacks steps amid its others has no value."""
    kind, _, column = name.partition(".")
    reduction, start = _REDUCTIONS.get(kind, (np.add, 0.0))
    totals, counts = np.full(len(snapshot), start), np.zeros(len(snapshot))
    latest = np.full(len(snapshot), -np.inf)
    for _, piece in step_pieces(decisions_of(snapshot)):
        steps = piece.decisions()
        if (found := _numbers(steps, column)) is None:
            continue
        present = found.mask()
        owners = steps.each(steps.segments["owner"])[present]
        values = found.values[present].astype(float)
        counts += np.bincount(owners, minlength=len(snapshot))
        if kind in ("first", "last"):
            order = _order(steps)[present] * (1 if kind == "last" else -1)
            np.maximum.at(latest, owners, order)
            chosen = order == latest[owners]
            totals[owners[chosen]] = values[chosen]
        else:
            with np.errstate(invalid="ignore"):
                reduction.at(totals, owners, values)
    has = (counts > 0) & (snapshot.episodes.get("missing", 0) == 0)
    totals /= np.maximum(counts, 1) if kind == "mean" else 1
    return np.array([np.where(has, totals, np.nan), has])


def _numbers(steps: Steps, name: str) -> Dense | None:
    if name == "t":
        return Dense(steps.t())
    # These steps may all lack a key that others have.
    with suppress(ArgumentError):
        column = named_columns(steps, [name]).get(name)
        if isinstance(column, Dense) and not column.shape and column.values.dtype.kind != "c":
            return column
    return None


def _order(steps: Steps) -> Array:
    """Rises along an episode's rows of the step table, where agents take turns."""
    if not steps.before.sources(ENV_T):
        return steps.t().astype(float)
    clock, agents = steps.before.column(ENV_T), steps.each(steps.segments["agent"])
    assert isinstance(clock, Dense)
    return np.where(clock.mask(), clock.values, steps.t()) + agents / (
        max(steps.snapshot.agents) + 1
    )
