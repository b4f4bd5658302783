"""Frames and image observations as small, lossless pictures."""

from __future__ import annotations

import base64
import io

import numpy as np
from PIL import Image

from ..figures.images import displayable, has_channels_first
from ..model.columns import Array

_RAISES, _LOWERS = (0, 110, 255), (255, 120, 0)
_MAX_BYTES = 30_000
_MAX_SIDE = 640
_LOSSLESS: dict[str, dict[str, int]] = {
    "png": {"compress_level": 3},
    "webp": {"lossless": True, "method": 1, "quality": 20},
}


def overlaid(image: Array, shares: Array) -> Array:
    """An image in grey, with blue where its pixels raise an output and orange where they lower it."""
    grey, total = _flat(image.astype(float)), _flat(shares)
    grey = (grey - grey.min()) / (np.ptp(grey) or 1) * 160 + 40
    # A few pixels may hold most of it, and the others would not show.
    strength = np.sqrt(np.abs(total) / (np.abs(total).max() or 1))[..., None]
    colour = np.where(total[..., None] > 0, _RAISES, _LOWERS)
    return (grey[..., None] * (1 - strength) + colour * strength).astype(np.uint8)


def _flat(pixels: Array) -> Array:
    return pixels.sum(axis=0 if has_channels_first(pixels) else 2) if pixels.ndim == 3 else pixels


def as_url(pixels: Array, kind: str = "png") -> tuple[str, str]:
    """A data URL, and a note on how the pixels were changed for it. "webp" is smaller and slower."""
    notes = [" × ".join(map(str, pixels.shape))]
    image = Image.fromarray(displayable(pixels, notes))
    size = image.size
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    while len(data := _encoded(image, kind)) > _MAX_BYTES:
        image = image.resize((max(image.width * 2 // 3, 1), max(image.height * 2 // 3, 1)))
    if image.size != size:
        notes.append("scaled down")
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}", ", ".join(notes)


def _encoded(image: Image.Image, kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **_LOSSLESS[kind])
    return buffer.getvalue()
