"""The line of counts at the top, with the recording's errors and notices."""

from __future__ import annotations

from ..sizes import format_bytes
from ..status import Status
from .payload import shorten
from .view import View

_MAX_PROBLEMS = 8


class HeaderView(View):
    name = "header"
    parts = ("counts", "findings", "problems")

    def on_findings(self) -> None:
        self.dashboard.show("findings")

    def refresh(self) -> None:
        findings = self.workspace.checker.run()
        self.publish("findings", [len(findings), findings[0].severity if findings else "note"])
        workspace, status = self.workspace, Status.of(self.store)
        facts = [
            ("iteration", f"{workspace.iteration:,}"),
            ("episodes", f"{status.held_episodes:,}"),
            ("steps held", f"{status.held_steps:,}"),
        ]
        lost = {"evicted": status.evicted_steps, "dropped": status.dropped_steps}
        facts += [(name, f"{count:,}") for name, count in lost.items() if count]
        facts.append(
            (
                "memory",
                f"{format_bytes(status.memory_bytes)} of {format_bytes(status.memory_limit)}",
            )
        )
        live = workspace.source is not None
        self.publish(
            "counts", {"title": shorten(workspace.title, 80), "live": live, "facts": facts}
        )

        problems = [("error", m) for m in status.errors] + [("notice", m) for m in status.notices]
        if (more := len(problems) - _MAX_PROBLEMS) > 0:
            problems[_MAX_PROBLEMS:] = [("notice", f"{more} more are in the inspector's status.")]
        self.publish("problems", [(kind, shorten(text, 3000)) for kind, text in problems])
