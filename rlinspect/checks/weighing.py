"""Weighs each verdict against the others."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .evidence import Verdict

# These show that something is wrong, and seldom why.
_SYMPTOMS = ("not-learning", "evaluation-gap", "reward-hacking")


def weighed(
    verdicts: Sequence[tuple[str, Verdict]], *, learning: bool, muted: Collection[str]
) -> list[tuple[str, Verdict]]:
    """Each has its code, and likely causes come first. `learning` says that the return has risen."""
    found = [
        (code, _minor(verdict) if learning and verdict.minor_if_learning else verdict)
        for code, verdict in verdicts
    ]
    causes = [c for c, v in found if v.severity != "note" and c not in (*_SYMPTOMS, *muted)]
    if not causes:
        return found
    advice = f"The likely cause is the finding {causes[0]}, so start there."
    return [(c, v._replace(advice=advice) if v.asks_for_cause else v) for c, v in found]


def _minor(verdict: Verdict) -> Verdict:
    return verdict._replace(
        severity="note", seen=f"{verdict.seen} The return has risen all the same."
    )
