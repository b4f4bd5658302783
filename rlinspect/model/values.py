"""Users' nested values: their leaves, and the paths and names that those have."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .columns import Array, Path, common_dtype

SCALARS = frozenset({bool, int, float, np.bool_, np.float32, np.float64, np.int32, np.int64})
NUMBERS_AND_ARRAYS = SCALARS | {np.ndarray}
# What `dtype.isbuiltin` is for a type that another library has added to numpy.
_ADDED_TYPE = 2


def encodable(text: str) -> str:
    """With escapes for lone surrogates, which a file's name can have and Arrow's text cannot."""
    return text.encode(errors="backslashreplace").decode()


def path_name(path: Path) -> str:
    """The table's name for a path, such as `obs.goal` or `obs[1]`."""
    steps = (f"[{key[0]}]" if isinstance(key, tuple) else f".{key}" for key in path[1:])
    return encodable(str(path[0]) + "".join(steps))


def bracketed_name(path: Path) -> str:
    """The name for a path whose `path_name` is taken, as with {"a.b": 1, "a": {"b": 2}}."""
    return str(path[0]) + "".join(f"[{key!r}]" for key in path[1:])


def plain_key(key: Any) -> Hashable:
    if type(key) is str:
        return key
    return int(key) if isinstance(key, (int, np.integer)) else str(key)


def leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """The arrays inside a value of a Gymnasium space, or inside a batch of such values."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, (*path, plain_key(key)))
    elif isinstance(value, tuple):
        for i, item in enumerate(value):
            yield from leaves(item, (*path, (i,)))
    else:
        yield path, value


def nest(row: Mapping[Path, Any]) -> Any:
    """The value whose leaves these are."""
    if () in row:
        return row[()]
    branches: dict[Any, dict[Path, Any]] = defaultdict(dict)
    for path, value in row.items():
        branches[path[0]][path[1:]] = value
    if all(isinstance(key, tuple) for key in branches):
        return tuple(nest(branches[key]) for key in sorted(branches))
    return {key: nest(branch) for key, branch in branches.items()}


def is_tensor(value: Any) -> bool:
    """Whether it is an array of another library, such as torch or JAX. None of them is imported."""
    return hasattr(type(value), "__dlpack__") and not isinstance(value, (np.ndarray, np.generic))


def to_numpy(tensor: Any) -> Array:
    """An array or a tensor, on any device, as an array. It may share the tensor's memory."""
    if not hasattr(tensor, "detach"):
        array = np.asarray(tensor)
        # JAX adds bfloat16 and float8 to numpy, as types that no file could name.
        return array.astype(np.float32) if array.dtype.isbuiltin == _ADDED_TYPE else array
    try:
        return tensor.numpy(force=True)
    except TypeError:
        # numpy has no bfloat16 or float8, and no sparse arrays.
        tensor = tensor.to_dense()
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        return (tensor.float() if narrow else tensor).numpy(force=True)


def as_array(value: Any) -> Array | None:
    """What numpy takes for an array of numbers, as one. None if that would change any of them."""
    if np.ma.isMaskedArray(value):
        return None
    try:
        array = to_numpy(value)
        if array.dtype == object:
            array = np.array(value := array.tolist())
    except Exception:  # noqa: BLE001 - the user's object; rows of different lengths, or a JAX key
        return None
    if array.dtype == np.float64 and isinstance(value, Sequence):
        huge = np.abs(array) >= 2**53
        if huge.any() and np.array(value, object)[huge].tolist() != array[huge].tolist():
            return None
    # numpy takes any empty list for one of floats.
    return array if array.dtype.kind in "biufc" and (array.size or is_tensor(value)) else None


def exact_array(scalars: Sequence[Any]) -> Array | None:
    """The scalars as one array, unless that would change any of them."""
    kinds = set(map(type, scalars))
    groups = [scalars] if len(kinds) == 1 else [[s for s in scalars if type(s) is k] for k in kinds]
    arrays = [np.array(group) for group in groups]
    # Python's integers have no upper limit, and numpy turns a mix of huge ones into floats.
    if any(type(g[0]) is int and a.dtype.kind not in "iu" for g, a in zip(groups, arrays)):
        return None
    dtype = common_dtype(arrays)
    if dtype is None:
        return None
    return arrays[0] if len(arrays) == 1 else np.array(scalars, dtype)
