"""Gathers the images that each env of a vector env shows into clips."""

from __future__ import annotations

from collections.abc import Sequence

from ..model.columns import Array, Clips, clips, is_image
from .open_clip import OpenClip, room_for_each


def suits_clips(batch: Array) -> bool:
    """Whether these are images, and each env has room for at least two."""
    room = room_for_each(len(batch))
    return is_image(batch.shape[1:], batch.dtype) and 2 * batch[0].nbytes <= room


class VectorClips:
    """It keeps the batches that it is given. Its column has a row for each env in each of them."""

    def __init__(self, first: Array) -> None:
        self._open = [OpenClip(room_for_each(len(first))) for _ in first]
        self._begin_with(list(first))

    def add(self, batch: Array, stepped: Sequence[bool], stood_still: Array | None) -> int:
        """Returns the bytes of the clips that this completed.

        An env that has neither stepped nor stood still was reset. That begins a clip, so that none
        outlives its episode.
        """
        completed = 0
        for env, (clip, image) in enumerate(zip(self._open, batch)):
            still = stood_still is not None and stood_still[env]
            if not (still or (stepped[env] and clip.extend(image))):
                completed += self._complete(clip)
                self._begin(clip, image)
            self._numbers.append(clip.number)
            self._places.append(clip.images - 1)
        return completed

    def cut(self) -> Clips:
        """The column so far. The next one begins with what the envs are showing."""
        for clip in self._open:
            self._complete(clip)
        column = clips(self._encoded, self._numbers, self._places)
        self._begin_with([clip.last for clip in self._open])
        return column

    def _begin_with(self, images: Sequence[Array]) -> None:
        self._encoded: list[bytes] = []
        self._numbers, self._places = list(range(len(images))), [0] * len(images)
        for clip, image in zip(self._open, images):
            self._begin(clip, image)

    def _begin(self, clip: OpenClip, image: Array) -> None:
        clip.begin(len(self._encoded), image)
        self._encoded.append(b"")

    def _complete(self, clip: OpenClip) -> int:
        self._encoded[clip.number] = encoded = clip.encode()
        return len(encoded)
