"""A clip that is still taking an env's images, one at each step."""

from __future__ import annotations

import numpy as np

from ..model.columns import Array
from ..model.images import (
    CLIP_BYTES,
    MAX_FRAMES,
    UNSTACKED,
    breaks_stack,
    encode_clip,
    stacking_axis,
)

# The most that a log's frames may take while they wait to be compressed.
_WAITING_BYTES = 4_000_000


def room_for_each(open_clips: int) -> int:
    return min(_WAITING_BYTES // open_clips, CLIP_BYTES)


class OpenClip:
    """It keeps the images that it is given. The same memory serves each clip that it begins."""

    def __init__(self, room: int) -> None:
        self._memory = np.empty(room, np.uint8)
        # The first `_count` of these are the clip's, once it has a second image.
        self._frames: Array = self._memory
        self._count, self._axis = 0, UNSTACKED

    def begin(self, number: int, image: Array) -> None:
        self.number, self.last, self.images = number, image, 1

    def extend(self, image: Array) -> bool:
        """False if the image needs a new clip."""
        last = self.last
        if image.shape != last.shape or image.dtype != last.dtype:
            return False
        if self.images == 1:
            # The second image tells whether they are stacks.
            axis = stacking_axis(image.shape)
            if not self._lay_out(axis if _follows(last, image, axis) else UNSTACKED):
                return False
        elif self._count == len(self._frames) or (
            self._axis != UNSTACKED and not _follows(last, image, self._axis)
        ):
            return False
        self._frames[self._count] = _frames_of(image, self._axis)[-1]
        self.last, self.images, self._count = image, self.images + 1, self._count + 1
        return True

    def encode(self) -> bytes:
        if self.images == 1:
            return encode_clip(self.last[None], self.last.shape, UNSTACKED)
        return encode_clip(self._frames[: self._count], self.last.shape, self._axis)

    def _lay_out(self, axis: int) -> bool:
        """Put in the first image's frames. False if no other would fit."""
        first = _frames_of(self.last, axis)
        capacity = min(len(self._memory) // first[0].nbytes, MAX_FRAMES)
        if capacity <= len(first):
            return False
        self._frames = np.ndarray((capacity, *first.shape[1:]), first.dtype, self._memory)
        self._frames[: len(first)] = first
        self._axis, self._count = axis, len(first)
        return True


def _frames_of(image: Array, axis: int) -> Array:
    return image[None] if axis == UNSTACKED else image.transpose(2, 0, 1) if axis else image


def _follows(last: Array, image: Array, axis: int) -> bool:
    if axis == UNSTACKED or image.itemsize > 8:
        return False
    bits = f"u{image.itemsize}"
    return not breaks_stack(last.ravel().view(bits), image.ravel().view(bits), image.shape, axis)
