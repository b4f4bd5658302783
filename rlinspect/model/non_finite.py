"""Finds the rows of a column that hold NaN or infinity."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .columns import Array, Blobs, Clips, Column, Dense, each_clip, row_slices
from .images import as_clip, clip_dtype, decode_frames, image_dtype


def non_finite_images(clip: bytes) -> Array:
    """For each of its images, whether a pixel is NaN or infinite. Each frame is looked at once."""
    frames, depth = decode_frames(clip)
    bad = ~np.isfinite(frames).reshape(len(frames), -1).all(axis=1)
    return np.convolve(bad, np.ones(depth, bool), "valid")


def non_finite_rows(
    column: Column,
    *,
    allow_infinity: bool = False,
    of_clip: Callable[[bytes], Array] = non_finite_images,
) -> Array:
    """For columns that share clips, give an `of_clip` that remembers its answers."""
    bad = np.zeros(len(column), bool)
    if isinstance(column, Dense) and column.values.dtype.kind in "fc":
        for rows in row_slices(column.values):
            values = column.values[rows]
            flags = np.isnan(values) if allow_infinity else ~np.isfinite(values)
            if flags.any():
                bad[rows] = flags.any(axis=tuple(range(1, flags.ndim)))
        if column.present is not None:
            bad &= column.present
    elif isinstance(column, Clips):
        for clip, own in each_clip(column):
            if clip_dtype(clip).kind == "f":
                bad[own] = of_clip(clip)[column.places[own]]
    elif isinstance(column, Blobs) and column.codec == "image":
        for row, stored in enumerate(column.blobs):
            if (blob := stored.as_py()) and image_dtype(blob).kind == "f":
                bad[row] = of_clip(as_clip(blob))[0]
    return bad
