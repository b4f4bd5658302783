"""The Findings tab."""

from __future__ import annotations

from ..checks import Finding
from ..errors import NotFoundError
from .payload import shorten
from .view import View

_MAX_SHOWN = 50


class FindingsView(View):
    name = "findings"
    title = "Findings"
    parts = ("list",)
    _shown: tuple[Finding, ...] = ()

    def refresh(self) -> None:
        self._shown = tuple(self.workspace.checker.run()[:_MAX_SHOWN])
        self.publish(
            "list",
            [
                {
                    "code": shorten(finding.code, 60),
                    "severity": finding.severity,
                    "message": shorten(finding.message, 1500),
                    "step": finding._place is not None,
                    "row": finding._row is not None,
                }
                for finding in self._shown
            ],
        )

    def on_step(self, index: int, code: str) -> None:
        place = self._finding(index, code)._place
        assert place is not None
        self.dashboard.show_step(*place)

    def on_row(self, index: int, code: str) -> None:
        row = self._finding(index, code)._row
        if row is None:
            raise NotFoundError("That batch is no longer held.")
        self.dashboard.show_batch_row(*row)

    def _finding(self, index: int, code: str) -> Finding:
        """The list may have changed between the click and now."""
        for finding in (*self._shown[index : index + 1], *self._shown):
            if shorten(finding.code, 60) == code:
                return finding
        raise NotFoundError(f"The finding {code} no longer holds.")
