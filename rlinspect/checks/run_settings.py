"""Reads what `rllib/facts.py` has noted of the algorithm and its envs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

# By the step table's names: `low`, `high` and `continuous`.
Spaces = Mapping[str, Mapping[str, Any]]


class Facts:
    def __init__(self, noted: Mapping[str, Any]) -> None:
        self.noted = noted
        # Each set of spaces that has been asked for, once.
        self.spaces: list[Spaces] = []

    def __deepcopy__(self, _: Any) -> Facts:
        return self

    def spaces_of(self, agent: Hashable, trial: str, *, evaluating: bool) -> int:
        """The place in `spaces` of an agent's spaces, which is the same for all who share them."""
        envs = self.noted.get("trials", {}).get(trial, self.noted)
        by_agent = envs.get("eval_spaces" if evaluating else "spaces", envs.get("spaces", {}))
        spaces = by_agent.get("" if agent is None else str(agent), {})
        if spaces not in self.spaces:
            self.spaces.append(spaces)
        return self.spaces.index(spaces)

    def settings_of(self, module_id: Hashable, batch_number: int) -> Mapping[str, Any] | None:
        """The numbers that a module's part of a batch was made with, if they are known."""
        if "settings" not in self.noted:
            # An older recording has one set for the whole run.
            return self.noted.get("by_module", {}).get(str(module_id), self.noted)
        history = self.noted["settings"].get(str(module_id), [])
        return next((each for first, each in reversed(history) if first <= batch_number), None)
