"""What a policy would do: rollouts, branches, frames after the fact, predictions and explanations."""

from .branches import Branches
from .what_if import WhatIf

__all__ = ["Branches", "WhatIf"]
