"""Recorded episodes as RLlib's episode Parquet."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgpack
import msgpack_numpy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ArgumentError, RLInspectWarning
from ..model.copier import MAX_DEPTH
from ..model.trajectory import Trajectory
from ..model.values import encodable
from ..store.snapshot import Snapshot
from ..store.trajectories import model_outputs
from .alike import alike_trajectories
from .atomic import replacing
from .episode_states import state_of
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
    for name, steps, trajectory in alike_trajectories(snapshot, "RLlib"):
        trajectory.model_outputs = model_outputs(steps, len(trajectory))
        yield state_of(name, _writable(trajectory, changes))


def _writable(trajectory: Trajectory, changes: Counter[str]) -> Trajectory:
    finished = trajectory.terminated or trajectory.truncated
    if not finished:
        changes["{} unfinished episodes were written as truncated: RLlib refuses others."] += 1
    outputs = {
        name: values
        for name, values in trajectory.model_outputs.items()
        if name == "action" or (isinstance(values, np.ndarray) and values.dtype != object)
    }
    return replace(
        trajectory,
        observations=_plain(trajectory.observations, changes),
        actions=_plain(trajectory.actions, changes),
        infos=[_plain(info, changes) for info in trajectory.infos],
        truncated=trajectory.truncated or not finished,
        model_outputs=_plain(outputs, changes),
    )


def _plain(value: Any, changes: Counter[str], depth: int = 0) -> Any:
    """What `msgpack_numpy` packs without pickle. RLlib's reader takes no keys but strings."""
    if isinstance(value, np.ndarray) and value.dtype.kind not in "biufc":
        value = value.tolist()
    if value is None or isinstance(value, (float, bytes, np.ndarray, np.number, np.bool_)):
        return value
    if isinstance(value, int) and abs(value) < 2**63:
        return value
    if isinstance(value, Mapping) and depth < 2 * MAX_DEPTH:
        return {
            encodable(str(key)): _plain(item, changes, depth + 1) for key, item in value.items()
        }
    if isinstance(value, (list, tuple)) and depth < 2 * MAX_DEPTH:
        return [_plain(item, changes, depth + 1) for item in value]
    if not isinstance(value, str):
        changes["{} values in infos are not plain data, and were written as text."] += 1
        value = repr(value)
    return encodable(value)
