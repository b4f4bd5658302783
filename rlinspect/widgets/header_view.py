"""The line of counts at the top, with the recording's errors and notices."""

from __future__ import annotations

from typing import TypedDict

from ..sizes import format_bytes
from ..status import Status
from .component import Part
from .payload import shorten
from .view import View

_MAX_PROBLEMS = 8


class Counts(TypedDict):
    title: str
    # Whether new steps still come, and the badge's text.
    live: bool
    state: str
    # Each figure's name and text.
    facts: list[tuple[str, str]]


class HeaderView(View):
    name = "header"
    counts = Part[Counts]()
    # How many there are, and the worst one's severity.
    findings = Part[tuple[int, str]]()
    # Whether each is an "error" or a "notice", and its text.
    problems = Part[list[tuple[str, str]]]()

    def on_findings(self) -> None:
        self.dashboard.show("findings")

    def refresh(self) -> None:
        findings = self.workspace.checker.at_hand()
        self.findings = (len(findings), findings[0].severity if findings else "note")
        workspace, status = self.workspace, Status.of(self.store)
        facts = [
            ("iteration", f"{workspace.iteration:,}"),
            ("episodes", f"{status.held_episodes:,}"),
            ("steps held", f"{status.held_steps:,}"),
        ]
        lost = {
            "thinned or lost" if self.store.on_disk else "evicted": status.evicted_steps,
            "dropped": status.dropped_steps,
        }
        facts += [(name, f"{count:,}") for name, count in lost.items() if count]
        facts.append(
            (
                "memory",
                f"{format_bytes(status.memory_bytes)} of {format_bytes(status.memory_limit)}",
            )
        )
        state = (
            status.job or workspace.sweep or ("recording" if workspace.source else "not attached")
        )
        if state == "live" and workspace.reader is None:
            state = "live, not followed"
        live = state in ("recording", "live")
        self.counts = Counts(
            title=shorten(workspace.title, 80), live=live, state=state, facts=facts
        )

        problems = [("error", m) for m in status.errors] + [("notice", m) for m in status.notices]
        if (more := len(problems) - _MAX_PROBLEMS) > 0:
            problems[_MAX_PROBLEMS:] = [("notice", f"{more} more are in the inspector's status.")]
        self.problems = [(kind, shorten(text, 3000)) for kind, text in problems]
