"""Train batches as files. Those written together share a file for each layout of columns."""

from __future__ import annotations

import json
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..formats.arrow_columns import AsText
from ..formats.json_values import as_module, describe_module, dumps
from ..model.batch import ModuleBatch, StoredBatch
from ..model.packet import Block
from ..store.journal import SettledBatch
from .folder import Folder
from .listing import Listing, batches_name
from .parquet import decoded, encoded


def write_batches(
    listing: Listing, first: int, batches: Sequence[SettledBatch], as_text: AsText
) -> None:
    groups: dict[Hashable, list[tuple[dict[str, Any], Block]]] = {}
    for number, (batch, settings) in enumerate(batches, first):
        for place, module in enumerate(batch.modules):
            about: dict[str, Any] = {"batch": number, "iteration": batch.iteration, "place": place}
            about |= describe_module(module) | {"settings": settings.get(str(module.module_id))}
            groups.setdefault(module.block.layout, []).append((about, module.block))
    for place, group in enumerate(groups.values(), 1):
        described = [about for about, _ in group]
        owners = np.repeat(np.arange(len(group)), [block.rows for _, block in group])
        keys = {
            "batch": pa.array([about["batch"] for about in described]).take(owners),
            "module_id": pa.array([str(about["module_id"]) for about in described]).take(owners),
        }
        rows = Block.join([block for _, block in group])
        data = encoded(rows, as_text, keys=keys, about=dumps(described))
        listing.folder.write(name := batches_name(first, place, len(groups)), data)
        listing.batches.setdefault(first, {})[name] = len(data)


def read_batches(folder: Folder, names: Sequence[str]) -> list[SettledBatch]:
    found: dict[int, list[tuple[dict[str, Any], ModuleBatch]]] = {}
    for name in names:
        rows, described = decoded(folder.read(name))
        start = 0
        for about in json.loads(described):
            block = rows.take(np.arange(start, start := start + about["rows"]))
            found.setdefault(about["batch"], []).append((about, as_module(about, block)))
    batches = []
    for _, modules in sorted(found.items()):
        modules.sort(key=lambda each: each[0]["place"])
        batch = StoredBatch(int(modules[0][0]["iteration"]), tuple(m for _, m in modules))
        settings = {str(m.module_id): dict(a["settings"]) for a, m in modules if a["settings"]}
        batches.append(SettledBatch(batch, settings))
    return batches
