"""Tells of a hook that the user's code has overwritten."""

from __future__ import annotations

from typing import Any

from ...capture.patches import is_overwritten
from ...model.report import Report


def tell_if_overwritten(report: Report, target: Any, label: str, *methods: str) -> None:
    for name in methods:
        if is_overwritten(target, name):
            report.notice(
                f"overwritten:{label}.{name}",
                f"Your code has overwritten {label}.{name} since rlinspect was attached. Unless "
                "the new method calls the one that it replaced, rlinspect misses those calls, so "
                "what it shows may be incomplete and your edits may not apply. Call ins.detach() "
                "and attach again.",
            )
