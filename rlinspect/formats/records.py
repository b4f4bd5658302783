"""The records that JSON lines and Parquet rows hold: a batch, or a single step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .errors import ContentError, located
from .transitions import Transitions

_Item = TypeVar("_Item")


def is_step(record: dict[str, Any], into: Transitions) -> bool:
    return isinstance(record.get(into.name_in(record, "rewards")), (int, float))


def add_batch(record: dict[str, Any], into: Transitions) -> None:
    kind = record.get("type")
    if kind == "SampleBatch" or (kind is None and "policy_batches" not in record):
        into.add(record)
        return
    if kind not in ("MultiAgentBatch", None):
        raise ContentError(f"its type is {str(kind)[:40]!r}, not SampleBatch or MultiAgentBatch.")
    batches = record.get("policy_batches")
    if not isinstance(batches, dict) or not all(
        isinstance(batch, (dict, type(None))) for batch in batches.values()
    ):
        raise ContentError(
            "a MultiAgentBatch needs 'policy_batches', with a batch for each policy."
        )
    for module, batch in batches.items():
        if batch and "terminateds" in batch and "infos" in batch:
            # Since it tells terminated from truncated, RLlib's sampler files an info with the
            # observation that it came with.
            batch["infos_before"] = batch.pop("infos")
        if batch:
            into.add(batch, module)


def add_steps(steps: Sequence[dict[str, Any]], into: Transitions) -> None:
    names = dict.fromkeys(name for step in steps for name in step)
    into.add({name: [step.get(name) for step in steps] for name in names})


def add_together(
    items: Sequence[_Item], add: Callable[[Sequence[_Item]], None], where: Callable[[int], str]
) -> None:
    """Add many small items at once, which is quick. If that fails, find the item at fault.

    `add` must take all that it is given or nothing, or the second try would double steps.
    """
    try:
        if len(items):
            add(items)
    except ContentError:
        for index in range(len(items)):
            with located(where(index)):
                add(items[index : index + 1])
