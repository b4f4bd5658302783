"""Tells of a hook that the user's code has overwritten."""

from __future__ import annotations

from collections.abc import Iterable

from ...capture.patches import Patches
from ...model.report import Report


def tell_if_overwritten(report: Report, hooks: Iterable[Patches]) -> None:
    for target, name in (found for patches in hooks for found in patches.overwritten()):
        method = f"{name}() on the {type(target).__name__}"
        report.notice(
            f"overwritten:{method}",
            f"Your code has overwritten {method} since rlinspect was attached. Unless the new "
            "method calls the one that it replaced, rlinspect misses those calls, so what it shows "
            "may be incomplete and your edits may not apply. Call ins.detach() and attach again.",
        )
