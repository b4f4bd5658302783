"""Where a value that an env gives now differs from the recorded one."""

from __future__ import annotations

import pickle
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..checks.words import indexed
from ..model.columns import Array, Path
from ..model.copier import Copier
from ..model.pickling import pickled
from ..model.rows import restored
from ..model.values import leaves, nest, path_name, to_numpy


def unlike(recorded: Any, actual: Any, root: Path) -> str | None:
    if _is_identical(recorded, actual) or not _first(recorded, actual, root):
        return None
    # Recording changes the form of some values, such as dataclasses, enums and long tuples.
    row = Copier(lambda *_: None, array_likes=True).copy(actual, root, {})
    copied = nest({path[len(root) :]: restored(leaf) for path, leaf in row.items()})
    return _first(recorded, copied, root)


def _is_identical(recorded: Any, actual: Any) -> bool:
    """The usual case, which is told in less time than a small env takes for its step."""
    if type(recorded) is np.ndarray and type(actual) is np.ndarray:
        return recorded.dtype == actual.dtype and recorded.tobytes() == actual.tobytes()
    return type(recorded) is float and recorded == actual


def _first(recorded: Any, actual: Any, root: Path) -> str | None:
    found = dict(_arrays(actual, root))
    for path, was in _arrays(recorded, root):
        now = found.get(path, np.asarray(None))
        if was.shape != now.shape or (was.dtype.kind in "biuf") != (now.dtype.kind in "biuf"):
            return f"{path_name(path)} is {reprlib.repr(now)}, and was {reprlib.repr(was)}"
        if not (same := _same(was, now)).all():
            index = tuple(np.argwhere(~same)[0]) if was.shape else ()
            return f"{indexed(path_name(path), index)} is {now[index]}, and was {was[index]}"
    return None


def _arrays(value: Any, root: Path) -> Iterator[tuple[Path, Array]]:
    for path, leaf in leaves(value, root):
        try:
            yield path, to_numpy(leaf)
        except ValueError:
            # Its items have different shapes.
            yield from _arrays(tuple(leaf), path)
        except TypeError:
            # It refuses to be an array, as a JAX key does.
            yield path, np.fromiter([leaf], object).reshape(())


def _same(was: Array, now: Array) -> Array:
    if was.dtype == object:
        return np.vectorize(_are_equal, [bool])(was, now)
    if not (same := was == now).all() and was.dtype.kind in "biuf":
        # A vector env casts what it is shown to the type of the space.
        with np.errstate(all="ignore"):
            same |= (was == now.astype(was.dtype)) | (was == now.astype(np.float32))
        same |= np.isnan(was) & np.isnan(now)
    return same


def _are_equal(was: Any, now: Any) -> bool:
    """Most classes have no `==` of their own, and some have one that gives no single answer."""
    with suppress(Exception):
        if was == now:
            return True
    with suppress(Exception):
        return _repickled(was) == _repickled(now)
    return False


def _repickled(value: Any) -> bytes:
    # Equal parts are written once if they are one object, and a first round makes that alike.
    return pickled(pickle.loads(pickled(value)))
