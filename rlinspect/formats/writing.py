"""Recorded episodes as RLlib's episode Parquet."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import msgpack
import msgpack_numpy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ArgumentError, RLInspectWarning, UnsupportedError
from ..model.columns import Array, Column, Columns, Dense, Path
from ..model.packet import (
    ACTION,
    INFO,
    MODEL,
    MODEL_ACTION,
    MODEL_OBS,
    OBS,
    PROVISIONAL,
    REWARD,
    TERMINATED,
    TRUNCATED,
)
from ..model.values import MAX_DEPTH, path_name, to_values
from ..store.index import ENV_CLOCK
from ..store.snapshot import Snapshot, Steps
from .atomic import replacing
from .episode_states import ENV_ACTIONS
from .paths import path_to_write

_SCHEMA = pa.schema([("item", pa.binary())])
_ROW_GROUP_BYTES = 16_000_000


def write_episodes(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    target = path_to_write(path, "Parquet", ".parquet")
    if target.suffix.lower() != ".parquet" or target.is_dir():
        # Ray Data passes over files with other names.
        target /= "episodes.parquet"
    if not snapshot.episodes["length"].any():
        raise ArgumentError(
            "These episodes have no steps to write. Train first, or widen the filter."
        )
    changes: Counter[str] = Counter()
    with replacing(target) as file, pq.ParquetWriter(file, _SCHEMA) as writer:
        items: list[bytes] = []
        nbytes = 0
        for state in _states(snapshot, changes):
            items.append(msgpack.packb(state, default=msgpack_numpy.encode))
            nbytes += len(items[-1])
            if nbytes >= _ROW_GROUP_BYTES:
                writer.write_table(pa.table([items], _SCHEMA))
                items, nbytes = [], 0
        if items:
            writer.write_table(pa.table([items], _SCHEMA))
    for change, count in changes.items():
        warnings.warn(change.format(f"{count:,}"), RLInspectWarning, stacklevel=3)


def _states(snapshot: Snapshot, changes: Counter[str]) -> Iterator[dict[str, Any]]:
    """RLlib trains offline on single-agent episodes only, so each agent's part becomes one."""
    layouts: dict[Any, str] = {}
    for position in range(len(snapshot)):
        episode = snapshot.only(position)
        agents = [code for code in np.unique(episode.segments["agent"]).tolist() if code]
        for clock in agents or [ENV_CLOCK]:
            name = episode.episodes["id"][0].decode()
            name += f"/{episode.agents[clock]}" if clock else ""
            steps = episode.track(clock)
            # A decision whose outcome is still open is no step yet.
            count = len(steps) - int((steps.segments["ending"] & PROVISIONAL).any())
            if count < 1:
                continue
            seen = _arrays(steps.arrivals().columns(OBS), count + 1, name)
            acted = _arrays(steps.after.columns(ACTION), count, name)
            layouts[frozenset((p, a.shape[1:]) for p, a in (seen | acted).items())] = name
            if len(layouts) > 1:
                raise UnsupportedError(
                    f"The episodes {' and '.join(layouts.values())} differ in the shape of their "
                    "observations or actions, and RLlib trains on one shape only. Nothing was "
                    "written. Write them apart, or keep them with ins.save."
                )
            yield _state(name, steps, count, _nested(seen, OBS), _nested(acted, ACTION), changes)


def _state(
    name: str, steps: Steps, count: int, seen: Any, acted: Any, changes: Counter[str]
) -> dict[str, Any]:
    after, start = steps.after, int(steps.segments["t"][0])
    ending = int(np.bitwise_or.reduce(steps.segments["ending"])) & (TERMINATED | TRUNCATED)
    if not ending:
        changes["{} unfinished episodes were written as truncated: RLlib refuses others."] += 1
    model = {path: column for path, column in after.columns(MODEL).items() if column.mask().all()}
    # RLlib trains on a file's actions as they are, so they have to be in the module's units.
    chosen = {path: column for path, column in model.items() if path[:2] == MODEL_ACTION}
    outputs = {
        str(path[1]): _buffer(column.values[:count])
        for path, column in model.items()
        if len(path) == 2 and path not in (MODEL_OBS, MODEL_ACTION) and isinstance(column, Dense)
    }
    arrivals = steps.arrivals()
    infos = to_values(arrivals.columns(INFO), INFO, len(arrivals))[: count + 1]
    return {
        "id_": name,
        "agent_id": None,
        "module_id": None,
        "multi_agent_episode_id": None,
        "observations": _buffer(seen),
        "actions": _buffer(
            _nested(_arrays(chosen, count, name), MODEL_ACTION) if chosen else acted
        ),
        "rewards": _buffer(_arrays({REWARD: after.column(REWARD)}, count, name)[REWARD]),
        "infos": _buffer([_plain(info or {}, changes) for info in infos], finalized=False),
        "extra_model_outputs": outputs or None,
        "is_terminated": bool(ending & TERMINATED),
        "is_truncated": bool(ending & TRUNCATED) or not ending,
        "t_started": start,
        "t": start + count,
        "_observation_space": None,
        "_action_space": None,
        "_start_time": None,
        "_last_step_time": None,
        "custom_data": {ENV_ACTIONS: _buffer(acted)} if chosen else {},
    }


def _buffer(data: Any, finalized: bool = True) -> dict[str, Any]:
    return {"data": data, "lookback": 0, "finalized": finalized, "space": None}


def _arrays(columns: Columns, count: int, episode: str) -> dict[Path, Array]:
    used = {path: column for path, column in columns.items() if column.mask().any()}
    return {path: _array(path, column, count, episode) for path, column in used.items()}


def _array(path: Path, column: Column, count: int, episode: str) -> Array:
    # An agent that ends unseen stays where it was.
    column = column.take(np.maximum.accumulate(np.where(column.mask(), np.arange(len(column)), 0)))
    if isinstance(column, Dense):
        return column.values[:count]
    rows = column.tolist()[:count]
    if len({getattr(row, "shape", None) for row in rows}) == 1 and column.codec != "object":
        return np.array(rows)
    raise UnsupportedError(
        f"In episode {episode}, {path_name(path)} is not an array of one shape, so RLlib could not "
        "train on it. Nothing was written. ins.save keeps such episodes."
    )


def _nested(arrays: Mapping[Path, Array], root: Path) -> Any:
    """One value with these arrays as its leaves. RLlib's reader takes no keys but strings."""
    columns: Columns = {
        tuple(key if isinstance(key, tuple) else str(key) for key in path): Dense(array[None])
        for path, array in arrays.items()
    }
    return to_values(columns, root, 1)[0]


def _plain(value: Any, changes: Counter[str], depth: int = 0) -> Any:
    """What `msgpack_numpy` packs without pickle."""
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc":
        value = value.tolist()
    if value is None or isinstance(value, (float, bytes, np.ndarray, np.number, np.bool_)):
        return value
    if isinstance(value, int) and abs(value) < 2**63:
        return value
    if isinstance(value, Mapping) and depth < 2 * MAX_DEPTH:
        return {str(key): _plain(item, changes, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)) and depth < 2 * MAX_DEPTH:
        return [_plain(item, changes, depth + 1) for item in value]
    if not isinstance(value, str):
        changes["{} values in infos are not plain data, and were written as text."] += 1
        value = repr(value)
    return value.encode(errors="backslashreplace").decode()
