"""Each env's own info, which Gymnasium's vector envs change by merging.

Merging casts a key's values to the type of the first, and loses keys that start with an underscore.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ..model.copier import LEAF_BYTES, Copier
from ..model.packet import INFO, RESET, under
from ..model.report import Report
from ..model.rows import Row
from ..model.values import SCALARS, as_array, is_tensor, to_numpy
from .flat_infos import FlatInfos, Layout, with_flat
from .patches import Patches
from .resets import FROM_SUBPROCESS, BeforeReset, guarding_resets, hear_resets, reset_row
from .sub_envs import has_sub_envs, is_bare
from .vector_extras import Extras

_NUMBERS = (int, float, np.number, np.bool_, np.ndarray)
_all_scalars = SCALARS.issuperset
# Merging has its own uses for keys that start so.
_GYMNASIUMS_KEYS = "_", "final_obs"


class VectorInfos:
    """Call `take` after each reset and step of the vector env. A reset's row says how it was made."""

    def __init__(
        self, env: Any, patches: Patches, copier: Copier, report: Report, *, flat: bool = True
    ) -> None:
        """Turn `flat` off if steps go through `take`, which would only unpack their infos again."""
        self._copier, self._report = copier, report
        self._num_envs, self._merging = env.num_envs, False
        self._own: Extras = {}
        self._complete = is_bare(env)
        # A subclass may merge in its own way, or change the merged infos.
        self._may_be_flat = flat and type(env) in (SyncVectorEnv, AsyncVectorEnv)
        # An info is taken flat if it has just these keys and types, for merging leaves it exact.
        self._types: dict[str, type] = {}
        self._layout = Layout(self._num_envs, (), ())
        # This call's merged infos once one is flat, and a flag for each env whose info is.
        self._merged: Any = None
        self._flags = bytearray(self._num_envs)
        # The types of the latest info that was not flat.
        self._other_types: dict[str, type] = {}
        # To be called before each reset and step.
        self.follow_envs: Callable[[], None] = lambda: None
        if has_sub_envs(env.unwrapped):
            # It runs for every env at every step, and is private to Gymnasium.
            patches.wrap(env.unwrapped, "_add_info", self._around_add_info, watch_class=False)
            self.follow_envs = hear_resets(env.unwrapped, patches, self._note_reset, report)

    def take(self, returned: Any) -> Extras:
        """`returned` are the infos that the env's caller got."""
        return with_flat(*self.take_apart(returned))

    def take_apart(self, returned: Any) -> tuple[Extras, FlatInfos | None]:
        """The same, with the infos that most envs give left out of the rows."""
        own, self._own = self._own, {}
        if self._merged:
            flat = self._layout.pack(self._flags, map(self._merged.get, self._types))
            self._merged, self._flags = None, bytearray(self._num_envs)
            self._copier.nbytes += LEAF_BYTES + len(flat[1])
            return own, flat
        if not self._complete:
            own = {
                index: row
                for index, info in enumerate(by_env(returned, self._num_envs))
                if (row := _restored(self._copy(info, {}), own.get(index, {})))
            }
        elif self._other_types:
            self._expect(self._other_types)
        return own, None

    def forget(self) -> None:
        """A call that raised, or that went past the recorder, may have left some."""
        self._own = {}
        if self._merged:
            self._merged, self._flags = None, bytearray(self._num_envs)

    def _expect(self, types: dict[str, type]) -> None:
        self._other_types, paths = {}, self._copier.flat_paths(INFO, types)
        if paths and not any(key.startswith(_GYMNASIUMS_KEYS) for key in types):
            self._types = types
            self._layout = Layout(self._num_envs, tuple(paths), tuple(types.values()))

    def _note_reset(self, index: int, noted: BeforeReset) -> None:
        # The user's code may have reset this env since the last call, with a seed of its own.
        own = self._own.get(index)
        row = {path: value for path, value in own.items() if not under(path, RESET)} if own else {}
        self._own[index] = reset_row(self._copier, noted, row)

    def _around_add_info(
        self, add: Callable[..., Any], vector_infos: Any, env_info: Any, env_num: int
    ) -> Any:
        # The parameters have Gymnasium's names, since a subclass may call it by them.
        merged, info, index = vector_infos, env_info, env_num
        if not info:
            return merged
        if self._merging:
            # Gymnasium calls this again for each nested dict.
            return add(merged, info, index)
        # The env's step has emptied the processor's caches, but for what the interpreter itself
        # needs. So a plain loop costs less here than `map` and its kind do.
        types = self._types
        if type(info) is dict and len(info) == len(types):
            for key, value in info.items():
                if type(value) is not types.get(key):
                    break
            else:
                self._merged = add(merged, info, index)
                self._flags[index] = True
                return self._merged
        if self._may_be_flat and not self._merged:
            self._compare_types(info, index)
        if FROM_SUBPROCESS in info:
            with guarding_resets(self._report):
                self._note_reset(index, info.pop(FROM_SUBPROCESS))
        # An env that resets in the step that ends its episode has two infos.
        self._own[index] = self._copy(info, self._own.get(index, {}))
        try:
            self._merging = True
            return add(merged, info, index)
        finally:
            self._merging = False

    def _compare_types(self, info: Any, index: int) -> None:
        """For an info that comes before any flat one, and so decides its keys' merged types."""
        for key, kind in self._types.items():
            if key in info and type(info[key]) is not kind:
                self._types = {}
        # A reset's info is often unlike those of the steps.
        if index not in self._own and _all_scalars(map(type, info.values())):
            self._other_types = dict(zip(info, map(type, info.values())))

    def _copy(self, info: Any, row: Row) -> Row:
        try:
            return self._copier.copy(info, INFO, row) if info else row
        except Exception as error:  # noqa: BLE001 - infos hold the user's objects
            self._report.error("info", "An info could not be copied, so it is missing.", error)
            return {}


def by_env(infos: Any, num_envs: int) -> Sequence[Any]:
    """Each env's part of a vector env's infos. What is not given by env goes to all of them."""
    if not isinstance(infos, Mapping):
        return infos
    split: list[dict[Any, Any]] = [{} for _ in range(num_envs)]
    masks = {f"_{key}" for key in infos}
    for key, values in infos.items():
        if key in masks:
            continue
        own = by_env(values, num_envs) if isinstance(values, Mapping) else values
        # Row by row, each would be a wait for a GPU.
        if is_tensor(own) and (numbers := as_array(own)) is not None:
            own = numbers
        has_rows = isinstance(own, (list, tuple)) or getattr(own, "shape", None)
        has_rows = has_rows and len(own) == num_envs
        present = infos.get(f"_{key}")
        rows = range(num_envs) if present is None else np.flatnonzero(to_numpy(present)).tolist()
        for index in rows:
            split[index][key] = own[index] if has_rows else own
    return split


def _restored(returned: Row, own: Row) -> Row:
    """What vector wrappers have added, changed or removed stays so. What merging did is undone."""
    for path, value in own.items():
        lost = under(path, RESET) or any(str(key).startswith("_") for key in path)
        if lost or (path in returned and _is_cast(value, returned[path])):
            returned[path] = value
    return returned


def _is_cast(own: Any, returned: Any) -> bool:
    if not (isinstance(own, _NUMBERS) and isinstance(returned, _NUMBERS)):
        return False
    with np.errstate(all="ignore"):
        return np.array_equal(np.asarray(own).astype(np.asarray(returned).dtype), returned)
