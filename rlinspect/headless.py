"""The commands `rlinspect check` and `rlinspect export`."""

from __future__ import annotations

import json
import sys
import warnings
from pathlib import Path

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
    if ending not in (".parquet", ".rlinspect"):
        raise ArgumentError(
            f"{output} has no ending that export writes. Give .parquet for the step table, or "
            ".rlinspect for a recording."
        )
    ins = _opened(path, memory)
    episodes = ins.episodes if query is None else ins.episodes.filter(query)
    if ending == ".parquet":
        episodes.to_parquet(output)
    else:
        (ins if query is None else episodes).save(output)
    sys.stdout.write(f"Wrote {len(episodes):,} episodes to {output}.\n")
    return 0
