"""RLlib's packed values: base64 of an LZ4 frame of a pickle, or before Ray 0.8.2 of Arrow data."""

from __future__ import annotations

import binascii
from typing import Any

import lz4.frame

from . import limits
from .arrow_files import read_serialized_array
from .errors import ContentError
from .pickles import Pickles

# The base64 of LZ4's magic number.
_START = "BCJNG"
_MAX_LZ4_RATIO = 256


def is_packed(value: object) -> bool:
    if isinstance(value, bytes):
        return value.startswith(_START.encode())
    return isinstance(value, str) and value.startswith(_START)


def unpack(packed: str | bytes, pickles: Pickles) -> Any:
    try:
        frame = binascii.a2b_base64(packed)
        stated = lz4.frame.get_frame_info(frame)["content_size"]
        limits.require_size(stated)
        room = min(stated or limits.MAX_UNPACKED_BYTES, len(frame) * _MAX_LZ4_RATIO) + 1
        context = lz4.frame.create_decompression_context()
        pickled, _, whole = lz4.frame.decompress_chunk(context, frame, max_length=room)
    except ContentError:
        raise
    except (ValueError, RuntimeError) as error:
        raise ContentError(f"a packed value is damaged ({error}).") from error
    limits.require_size(len(pickled))
    if not whole:
        raise ContentError("a packed value is cut short.")
    # The Arrow data starts with a count of tensors, which no pickle does.
    return read_serialized_array(pickled) if pickled[:1] == b"\0" else pickles.loads(pickled)
