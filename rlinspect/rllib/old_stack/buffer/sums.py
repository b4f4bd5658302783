"""The way from RLlib's n-step sums back to each step's own reward."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

_ROUNDING = float(np.finfo(np.float32).eps)


def own_rewards(
    sums: Sequence[Any], spans: Sequence[int], gamma: float, recorded: Sequence[float | None]
) -> list[float]:
    """Step i's sum is over `spans[i]` steps.

    A sum has lost the digits of a small reward that stood beside a large one. So the recorded
    reward is taken wherever it leads to that sum, and else the simplest number that does.
    """
    rewards = [0.0] * len(sums)
    for step in reversed(range(len(sums))):
        later = [gamma**ahead * rewards[step + ahead] for ahead in range(1, spans[step])]
        total = float(sums[step])
        guesses = _guesses(recorded[step], total, later, whole=isinstance(sums[step], np.integer))
        fitting = (guess for guess in guesses if _leads_to(total, guess, later))
        rewards[step] = next(fitting, total - sum(later))
    return rewards


def _guesses(
    recorded: float | None, total: float, later: list[float], *, whole: bool
) -> Iterator[float]:
    if recorded is not None:
        yield recorded
    rest = total - sum(later)
    if math.isfinite(rest):
        if whole:
            yield from (total - sum(map(math.trunc, later)) + off for off in (0, 1, -1, 2, -2))
        yield from (round(rest, digits) + 0.0 for digits in range(8))


def _leads_to(total: float, reward: float, later: list[float]) -> bool:
    exact = reward + sum(later)
    if not (math.isfinite(exact) and math.isfinite(total)):
        return math.isfinite(exact) == math.isfinite(total)
    slack = _ROUNDING * (len(later) + 0.5) * (abs(reward) + sum(map(abs, later)))
    if abs(exact - total) <= slack:
        return True
    # RLlib sums in the type of the env's rewards, so whole numbers are cut off after each term.
    cut = reward
    for term in later:
        cut = math.trunc(cut + term)
    return reward.is_integer() and cut == total
