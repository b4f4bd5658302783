"""Pictures as an MP4 or a GIF."""

from __future__ import annotations

import itertools
import numbers
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from PIL import Image, ImageOps

from ..errors import ArgumentError
from ..extras import imported
from ..figures.images import displayable
from ..model.columns import Array
from .atomic import replacing
from .errors import FileError
from .paths import local_path

_USUAL_FPS = 20
# A GIF's delays are hundredths of a second, and browsers slow down those below two.
_MAX_FPS = {".mp4": 1000, ".gif": 50}
# Pillow holds all of a GIF's frames until it has written them.
_MAX_GIF_FRAMES = 5000
_MIN_SIDE = 240


def write_video(
    pictures: Iterable[Array], count: int, path: str | os.PathLike[str], fps: Any
) -> None:
    """`count` is how many `pictures` will come. Each is fitted to the size of the first."""
    target, fps = local_path(path), _USUAL_FPS if fps is None else fps
    if (ending := target.suffix.lower()) not in _MAX_FPS:
        raise ArgumentError(f"{target.name} has no ending of a video. Give .mp4 or .gif.")
    if isinstance(fps, bool) or not (
        isinstance(fps, numbers.Real) and 0.1 <= float(fps) <= _MAX_FPS[ending]
    ):
        raise ArgumentError(
            f"fps={fps!r} does not suit {ending}. Give a number from 0.1 to {_MAX_FPS[ending]}."
        )
    if ending == ".gif" and count > _MAX_GIF_FRAMES:
        raise ArgumentError(
            f"That is {count:,} frames, and a GIF takes at most {_MAX_GIF_FRAMES:,}. Give a name "
            "that ends in .mp4, or choose fewer steps."
        )
    with replacing(target) as file:
        (_write_gif if ending == ".gif" else _write_mp4)(_frames(pictures), file, float(fps))


def _frames(pictures: Iterable[Array]) -> Iterator[Image.Image]:
    size = None
    for pixels in pictures:
        image = Image.fromarray(displayable(pixels, [])).convert("RGB")
        # Players would blur a small picture as they enlarge it.
        scale = max(_MIN_SIDE // max(image.size), 1)
        image = image.resize((image.width * scale, image.height * scale), Image.Resampling.NEAREST)
        size = size or image.size
        yield image if image.size == size else ImageOps.pad(image, size)


def _write_gif(frames: Iterator[Image.Image], file: IO[bytes], fps: float) -> None:
    delay = 10 * round(100 / fps)
    next(frames).save(file, "GIF", save_all=True, append_images=frames, duration=delay, loop=0)


def _write_mp4(frames: Iterator[Image.Image], file: IO[bytes], fps: float) -> None:
    ffmpeg = imported("imageio_ffmpeg", "video", "Writing an MP4")
    first = next(frames)
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "video.mp4")
        # H.264 needs even sides, and padding leaves the picture sharp.
        even = ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-movflags", "+faststart"]
        options = {"fps": fps, "quality": 7, "macro_block_size": 1, "output_params": even}
        with closing(ffmpeg.write_frames(str(video), first.size, **options)) as writer:
            writer.send(None)
            for frame in itertools.chain([first], frames):
                writer.send(frame.tobytes())
        if not (video.exists() and video.stat().st_size):
            raise FileError("ffmpeg wrote no video. Give a name that ends in .gif instead.")
        with video.open("rb") as written:
            shutil.copyfileobj(written, file)
