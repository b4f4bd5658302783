"""Images as compressed bytes, alone or in clips.

A clip holds images that followed one another, and so have much in common. Where each is a stack of
the latest frames, the clip holds every frame once.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

# In place of the axis along which frames are stacked: each frame is a whole image.
UNSTACKED = -1
# The most that a clip's frames may be, since reading one image decodes them all.
CLIP_BYTES, MAX_FRAMES = 1_000_000, 64

_HEADER = struct.Struct("<4s3I")
# A clip has its number of frames and their axis before the header of an image.
_CLIP_HEADER = struct.Struct("<Bb")
_ZSTD = pa.Codec("zstd", 3)
# On a game's screen this level saves another third. On larger images it would take milliseconds.
_THOROUGH_ZSTD, _MAX_THOROUGH_BYTES = pa.Codec("zstd", 9), 128_000
# On a stack of screens as floats, this level is a fifth faster and no larger.
_FLOAT_ZSTD = pa.Codec("zstd", 2)


def encode_image(image: NDArray[Any]) -> bytes:
    thorough = image.dtype == np.uint8 and image.nbytes <= _MAX_THOROUGH_BYTES
    zstd = _THOROUGH_ZSTD if thorough else _FLOAT_ZSTD if image.dtype.kind == "f" else _ZSTD
    return _encoded(image, image.shape, zstd)


def stacking_axis(shape: Sequence[int]) -> int:
    """Along which an image of this shape would have its frames, if it is a stack."""
    axis = 0 if shape[0] < shape[-1] else 2
    return axis if len(shape) == 3 and shape[axis] > 1 else UNSTACKED


def breaks_stack(earlier: Any, later: Any, shape: Sequence[int], axis: int) -> Any:
    """Whether an image is not the one before it, less its oldest frame and with a new one.

    Give flat images of this shape, or rows of them, as arrays or tensors. View them as integers, so
    that they are compared bit for bit.
    """
    # This far apart lie a pixel's values in two frames. One pass is faster than slicing the frames.
    apart = 1 if axis else math.prod(shape[1:])
    differs = earlier[..., apart:] != later[..., :-apart]
    if axis:
        # These pair one pixel with the next.
        differs[..., shape[axis] - 1 :: shape[axis]] = False
    return differs.any(-1)


def encode_clip(frames: NDArray[Any], image_shape: Sequence[int], axis: int) -> bytes:
    return _CLIP_HEADER.pack(len(frames), axis) + _encoded(frames, image_shape, _ZSTD)


def as_clip(image: bytes) -> bytes:
    return _CLIP_HEADER.pack(1, UNSTACKED) + image


def image_dtype(image: bytes) -> np.dtype[Any]:
    return np.dtype(_HEADER.unpack_from(image)[0].rstrip(b"\0").decode())


def clip_dtype(clip: bytes) -> np.dtype[Any]:
    return image_dtype(clip[_CLIP_HEADER.size : _CLIP_HEADER.size + _HEADER.size])


def decode_image(image: bytes) -> NDArray[Any]:
    return _pixels(image, _shape(image))


# An episode's images are mostly asked for one by one, and in order.
@lru_cache(maxsize=2)
def decode_clip(clip: bytes) -> NDArray[Any]:
    """Its images, as a view that cannot be written to."""
    axis = _CLIP_HEADER.unpack_from(clip)[1]
    stacks = sliding_window_view(*decode_frames(clip), axis=0)
    return stacks[..., 0] if axis == UNSTACKED else np.moveaxis(stacks, -1, axis + 1)


def decode_frames(clip: bytes) -> tuple[NDArray[Any], int]:
    """Its frames, and how many in a row make an image. Image `i` begins with frame `i`."""
    (count, axis), body = _CLIP_HEADER.unpack_from(clip), clip[_CLIP_HEADER.size :]
    shape = _shape(body)
    depth = 1 if axis == UNSTACKED else shape.pop(axis)
    return _pixels(body, [count, *shape]), depth


def _encoded(pixels: NDArray[Any], image_shape: Sequence[int], zstd: pa.Codec) -> bytes:
    header = _HEADER.pack(pixels.dtype.str.encode(), *(*image_shape, 0)[:3])
    return header + zstd.compress(np.ascontiguousarray(pixels).view(np.uint8), asbytes=True)


def _shape(image: bytes) -> list[int]:
    return [side for side in _HEADER.unpack_from(image)[1:] if side]


def _pixels(body: bytes, shape: Sequence[int]) -> NDArray[Any]:
    dtype = image_dtype(body)
    nbytes = math.prod(shape) * dtype.itemsize
    # Arrow's default allocator now and then takes 10 ms to hand out a megabyte.
    pixels = _ZSTD.decompress(body[_HEADER.size :], nbytes, memory_pool=pa.system_memory_pool())
    return np.frombuffer(pixels, dtype).reshape(shape)
