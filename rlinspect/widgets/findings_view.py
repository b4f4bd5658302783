"""The Findings tab."""

from __future__ import annotations

from typing import TypedDict

from ..checks import Finding
from ..checks.finding import batch_row_of, details_of, figure_of, place_of
from ..errors import NotFoundError
from ..figures.style import Figure
from .component import Part
from .payload import figure_payload, shorten
from .view import View

_MAX_SHOWN = 50


class ShownFinding(TypedDict):
    code: str
    severity: str
    title: str
    # Each line's label and text.
    details: list[tuple[str, str]]
    # Whether it is the one whose evidence is drawn.
    open: bool
    # Whether it has a step and a batch row to open.
    step: bool
    row: bool


class FindingsView(View):
    name = "findings"
    title = "Findings"
    findings = Part[list[ShownFinding]]()
    evidence = Part[Figure]()
    muted = Part[list[str]]()
    _shown: tuple[Finding, ...] = ()
    # The place and code of the one that the user opened, and the one that was last drawn.
    _opened = 0, ""
    _drawn: Finding | None = None

    def refresh(self) -> None:
        checker = self.workspace.checker
        self._shown = tuple(checker.at_hand()[:_MAX_SHOWN])
        opened = self._find(*self._opened) or next(iter(self._shown), None)
        self.findings = [
            {
                "code": finding.code,
                "severity": finding.severity,
                "title": shorten(finding.title, 200),
                "details": [(name, shorten(text, 800)) for name, text in details_of(finding)],
                "open": finding is opened,
                "step": place_of(finding) is not None,
                "row": batch_row_of(finding) is not None,
            }
            for finding in self._shown
        ]
        self.muted = checker.muted
        if opened is not self._drawn:
            self.evidence = None if opened is None else figure_payload(figure_of(opened))
            self._drawn = opened

    def on_open(self, index: int, code: str) -> None:
        self._opened = index, code
        self.refresh()

    def on_mute(self, code: str) -> None:
        self.workspace.checker.set_muted(code, muted=True)
        self.dashboard.show(self.name)

    def on_unmute(self, code: str) -> None:
        self.workspace.checker.set_muted(code, muted=False)
        self.dashboard.show(self.name)

    def on_step(self, index: int, code: str) -> None:
        place = place_of(self._finding(index, code))
        assert place is not None
        self.dashboard.show_step(*place)

    def on_row(self, index: int, code: str) -> None:
        row = batch_row_of(self._finding(index, code))
        if row is None:
            raise NotFoundError("That batch is no longer held.")
        self.dashboard.show_batch_row(*row)

    def _find(self, index: int, code: str) -> Finding | None:
        """The list may have changed between the click and now."""
        return next(
            (f for f in (*self._shown[index : index + 1], *self._shown) if f.code == code), None
        )

    def _finding(self, index: int, code: str) -> Finding:
        if (finding := self._find(index, code)) is None:
            raise NotFoundError(f"The finding {code} no longer holds.")
        return finding
