"""The commands `rlinspect check` and `rlinspect export`."""

from __future__ import annotations

import json
import sys
import warnings
from pathlib import Path

from .episodes.exports import EXPORTS
from .errors import ArgumentError, RLInspectWarning
from .formats.errors import FileError
from .inspector import Inspector
from .model.recording import SEVERITIES
from .opening import browse, is_loadable, load, read


def _opened(path: str, memory: str) -> Inspector:
    return load(path, memory=memory) if is_loadable(path) else browse(read(path))


def check(path: str, *, memory: str, as_json: bool, fail_on: str, muted: list[str]) -> int:
    with warnings.catch_warnings():
        # The status lists them.
        warnings.simplefilter("ignore", RLInspectWarning)
        ins = _opened(path, memory)
        for code in muted:
            ins.mute(code)
        earlier = ins.status.errors
        findings, status = ins.check(), ins.status
    (sys.stderr if as_json else sys.stdout).write(f"{ins!r}\n")
    if not (status.held_episodes or findings or ins.batches):
        raise FileError(f"{path} has no episode and no batch to check. Let the job run for longer.")
    fields = ("code", "severity", "message")
    listed = json.dumps([{name: getattr(f, name) for name in fields} for f in findings], indent=2)
    sys.stdout.write(f"{listed if as_json else repr(findings)}\n")
    failing = SEVERITIES[: SEVERITIES.index(fail_on) + 1]
    if any(finding.severity in failing for finding in findings):
        return 1
    # A check that failed may have missed something.
    return 0 if status.errors == earlier else 2


def export(path: str, output: str, *, memory: str, query: str | None) -> int:
    ending = Path(output).suffix.lower()
    if ending not in EXPORTS:
        kinds = ", ".join(f"{own} ({kind.title})" for own, kind in EXPORTS.items())
        raise ArgumentError(f"{output} has no ending that export writes. Give one of {kinds}.")
    ins, call = _opened(path, memory), EXPORTS[ending].call
    episodes = ins.episodes if query is None else ins.episodes.filter(query)
    # An inspector's own call keeps what belongs to the whole run.
    getattr(ins if query is None and hasattr(ins, call) else episodes, call)(output)
    what = "the run" if query is None and ending == ".html" else f"{len(episodes):,} episodes"
    sys.stdout.write(f"Wrote {what} to {output}.\n")
    return 0
