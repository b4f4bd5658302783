"""The step table: one row for each action that an env received."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError, suggestion
from ..model.columns import Array, Column, Dense, Path, is_image_column
from ..model.packet import ENV_T, MODEL_OBS, TERMINATED, TRUNCATED, under
from ..model.values import path_name
from ..store.index import PHASES, has_trials
from ..store.snapshot import Rows, Snapshot, Steps
from .cells import add_named, categories, texts, to_pandas

KEYS = ("episode_id", "t", "iteration", "phase", "trial", "agent_id", "module_id", "env_t")
GROUPS = (
    "obs",
    "action",
    "reward",
    "next_obs",
    "terminated",
    "truncated",
    "info",
    "state",
    "frame",
    "model",
)
_FLAGS = {"terminated": TERMINATED, "truncated": TRUNCATED}


def step_table(snapshot: Snapshot, columns: Iterable[str] | None = None) -> pd.DataFrame:
    """The keys, and the named groups or columns; without names, all but the images."""
    steps = snapshot.decisions()
    frame = frame_of(steps, columns)
    if "env_t" in frame:
        # Stored agent by agent, but read in the order things happened.
        order = np.lexsort((frame["env_t"], steps.each(steps.segments["owner"])))
        frame = frame.take(order).reset_index(drop=True)
    return frame


def frame_of(steps: Steps, columns: Iterable[str] | None = None) -> pd.DataFrame:
    """The step table in the order of `steps`."""
    named = {name: to_pandas(column) for name, column in named_columns(steps, columns).items()}
    return pd.DataFrame(key_columns(steps) | named, copy=False)


def named_columns(steps: Steps, columns: Iterable[str] | None = None) -> dict[str, Column]:
    """The step table's columns other than its keys, still in their stored form."""
    wanted = None if columns is None else column_names(columns)
    named: dict[str, Column] = {}
    for group in GROUPS:
        if wanted is not None and not any(_related(group, name) for name in wanted):
            continue
        if group in _FLAGS:
            named[group] = Dense(steps.ends_with(_FLAGS[group]))
        elif group == "reward" and not len(steps):
            named[group] = Dense(np.zeros(0))
        for path, column in _stored(steps, group, wanted):
            add_named(named, path, column)
    if wanted is None:
        return named
    _require_found(wanted, named, steps)
    return {n: c for n, c in named.items() if any(within(n, name) for name in wanted)}


def column_names(columns: Any, argument: str = "columns") -> list[str]:
    """What a user gave as `columns`: one name, or several."""
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    names = list(columns) if several else [columns]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(
            f"{argument}={columns!r} is not a list of names, such as ['obs', 'reward']."
        )
    return ["frame" if name == "frames" else name for name in names]


def within(name: str, group: str) -> bool:
    """Whether a column's name is `group`, or lies below it."""
    return name == group or name.startswith((f"{group}.", f"{group}["))


def _related(one: str, other: str) -> bool:
    return within(one, other) or within(other, one)


def _require_found(wanted: list[str], table: dict[str, Any], steps: Steps) -> None:
    for name in wanted:
        known = name in GROUPS or name in KEYS or any(within(column, name) for column in table)
        if not known and (len(steps) or not any(within(name, group) for group in GROUPS)):
            stored = [path_name(path) for path in steps.before.paths]
            raise ArgumentError(
                "These steps have no column or group "
                f"{name!r}.{suggestion(name, [*GROUPS, *stored])} The groups are "
                f"{', '.join(GROUPS)}."
            )


def key_columns(steps: Steps) -> dict[str, Any]:
    segments, snapshot = steps.segments, steps.snapshot
    owners = segments["owner"].astype(np.int32)
    keys = {
        "episode_id": categories(steps.each(owners), texts(snapshot.episodes["id"])),
        "t": steps.t(),
        "iteration": steps.each(segments["iteration"].astype(np.int64)),
        "phase": _labelled(steps, segments["phase"], PHASES),
    }
    if has_trials(snapshot.episodes):
        trials, codes = np.unique(snapshot.episodes["trial"], return_inverse=True)
        keys["trial"] = categories(steps.each(codes[owners]), texts(trials))
    if segments["agent"].any():
        keys["agent_id"] = _labelled(steps, segments["agent"], snapshot.agents)
        keys["module_id"] = _labelled(steps, segments["module"], snapshot.modules)
        clock = steps.before.column(ENV_T)
        assert isinstance(clock, Dense)
        keys["env_t"] = np.where(clock.mask(), clock.values, keys["t"])
    return keys


def _labelled(steps: Steps, codes: Array, labels: Any) -> pd.Categorical:
    used, places = np.unique(codes, return_inverse=True)
    names = [name for code in used.tolist() if (name := labels[code]) is not None]
    # None has the lowest code, and pandas writes it -1.
    places = (places - (len(used) - len(names))).astype(np.int8 if len(used) < 127 else np.int32)
    return categories(steps.each(places), names)


def _stored(steps: Steps, group: str, wanted: list[str] | None) -> Iterator[tuple[Path, Column]]:
    root = "obs" if group == "next_obs" else group
    for path in steps.before.paths:
        if path[0] != root:
            continue
        shown = (group, *path[1:])
        if wanted is not None and not any(_related(path_name(shown), name) for name in wanted):
            continue
        starts_step = group in ("obs", "state", "frame") or under(path, MODEL_OBS)
        for column in _by_shape(
            steps.before if starts_step else steps.after, path, wanted is not None
        ):
            # A key that only a reset reports belongs to no step.
            if group in ("obs", "next_obs") or _has_any(column):
                yield shown, column


def _has_any(column: Column) -> bool:
    return (isinstance(column, Dense) and column.present is None) or bool(column.mask().any())


def _by_shape(rows: Rows, path: Path, with_images: bool) -> Iterator[Column]:
    """One column for each shape of array at `path`, or a single one if they are ragged lists."""
    sources = rows.sources(path)
    if not with_images:
        sources = [source for source in sources if not is_image_column(source)]
    shapes = dict.fromkeys(source.shape for source in sources if isinstance(source, Dense))
    if len(shapes) > 1 and all(isinstance(s, Dense) and not s.listed for s in sources):
        for shape in shapes:
            yield rows.column(path, lambda c, shape=shape: getattr(c, "shape", None) == shape)  # type: ignore[misc]
    elif sources:
        yield rows.column(path, lambda column: with_images or not is_image_column(column))
