"""The Findings tab."""

from __future__ import annotations

from typing import TypedDict

from ..checks import Finding
from ..checks.finding import batch_row_of, place_of
from ..errors import NotFoundError
from .component import Part
from .payload import shorten
from .view import View

_MAX_SHOWN = 50


class ShownFinding(TypedDict):
    code: str
    severity: str
    message: str
    # Whether it has a step and a batch row to open.
    step: bool
    row: bool


class FindingsView(View):
    name = "findings"
    title = "Findings"
    findings = Part[list[ShownFinding]]()
    _shown: tuple[Finding, ...] = ()

    def refresh(self) -> None:
        self._shown = tuple(self.workspace.checker.at_hand()[:_MAX_SHOWN])
        self.findings = [
            {
                "code": shorten(finding.code, 60),
                "severity": finding.severity,
                "message": shorten(finding.message, 1500),
                "step": place_of(finding) is not None,
                "row": batch_row_of(finding) is not None,
            }
            for finding in self._shown
        ]

    def on_step(self, index: int, code: str) -> None:
        place = place_of(self._finding(index, code))
        assert place is not None
        self.dashboard.show_step(*place)

    def on_row(self, index: int, code: str) -> None:
        row = batch_row_of(self._finding(index, code))
        if row is None:
            raise NotFoundError("That batch is no longer held.")
        self.dashboard.show_batch_row(*row)

    def _finding(self, index: int, code: str) -> Finding:
        """The list may have changed between the click and now."""
        for finding in (*self._shown[index : index + 1], *self._shown):
            if shorten(finding.code, 60) == code:
                return finding
        raise NotFoundError(f"The finding {code} no longer holds.")
