"""The two halves of a `training_step`, as calls of their own."""

from .loop import Loop

__all__ = ["Loop"]
