"""What episodes ask of the layers above them. `rlinspect.sharing` provides it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..tables.episode_set import EpisodeSet

# The episodes, a path and the most that the file may take.
write_page: Callable[[EpisodeSet, Any, Any], None]
# An episode's frames, by replaying it in the env that it came from or in the one given.
replayed_frames: Callable[[Any, Any], Any]
