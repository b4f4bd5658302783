"""The parts of a recording that are stored as JSON, in a file and in a folder alike."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..model.batch import ModuleBatch
from ..model.packet import Block
from ..model.recording import SEVERITIES, Line, Plot, SavedFinding


def dumps(value: Any) -> str:
    # Agent and module ids may be numpy's numbers, or objects of any kind.
    return json.dumps(value, default=lambda v: v.item() if isinstance(v, np.generic) else str(v))


def as_label(value: Any) -> Hashable:
    """An agent's or a module's id, in which JSON has turned tuples into lists."""
    return tuple(map(as_label, value)) if isinstance(value, list) else value


def describe_module(module: ModuleBatch) -> dict[str, Any]:
    return {"module_id": module.module_id, "rows": module.block.rows, "tensors": module.tensors}


def as_module(described: Mapping[str, Any], block: Block) -> ModuleBatch:
    tensors = {name: (tuple(shape), dtype) for name, (shape, dtype) in described["tensors"].items()}
    return ModuleBatch(as_label(described["module_id"]), block, tensors)


def as_finding(saved: Mapping[str, Any]) -> SavedFinding:
    if saved["severity"] not in SEVERITIES:
        raise ValueError(f"a finding has the severity {saved['severity']!r}")
    steps = [(str(episode), as_label(agent), int(t)) for episode, agent, t in saved["steps"]]
    evidence, iteration = saved.get("evidence", ""), saved.get("iteration")
    return SavedFinding(
        str(saved["code"]),
        saved["severity"],
        str(saved["message"]),
        int(saved["count"]),
        steps,
        str(saved.get("title", "")),
        str(saved.get("advice", "")),
        evidence if isinstance(evidence, str) else _as_plot(*evidence),
        None if iteration is None else int(iteration),
    )


def _as_plot(x: Any, y: Any, lines: Any, limit: Any, beside: Any) -> Plot:
    drawn, second = [_as_line(*line) for line in lines], beside and _as_line(*beside)
    return Plot(str(x), str(y), drawn, None if limit is None else float(limit), second)


def _as_line(name: Any, x: Any, y: Any) -> Line:
    kind = str if any(isinstance(value, str) for value in x) else float
    return Line(str(name), list(map(kind, x)), list(map(float, y)))
