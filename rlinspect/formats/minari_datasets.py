"""Minari's datasets, written and read by Minari itself."""

from __future__ import annotations

import json
import shutil
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from ..capture.spaces import UNBOUNDED
from ..errors import ArgumentError, RLInspectError, RLInspectWarning
from ..extras import imported
from ..model.columns import Array
from ..model.packet import ACTION, OBS
from ..model.trajectory import Trajectory
from ..model.values import leaves, nest, path_name
from ..store.snapshot import Snapshot
from .alike import alike_trajectories
from .errors import FileError, located
from .transitions import Transitions

# The one file that stands for a dataset among a folder's files.
METADATA = "metadata.json"


def is_minari_dataset(value: object) -> bool:
    return any(kind.__name__ == "MinariDataset" for kind in type(value).__mro__)


def is_metadata(file: Path) -> bool:
    """Whether it is that of a Minari dataset, by what lies beside it."""
    beside = (file.with_name(name) for name in ("main_data.hdf5", "0") if file.name == METADATA)
    return file.parent.name == "data" and any(path.exists() for path in beside)


def read_minari_folder(metadata: Path, into: Transitions) -> Iterator[float]:
    minari = _minari()
    try:
        if not {"observation_space", "action_space"} <= json.loads(metadata.read_bytes()).keys():
            raise FileError(
                f"{metadata} has no spaces, so Minari would run the code of its env to get them. If "
                "you trust it, give rlinspect.read the result of minari.load_dataset."
            )
        read_minari(minari.MinariDataset(metadata.parent), into)
    except RLInspectError:
        raise
    except Exception as error:
        raise FileError(f"Minari cannot read {metadata.parent.parent}: {error!r}") from error
    yield 0


def read_minari(dataset: Any, into: Transitions) -> None:
    for episode in dataset.iterate_episodes():
        count, infos = len(episode.rewards), episode.infos or {}
        steps = {
            "obs": _rows(episode.observations, slice(count)),
            "new_obs": _rows(episode.observations, slice(1, None)),
            "actions": episode.actions,
            "rewards": episode.rewards,
            "terminateds": episode.terminations,
            "truncateds": episode.truncations,
            "infos": _rows(infos, slice(-count, None)) or None,
            "infos_before": _rows(infos, slice(count), count + 1) or None,
            "t": np.arange(count),
            "eps_id": [f"{dataset.id}/{episode.id}"] * count,
        }
        with located(f"{dataset.id}, episode {episode.id}"):
            into.add(steps)


def _rows(batch: Any, rows: slice, length: int | None = None) -> Any:
    """Minari has a list where a space holds text. With `length`, a dict keeps only what is that long."""
    if isinstance(batch, dict):
        parts = {key: _rows(part, rows, length) for key, part in batch.items()}
        return {key: part for key, part in parts.items() if part is not None}
    if isinstance(batch, tuple):
        return tuple(_rows(part, rows) for part in batch)
    return batch[rows] if length in (None, len(batch)) else None


def write_minari(snapshot: Snapshot, facts: Mapping[str, Any], dataset_id: str) -> Any:
    minari = _minari()
    folder = _free_folder(minari, dataset_id)
    trajectories = [
        trajectory for _, _, trajectory in alike_trajectories(snapshot, "Minari", text=True)
    ]
    if not trajectories:
        raise ArgumentError(
            "These episodes have no steps to write. Train first, or widen the filter."
        )
    known = facts.get("trials", {}).get(snapshot.episodes["trial"][0].decode(), facts)
    agent = trajectories[0].agent
    bounds = known.get("spaces", {}).get("" if agent is None else str(agent), {})
    left_out: set[str] = set()
    buffers = [_buffer(minari, *numbered, left_out) for numbered in enumerate(trajectories)]
    try:
        with warnings.catch_warnings():
            # Of the author, the algorithm and the like, which it would like to have.
            warnings.filterwarnings("ignore", module="minari")
            dataset = minari.create_dataset_from_buffers(
                dataset_id,
                buffers,
                observation_space=_space([t.observations for t in trajectories], OBS, bounds),
                action_space=_space([t.actions for t in trajectories], ACTION, bounds),
                jpeg_encoding=False,
            )
    except BaseException:
        # Half a dataset would keep its id taken.
        shutil.rmtree(folder, ignore_errors=True)
        raise
    if unfinished := sum(not (t.terminated or t.truncated) for t in trajectories):
        message = f"{unfinished:,} unfinished episodes were written as truncated."
        warnings.warn(message, RLInspectWarning, stacklevel=3)
    if left_out:
        names = ", ".join(sorted(left_out)[:10])
        message = f"These infos are not numbers of one shape, and were left out: {names}."
        warnings.warn(message, RLInspectWarning, stacklevel=3)
    return dataset


def _minari() -> Any:
    imported("h5py", "minari", "A Minari dataset")
    return imported("minari", "minari", "A Minari dataset")


def _free_folder(minari: Any, dataset_id: str) -> Path:
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (ValueError, TypeError):
        raise ArgumentError(
            f"{dataset_id!r} is not the id of a Minari dataset. Give one such as 'cartpole/best-v0'."
        ) from None
    if (folder := Path(minari.storage.get_dataset_path(dataset_id))).exists():
        raise ArgumentError(
            f"Minari has a dataset {dataset_id!r} already. Give another id, or run "
            f"minari.delete_dataset({dataset_id!r})."
        )
    return folder


def _buffer(minari: Any, number: int, trajectory: Trajectory, left_out: set[str]) -> Any:
    last = np.arange(len(trajectory)) == len(trajectory) - 1
    return minari.data_collector.EpisodeBuffer(
        id=number,
        observations=trajectory.observations,
        actions=trajectory.actions,
        rewards=trajectory.rewards,
        terminations=last & trajectory.terminated,
        truncations=last & (trajectory.truncated or not trajectory.terminated),
        infos=_info_columns(trajectory.infos, "info", left_out),
    )


def _info_columns(infos: list[Any], name: str, left_out: set[str]) -> dict[str, Any]:
    """Minari needs a value at every step, so NaN stands where a key is absent."""
    columns: dict[str, Any] = {}
    for key in dict.fromkeys(key for info in infos if info for key in info):
        values = [(info or {}).get(key) for info in infos]
        given = [value for value in values if value is not None]
        kinds = {(np.shape(v), True) if _is_number(v) else ((), False) for v in given}
        if given and all(isinstance(value, dict) for value in given):
            columns[str(key)] = _info_columns(values, f"{name}.{key}", left_out)
        elif len(kinds) == 1 and (kind := kinds.pop())[1]:
            columns[str(key)] = np.array(
                [np.full(kind[0], np.nan) if v is None else v for v in values]
            )
        else:
            left_out.add(f"{name}.{key}")
    return columns


def _is_number(value: Any) -> bool:
    return (
        isinstance(value, (int, float, np.generic, np.ndarray))
        and np.asarray(value).dtype.kind in "biuf"
    )


def _space(batches: list[Any], root: Any, bounds: Mapping[str, Any]) -> spaces.Space[Any]:
    """The env's own where the recording has its bounds, and otherwise one that holds the values."""
    arrays: dict[Any, list[Array]] = defaultdict(list)
    for path, array in (leaf for batch in batches for leaf in leaves(batch, root)):
        arrays[path].append(array)
    found = {
        path[len(root) :]: _leaf_space(own, bounds.get(path_name(path)), root)
        for path, own in arrays.items()
    }
    return _joined(nest(found))


def _leaf_space(arrays: list[Array], known: Any, root: Any) -> spaces.Space[Any]:
    shape, dtype = arrays[0].shape[1:], arrays[0].dtype
    if dtype.hasobject:
        texts = set(np.concatenate(arrays))
        letters = "".join(sorted(set("".join(texts))))
        return spaces.Text(max(map(len, texts)), min_length=0, charset=letters)
    if known is None and dtype.kind == "f":
        known = {"low": -np.inf, "high": np.inf, "box": True}
    elif known is None:
        low, high = min(a.min() for a in arrays), max(a.max() for a in arrays)
        known = {"low": min(int(low), 0), "high": int(high), "box": bool(shape) and root == OBS}
    ends = (np.broadcast_to(np.array(known[end], float), shape) for end in ("low", "high"))
    low, high = (np.where(abs(end) < UNBOUNDED, end, np.copysign(np.inf, end)) for end in ends)
    if known["box"]:
        return spaces.Box(low.astype(dtype), high.astype(dtype), shape, dtype.type)
    if shape:
        return spaces.MultiDiscrete((high - low + 1).astype(int), start=low.astype(int))
    return spaces.Discrete(int(high - low + 1), start=int(low))


def _joined(nested: Any) -> spaces.Space[Any]:
    if isinstance(nested, dict):
        return spaces.Dict({key: _joined(part) for key, part in nested.items()})
    return spaces.Tuple(map(_joined, nested)) if isinstance(nested, tuple) else nested
