"""Keeps the settings of a run and of its modules, in the form that `checks/run_settings.py` reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .batch_log import BatchLog

_SPACES = {"spaces", "eval_spaces"}
TRIAL_LABELS = ("name", "hyperparameters")
_OF_A_TRIAL = (*TRIAL_LABELS, "greedy_evaluation")


def note_run_settings(facts: dict[str, Any], values: Mapping[str, Any], trial: str) -> None:
    """Envs that share an inspector or a trial may differ, and then only common spaces are kept."""
    for name in values.keys() & _SPACES:
        own = facts.setdefault("trials", {}).setdefault(trial, {}) if trial else facts
        earlier, now = own.get(name, values[name]), values[name]
        own[name] = {agent: spaces for agent, spaces in earlier.items() if now.get(agent) == spaces}
    for name, value in values.items():
        if trial and name in _OF_A_TRIAL:
            # PBT changes a trial's hyperparameters.
            facts.setdefault("trials", {}).setdefault(trial, {})[name] = value
        else:
            facts.setdefault(name, value)


def latest_settings(facts: Mapping[str, Any]) -> dict[str, Mapping[str, float]]:
    return {module: history[-1][1] for module, history in facts.get("settings", {}).items()}


def note_module_settings(
    facts: dict[str, Any], by_module: Mapping[str, Mapping[str, float]], log: BatchLog
) -> None:
    """These hold from the log's next batch on. Earlier ones stay while a held batch needs them."""
    known = facts.setdefault("settings", {})
    for name, settings in by_module.items():
        history = known.get(name, [])
        if not history or history[-1][1] != settings:
            ends = [first for first, _ in history[1:]] + [log.added]
            oldest = log.added - len(log.held)
            needed = [old for old, end in zip(history, ends) if end > max(old[0], oldest)]
            known[name] = [*needed, [log.added, settings]]
