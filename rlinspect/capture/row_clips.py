"""Gathers the observed images of episodes that are logged row by row into clips."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..model.columns import Array, Path, same_values
from ..model.copier import Copier, KeepImage
from ..model.packet import MODEL_OBS, under
from ..model.rows import InClip, Row
from .open_clip import OpenClip, room_for_each


class _Clip:
    """Calling it completes it, and gives its bytes."""

    def __init__(self, copier: Copier, room: int, first: Array) -> None:
        self._copier, self._encoded = copier, b""
        self._open: OpenClip | None = OpenClip(room)
        self._open.begin(0, first)

    def __call__(self) -> bytes:
        if self._open is not None:
            self._encoded, self._open = self._open.encode(), None
            self._copier.nbytes += len(self._encoded)
        return self._encoded

    def extend(self, image: Array) -> int | None:
        """The image's place, or None if it needs a new clip."""
        return self._open.images - 1 if self._open and self._open.extend(image) else None


class _Latest(NamedTuple):
    image: Array
    clip: _Clip
    place: int


class RowClips:
    """Each agent of each env has a clip open for each image in its observation."""

    def __init__(self, copier: Copier) -> None:
        self._copier = copier
        self._by_env: dict[int, dict[tuple[Hashable, Path], _Latest]] = defaultdict(dict)

    def keeper(self, env_index: int, agent: Hashable) -> KeepImage:
        return partial(self._keep, env_index, agent)

    def end(self, env_index: int) -> None:
        """Complete an env's clips. None may span two episodes, since either can be evicted."""
        for latest in self._by_env.pop(env_index, {}).values():
            latest.clip()

    def carry_over(self, env_index: int, agent: Hashable, row: Row) -> None:
        """Move the images of a row that goes on past a cut out of the clips that were sent."""
        for path, leaf in row.items():
            if type(leaf) is InClip:
                row[path] = self._keep(env_index, agent, path, leaf.image())

    def _keep(self, env_index: int, agent: Hashable, path: Path, image: Array) -> InClip:
        own = self._by_env[env_index]
        # A module mostly sees what the env has just shown.
        shown = own.get((agent, path[1:])) if under(path, MODEL_OBS) else None
        if shown and shown.image.dtype == image.dtype and same_values(shown.image, image):
            return InClip(shown.clip, shown.place)
        image, before = np.array(image), own.get((agent, path))
        if before and (place := before.clip.extend(image)):
            clip = before.clip
        else:
            if before:
                before.clip()
            else:
                # Agents that come and go would otherwise pile up images that nothing counts.
                self._copier.nbytes += image.nbytes
            room = room_for_each(len(self._by_env) * (len(own) + (before is None)))
            clip, place = _Clip(self._copier, room, image), 0
        own[agent, path] = _Latest(image, clip, place)
        return InClip(clip, place)
