"""Frames and image observations as small PNGs."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from ..episodes import Episode
from ..model.columns import Array
from ..tables.steps import is_image_column, within
from ..tables.timeline import Timeline
from .payload import MAX_CHOICES

FRAME_SOURCE = "frame"
_RAISES, _LOWERS = (0, 110, 255), (255, 120, 0)
_MAX_BYTES = 30_000
_MAX_SIDE = 640
_MAX_TILES = 16


def picture_sources(
    episode: Episode, timeline: Timeline, frames: Any
) -> dict[str, Callable[[int], Any]]:
    """By name, a function from an env step to its image or None: the frames, and then the columns."""
    sources: dict[str, Callable[[int], Any]] = {}
    if frames is not None:
        first, last = episode.t_started, len(frames) - 1
        sources[FRAME_SOURCE] = lambda time: frames[min(max(time - first, 0), last)]
    for name, column in timeline.columns.items():
        if is_image_column(column) and name != FRAME_SOURCE and not within(name, "next_obs"):
            for index in np.unique(timeline.agent[column.mask()]).tolist()[:MAX_CHOICES]:
                agent = timeline.agents[index]
                title = name if agent is None else f"{agent}: {name}"
                sources[title] = partial(_image_at, timeline, name, index)
    return sources


def _image_at(timeline: Timeline, name: str, agent: int, time: int) -> Any:
    row = np.flatnonzero((timeline.agent == agent) & (timeline.time <= time))[-1:]
    column = timeline.columns.get(f"next_{name}" if time > timeline.time[-1] else name)
    return column.take(row).tolist()[0] if column is not None and len(row) else None


def overlaid(image: Array, shares: Array) -> Array:
    """An image in grey, with blue where its pixels raise an output and orange where they lower it."""
    grey, total = _flat(image.astype(float)), _flat(shares)
    grey = (grey - grey.min()) / (np.ptp(grey) or 1) * 160 + 40
    # A few pixels may hold most of it, and the others would not show.
    strength = np.sqrt(np.abs(total) / (np.abs(total).max() or 1))[..., None]
    colour = np.where(total[..., None] > 0, _RAISES, _LOWERS)
    return (grey[..., None] * (1 - strength) + colour * strength).astype(np.uint8)


def _flat(pixels: Array) -> Array:
    return pixels.sum(axis=0 if _has_channels_first(pixels) else 2) if pixels.ndim == 3 else pixels


def _has_channels_first(pixels: Array) -> bool:
    return pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]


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
    if _has_channels_first(pixels):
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
