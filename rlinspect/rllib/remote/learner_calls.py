"""What the driver asks of a learner, or on the old API stack of the worker that learns."""

from __future__ import annotations

from typing import Any

from ...model.events import Fault
from ...model.outbox import Events
from ..old_stack.remote.policy_tap import PolicyTap
from .batch_tap import MARKER
from .learner_tap import LearnerTap


def exchange(target: Any, iteration: int, max_bytes: int) -> Events:
    """Take the recent batches and label later ones, putting a tap in if need be."""
    tap = getattr(target, MARKER, None)
    if tap is None:
        if hasattr(target, "policy_map"):
            tap = PolicyTap(target)
        elif missing := [name for name in LearnerTap.NEEDS if not hasattr(target, name)]:
            text = f"Train batches are not captured: this {type(target).__name__} lacks {missing}."
            return Events([Fault("notice", "no-batches", text)])
        else:
            tap = LearnerTap(target)
    tap.iteration, tap.max_bytes = iteration, max_bytes
    return tap.drain()


def remove_tap(target: Any) -> Events:
    tap = getattr(target, MARKER, None)
    return tap.remove() if tap else Events()
