"""Stops a run at a finding, with the offending step selected."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .checks import Checker
from .checks.evidence import Marks, not_among
from .checks.finding import Place, first_held
from .errors import ArgumentError, suggestion
from .store.store import Store


def breakpoint_on(
    code: str, checker: Checker, store: Store, select: Callable[[Place], None]
) -> Callable[[], str | None]:
    """A stop condition that gives `code` once a finding with it appears, or gains an offence."""
    codes = checker.codes
    if code not in codes:
        raise ArgumentError(
            f"until={code!r} is not the code of a check.{suggestion(code, codes)} The codes are "
            f"{', '.join(codes)}."
        )
    earlier = [finding for finding in checker.run() if finding.code == code]
    known = np.concatenate([Marks().keys, *(finding._keys for finding in earlier)])

    def reached() -> str | None:
        found = [finding for finding in checker.run() if finding.code == code]
        if sum(finding._count for finding in found) <= sum(finding._count for finding in earlier):
            return None
        for finding in found:
            if place := first_held(store, not_among(finding._keys, known)):
                select(place)
                break
        return code

    return reached
