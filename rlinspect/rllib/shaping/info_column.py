"""A train batch column that is read from infos."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import ArgumentError
from ...model.columns import Array
from ...tracebacks import Failure
from ..remote.rewards import as_numbers
from ..shipping import user_error

_MAX_KEYS_LISTED = 30


@dataclass
class InfoColumn:
    name: str
    function: Callable[[Any], Any] | None
    default: Array
    # Known once an info has had a value.
    shape: tuple[int, ...] | None = None
    keys_seen: dict[str, None] = field(default_factory=dict)
    missed: bool = False

    def read(self, info: Any) -> Array | None:
        try:
            value = _look_up(info, self.name) if self.function is None else self.function(info)
        except KeyError:
            value = None
        except Exception as error:
            raise user_error(
                Failure.of(error), f"The function of the batch column {self.name!r}"
            ) from error
        if value is None:
            self.missed = True
            if self.shape is None and len(self.keys_seen) < _MAX_KEYS_LISTED:
                self.keys_seen.update(dict.fromkeys(map(str, info)))
            return None
        numeric = as_numbers(value)
        if numeric is None or numeric.shape != (
            numeric.shape if self.shape is None else self.shape
        ):
            wanted = "numbers" if numeric is None else f"the shape {self.shape} at every step"
            raise ArgumentError(
                f"The batch column {self.name!r} needs {wanted}, but an info gave {value!r:.80}. "
                "The update was not made. Convert it with add_batch_column(name, fn), or remove "
                "the column."
            )
        self.shape = numeric.shape
        return numeric

    def filled(self, values: list[Array | None]) -> Array:
        shape = self.default.shape if self.shape is None else self.shape
        default = np.broadcast_to(self.default, shape)
        return np.array([default if value is None else value for value in values], np.float32)


def _look_up(info: Any, name: str) -> Any:
    if name in info:
        return info[name]
    for key in name.split("."):
        info = info.get(key) if isinstance(info, Mapping) else None
    return info


def name_taken(name: str) -> ArgumentError:
    return ArgumentError(
        f"Train batches already have a column {name!r}. Choose another name, and read the info "
        f"with a function: add_batch_column('my_{name}', lambda info: info[{name!r}])."
    )
