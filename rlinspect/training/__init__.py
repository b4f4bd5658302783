"""Runs that pause and step, and the two calls that a loop of one's own is made of."""

from .run import Run
from .trainer import Trainer

__all__ = ["Run", "Trainer"]
