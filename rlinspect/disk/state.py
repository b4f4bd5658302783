"""A writer's state: the small file that it writes anew every few seconds."""

from __future__ import annotations

import json
import os
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..checks.checker import EPISODES_KEPT_FOR_A_FINDING
from ..formats.errors import DAMAGE
from ..formats.json_values import as_finding, dumps
from ..model.recording import SavedFinding
from .listing import Listing, state_name

# A writer that has been silent for this long counts as dead.
SILENT_SECONDS = 20


def this_host() -> str:
    """Equal for processes that can see each other's ids."""
    namespace = Path("/proc/self/ns/pid")
    return (
        f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}".strip()
    )


@dataclass(frozen=True)
class State:
    title: str = ""
    # In seconds since 1970.
    time: float = 0.0
    host: str = ""
    pid: int = 0
    ended: bool = False
    # The traceback of the exception that ended the job.
    failure: str = ""
    iteration: int = 0
    # The number after the last row that is written.
    stop: int = 0
    written_steps: int = 0
    dropped_steps: int = 0
    # The episodes with these numbers are running, and none from `episodes` on has begun.
    running: list[int] = field(default_factory=list)
    episodes: int = 0
    pinned: list[str] = field(default_factory=list)
    findings: list[SavedFinding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)

    def job(self) -> str:
        if self.ended:
            return "dead" if self.failure else "finished"
        silent = time.time() - self.time > SILENT_SECONDS
        return "dead" if silent or (self.host == this_host() and _is_gone(self.pid)) else "live"

    def kept_ids(self, *, sparing: bool) -> set[str]:
        """The episodes that are not thinned. `sparing` keeps one only for each lesser finding."""
        kept = set(self.pinned)
        for finding in self.findings:
            count = 1 if sparing and finding.severity != "error" else EPISODES_KEPT_FOR_A_FINDING
            kept.update(list(dict.fromkeys(step[0] for step in finding.steps))[:count])
        return kept

    def encode(self) -> bytes:
        return dumps(vars(self) | {"findings": list(map(vars, self.findings))}).encode()


_ITEMS: dict[str, Callable[[Any], Any]] = {"running": int, "findings": as_finding}


def read_state(listing: Listing) -> State | None:
    """The newest that can be read. Keys that it does not know are left alone."""
    for number in sorted(listing.states, reverse=True):
        try:
            saved = json.loads(listing.folder.read(state_name(number)))
            fields: dict[str, Any] = {
                name: list(map(_ITEMS.get(name, str), saved[name]))
                if isinstance(default, list)
                else type(default)(saved[name])
                for name, default in vars(State()).items()
            }
            return State(**fields)
        except DAMAGE:
            continue
    return None


def _is_gone(pid: int) -> bool:
    # On Windows, any signal would end the process.
    if sys.platform == "win32":
        return False
    try:
        os.kill(pid, 0)
    except (OSError, OverflowError) as error:
        return not isinstance(error, PermissionError)
    return False
