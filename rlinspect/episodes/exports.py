"""The files that episodes can be exported to, by their endings."""

from __future__ import annotations

from typing import NamedTuple


class Export(NamedTuple):
    title: str
    # The method of `Episodes` that writes it.
    call: str


EXPORTS = {
    ".html": Export("HTML page", "to_html"),
    ".mp4": Export("MP4 video", "to_video"),
    ".gif": Export("GIF", "to_video"),
    ".parquet": Export("Parquet step table", "to_parquet"),
    ".rlinspect": Export("recording", "save"),
}
