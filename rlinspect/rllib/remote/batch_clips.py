"""Makes clips of a train batch's images where they are, so that a frame leaves a GPU only once."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ...model.columns import Array, Clips, clips, row_slices
from ...model.images import (
    CLIP_BYTES,
    MAX_FRAMES,
    UNSTACKED,
    breaks_stack,
    encode_clip,
    stacking_axis,
)
from ...model.values import to_numpy

# Each slice takes a few calls to a GPU, and as many bytes there as it has pixels.
_COMPARED_BYTES = 4_000_000


def clips_of(images: Any, max_bytes: float = math.inf) -> Clips | None:
    """For an array or a tensor with an image in each row. None if they take more than `max_bytes`."""
    encoded, counts = [], []
    for count, frames, axis in _cut(images):
        encoded.append(encode_clip(to_numpy(frames), images.shape[1:], axis))
        counts.append(count)
        if (max_bytes := max_bytes - len(encoded[-1])) < 0:
            return None
    numbers = np.repeat(np.arange(len(counts)), counts)
    return clips(encoded, numbers, np.arange(len(numbers)) - numbers.searchsorted(numbers))


def _cut(images: Any) -> Iterator[tuple[int, Any, int]]:
    """For each clip: how many rows it has, its frames, and the axis along which they are stacked."""
    if not len(images):
        return
    library, axis = _library(images), stacking_axis(images.shape[1:])
    depth, image_bytes = images.shape[axis + 1] if axis != UNSTACKED else 1, images[0].nbytes
    most_whole = min(max(CLIP_BYTES // image_bytes, 1), MAX_FRAMES)
    most_stacks = min(CLIP_BYTES * depth // image_bytes, MAX_FRAMES) - depth + 1
    stacks = axis != UNSTACKED and most_stacks > 1 and images.itemsize <= 8
    followed, start = _followed(images, axis) if stacks else np.zeros(len(images), bool), 0
    while start < len(images):
        if followed[start]:
            count = int(np.append(followed[start : start + most_stacks - 1], False).argmin()) + 1
            frames = library.moveaxis(images[start : start + count], axis + 1, 1)
            yield count, library.concatenate([frames[0], frames[1:, -1]]), axis
        else:
            count = int(np.append(followed[start : start + most_whole], True).argmax())
            yield count, images[start : start + count], UNSTACKED
        start += count


def _followed(images: Any, axis: int) -> Array:
    """Whether the next row carries each row's stack on."""
    library, broken = _library(images), []
    bits = getattr(library, f"int{8 * images.itemsize}")
    for rows in row_slices(images, _COMPARED_BYTES):
        piece = images[rows.start : rows.stop + 1]
        flat = piece.reshape(len(piece), -1).view(bits)
        broken.append(breaks_stack(flat[:-1], flat[1:], images.shape[1:], axis))
    return np.append(~to_numpy(library.concatenate(broken)), False)


def _library(images: Any) -> Any:
    return torch if torch.is_tensor(images) else np
