"""Any array of pixels as one that a screen can show."""

from __future__ import annotations

import numpy as np

from ..model.columns import Array

_MAX_TILES = 16


def has_channels_first(pixels: Array) -> bool:
    return pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]


def displayable(pixels: Array, notes: list[str]) -> Array:
    """Grey or RGB bytes. `notes` gains what was changed."""
    if has_channels_first(pixels):
        pixels = np.moveaxis(pixels, 0, 2)
    tiled = pixels.ndim == 3 and pixels.shape[2] != 3
    pixels = pixels[..., :_MAX_TILES] if tiled else pixels
    # Small codes, as in a grid world, would all look black.
    if pixels.dtype != np.uint8 or pixels.max() < 32:
        values = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
        low, high = values.min(), values.max()
        notes.append(f"{low:.3g} (black) to {high:.3g} (white)" if high > low else f"all {low:.3g}")
        pixels = ((values - low) * (255 / (high - low or 1))).astype(np.uint8)
    if tiled:
        notes += ["channels side by side"] * (pixels.shape[2] > 1)
        pixels = _side_by_side(pixels)
    return np.ascontiguousarray(pixels)


def _side_by_side(pixels: Array) -> Array:
    """The channels in a row, with a grey stripe between each two."""
    stripe = np.full((len(pixels), max(pixels.shape[1] // 24, 1)), 128, np.uint8)
    return np.hstack([part for tile in np.moveaxis(pixels, 2, 0) for part in (stripe, tile)][1:])
