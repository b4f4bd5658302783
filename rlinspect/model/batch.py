"""A train batch as columns, and the statistics of a column."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .columns import Array, Blobs, Clips, Dense, Path, each_clip, each_image, row_slices
from .images import decode_frames
from .packet import Block

# The columns that say what a row is. All others have RLlib's names.
EPISODE_ID: Path = ("episode_id",)
AGENT_ID: Path = ("agent_id",)
T: Path = ("t",)
KIND: Path = ("kind",)
LINEAGE = (EPISODE_ID, T, AGENT_ID, KIND)
# The codes in the KIND column.
KINDS = ("step", "bootstrap", "padding")
STEP, BOOTSTRAP, PADDING = range(3)
# What `moments` gives.
MOMENTS = ("count", "mean", "squares", "min", "max")


@dataclass(frozen=True)
class ModuleBatch:
    """One module's rows. A recurrent module's sequences stand end to end."""

    module_id: Hashable
    block: Block
    # By column name: the tensor's shape and type as the loss got it.
    tensors: dict[str, tuple[tuple[int, ...], str]]
    # By name, the `moments` of columns that were too large to keep.
    left_out: dict[str, Array] = field(default_factory=dict)

    def numbers(self, name: str) -> Array | None:
        column = self.block.columns.get((name,))
        return column.values if isinstance(column, Dense) else None

    def numeric_columns(self) -> list[tuple[Path, Dense]]:
        return [(path, c) for path, c in self.block.columns.items() if isinstance(c, Dense)]

    @property
    def is_step(self) -> Array:
        return np.equal(self.numbers("kind"), STEP)  # type: ignore[arg-type]


@dataclass(frozen=True)
class StoredBatch:
    """What one update of one learner trained on."""

    iteration: int
    modules: tuple[ModuleBatch, ...]

    @property
    def nbytes(self) -> int:
        return sum(module.block.nbytes + 200 * len(module.tensors) for module in self.modules)

    def of_trial(self, trial: str) -> StoredBatch:
        modules = (replace(m, module_id=module_of_trial(m.module_id, trial)) for m in self.modules)
        return replace(self, modules=tuple(modules))


def module_of_trial(module_id: Hashable, trial: str) -> Hashable:
    """Trials have settings and statistics of their own, so their modules get their own names."""
    return f"{trial}/{module_id}" if trial else module_id


def moments(values: Array, wanted: Array | None = None) -> Array:
    """Count, mean, sum of squared deviations, minimum and maximum of the wanted finite values."""
    total = np.array([0, 0, 0, math.inf, -math.inf])
    for rows in row_slices(values):
        piece = values[rows] if wanted is None else values[rows][wanted[rows]]
        if len(finite := piece[np.isfinite(piece)].astype(float)):
            mean = finite.sum() / len(finite)
            with np.errstate(under="ignore"):
                squares = np.square(finite - mean).sum()
            own = [len(finite), mean, squares, finite.min(), finite.max()]
            total = merged(total, np.array(own)) if total[0] else np.array(own)
    return total


def image_moments(column: Blobs | Clips) -> Array:
    """The `moments` of all pixels."""
    total = moments(np.zeros(0))
    for pixels, times in _distinct_pixels(column):
        total = merged(total, moments(pixels) * [times, 1, times, 1, 1])
    return total


def _distinct_pixels(column: Blobs | Clips) -> Iterator[tuple[Array, int]]:
    """Each part comes with the number of images that have it, as a frame is in several stacks."""
    if isinstance(column, Blobs):
        yield from ((image, 1) for _, image in each_image(column))
        return
    for clip, rows in each_clip(column):
        frames, depth = decode_frames(clip)
        shown = column.places[rows, None] + np.arange(depth)
        uses = np.bincount(shown.ravel(), minlength=len(frames))
        yield from ((frames[uses == times], times) for times in set(uses.tolist()) - {0})


def merged(one: Array, other: Array) -> Array:
    count, apart = one[0] + other[0], other[1] - one[1]
    share = other[0] / max(count, 1)
    with np.errstate(under="ignore"):
        squares = one[2] + other[2] + apart**2 * one[0] * share
    return np.array(
        [count, one[1] + apart * share, squares, min(one[3], other[3]), max(one[4], other[4])]
    )
