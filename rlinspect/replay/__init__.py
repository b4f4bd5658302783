"""The replay buffer as a table that can be edited."""

from .history import Edit
from .replay import Replay

__all__ = ["Edit", "Replay"]
