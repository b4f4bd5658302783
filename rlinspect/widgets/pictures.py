"""Frames and image observations as small PNGs."""

from __future__ import annotations

import base64
import io

import numpy as np
from PIL import Image

from ..model.columns import Array

_MAX_BYTES = 30_000
_MAX_SIDE = 640
_MAX_TILES = 16


def as_png(pixels: Array) -> tuple[str, str]:
    """A data URL, and a note on how the pixels were changed for it."""
    notes = [" × ".join(map(str, pixels.shape))]
    image = Image.fromarray(_displayable(pixels, notes))
    size = image.size
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    while len(png := _png(image)) > _MAX_BYTES:
        image = image.resize((max(image.width * 2 // 3, 1), max(image.height * 2 // 3, 1)))
    if image.size != size:
        notes.append("scaled down")
    return f"data:image/png;base64,{base64.b64encode(png).decode()}", ", ".join(notes)


def _png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def _displayable(pixels: Array, notes: list[str]) -> Array:
    if pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]:
        pixels = np.moveaxis(pixels, 0, 2)
    tiled = pixels.ndim == 3 and pixels.shape[2] != 3
    pixels = pixels[..., :_MAX_TILES] if tiled else pixels
    # Small codes, as in a grid world, would all look black.
    if pixels.dtype != np.uint8 or pixels.max() < 32:
        values = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
        low, high = values.min(), values.max()
        notes.append(f"{low:.3g} (black) to {high:.3g} (white)")
        pixels = ((values - low) * (255 / (high - low or 1))).astype(np.uint8)
    if tiled:
        notes += ["channels side by side"] * (pixels.shape[2] > 1)
        pixels = _side_by_side(pixels)
    return np.ascontiguousarray(pixels)


def _side_by_side(pixels: Array) -> Array:
    """The channels in a row, with a grey stripe between each two."""
    stripe = np.full((len(pixels), max(pixels.shape[1] // 24, 1)), 128, np.uint8)
    return np.hstack([part for tile in np.moveaxis(pixels, 2, 0) for part in (stripe, tile)][1:])
