"""The two halves of the `training_step` of PPO, DQN and SAC, as calls of their own."""

from .loop import Loop

__all__ = ["Loop"]
