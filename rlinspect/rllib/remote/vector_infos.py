"""Each env's own info, which Gymnasium's vector envs change by merging.

Merging casts a key's values to the type of the first, and loses keys that start with an underscore.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...store.packet import INFO
from ...store.values import Copier, Row
from .patches import Patches
from .report import Report
from .sub_envs import has_sub_envs, has_vector_wrappers

_NUMBERS = (int, float, np.number, np.bool_, np.ndarray)


class VectorInfos:
    """For a single-agent runner's env. Call `take` after each reset and step."""

    def __init__(self, env: Any, patches: Patches, copier: Copier, report: Report) -> None:
        self._copier, self._report = copier, report
        self._none: list[Row | None] = [None] * env.num_envs
        self._own, self._merging = self._none.copy(), False
        self._complete = has_sub_envs(env.unwrapped) and not has_vector_wrappers(env)
        if has_sub_envs(env.unwrapped):
            patches.wrap(env.unwrapped, "_add_info", self._around_add_info)

    def take(self, returned: Sequence[Any]) -> list[Row | None]:
        """A row for each env, given the infos that the runner got."""
        own, self._own = self._own, self._none.copy()
        if self._complete:
            return own
        return [_restored(self._copy(info, {}), row or {}) for info, row in zip(returned, own)]

    def _around_add_info(self, add: Callable[..., Any], merged: Any, info: Any, index: int) -> Any:
        if not info:
            return merged
        if self._merging:
            # Gymnasium calls this again for each nested dict.
            return add(merged, info, index)
        # An env that resets in the step that ends its episode has two infos.
        self._own[index] = self._copy(info, self._own[index] or {})
        try:
            self._merging = True
            return add(merged, info, index)
        finally:
            self._merging = False

    def _copy(self, info: Any, row: Row) -> Row:
        try:
            return self._copier.copy(info, INFO, row) if info else row
        except Exception as error:  # noqa: BLE001 - infos hold the user's objects
            self._report.error("info", "An info could not be copied, so it is missing.", error)
            return {}


def _restored(returned: Row, own: Row) -> Row | None:
    """What vector wrappers have added, changed or removed stays so. What merging did is undone."""
    for path, value in own.items():
        lost = any(str(key).startswith("_") for key in path)
        if lost or (path in returned and _is_cast(value, returned[path])):
            returned[path] = value
    return returned or None


def _is_cast(own: Any, returned: Any) -> bool:
    if not (isinstance(own, _NUMBERS) and isinstance(returned, _NUMBERS)):
        return False
    with np.errstate(all="ignore"):
        return np.array_equal(np.asarray(own).astype(np.asarray(returned).dtype), returned)
