"""Stops a run at a finding, with the offending step selected."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .checks import Checker
from .checks.checker import require_code
from .checks.evidence import Marks, not_among
from .checks.finding import Place, first_held
from .store.store import Store


def breakpoint_on(
    code: str, checker: Checker, store: Store, select: Callable[[Place], None]
) -> Callable[[], str | None]:
    """A stop condition that gives `code` once a finding with it appears, or gains an offence."""
    require_code(code, checker.codes, "until")
    earlier = [finding for finding in checker.with_muted() if finding.code == code]
    known = np.concatenate([Marks().keys, *(finding._keys for finding in earlier)])

    def reached() -> str | None:
        found = [finding for finding in checker.with_muted() if finding.code == code]
        if sum(finding._count for finding in found) <= sum(finding._count for finding in earlier):
            return None
        for finding in found:
            if place := first_held(store, not_among(finding._keys, known)):
                select(place)
                break
        return code

    return reached
