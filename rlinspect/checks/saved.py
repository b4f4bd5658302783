"""Findings in the form that is saved, where steps go by their episodes' ids."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..model.recording import SavedFinding
from ..store.store import Store
from .evidence import Marks, Verdict
from .finding import Finding


def to_saved(store: Store, finding: Finding, max_steps: int | None = None) -> SavedFinding:
    with store.lock:
        keys, agents = finding._keys[:max_steps], store.agents.values
        held = store.positions(np.unique(keys[:, 0]))
        ids = dict(
            zip(store.episodes["serial"][held].tolist(), store.episodes["id"][held].tolist())
        )
    steps = [
        (ids[serial].decode(), agents[agent], t)
        for serial, agent, t in keys.tolist()
        if serial in ids and agent in agents
    ]
    return SavedFinding(
        finding.code,
        finding.severity,
        finding.message,
        finding._count,
        steps,
        finding.title,
        finding.advice,
        finding._evidence,
        finding.iteration,
    )


def with_saved(store: Store, fresh: list[Finding], saved: Sequence[SavedFinding]) -> list[Finding]:
    """For each code, the fresh findings, or the saved ones if those were made from more."""
    surplus = Counter[str]()
    for each in saved:
        surplus[each.code] += each.count
    for finding in fresh:
        surplus[finding.code] -= finding._count
    found = {finding.code for finding in fresh}
    saved = [each for each in saved if surplus[each.code] > 0 or each.code not in found]
    replaced = {each.code for each in saved}
    with store.lock:
        held = store.with_ids({step[0] for each in saved for step in each.steps})
        ids = (encoded.decode() for encoded in store.episodes["id"][held].tolist())
        serials = dict(zip(ids, store.episodes["serial"][held].tolist()))
        codes = {agent: code for code, agent in store.agents.values.items()}

    def recalled(each: SavedFinding) -> Finding:
        keys = [(serials[i], codes[a], t) for i, a, t in each.steps if i in serials and a in codes]
        marks = Marks(np.array(keys, np.int64).reshape(-1, 3), each.count, iteration=each.iteration)
        seen = each.message.removesuffix(each.advice).strip()
        # An older recording's findings have a message alone.
        title = each.title or each.code.replace("-", " ").capitalize()
        verdict = Verdict(each.severity, title, seen, each.advice, marks, each.evidence)
        return Finding(store, each.code, verdict)

    return [*map(recalled, saved), *(f for f in fresh if f.code not in replaced)]
