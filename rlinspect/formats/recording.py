"""A whole recording in one file: a ZIP of Arrow tables, as in docs/stored-formats.md."""

from __future__ import annotations

import json
import os
import zipfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import suggestion
from ..model.batch import MOMENTS, StoredBatch
from ..model.columns import Array, Clips
from ..model.events import IterationEnded
from ..model.packet import Block
from ..model.recording import ByIteration, History, Point, Recording, SavedFinding
from ..store.extracts import recording_of
from ..store.index import GIVEN_EPISODE_FIELDS, GIVEN_SEGMENT_FIELDS, Fields
from ..store.last_infos import as_column, as_field
from ..store.store import Store
from .arrow_columns import AsText, from_table, noting_text, to_table
from .arrow_files import read_table
from .atomic import replacing
from .errors import DAMAGE, FileError, MissingFileError
from .json_values import as_finding, as_label, as_module, describe_module, dumps
from .paths import local_path, path_to_write

# Format 2 added clips. A file that has none says 1, so that older releases open it.
FORMAT = 2
_MANIFEST = "recording.json"
_IPC = pa.ipc.IpcWriteOptions(compression="zstd")


def save_recording(
    store: Store,
    path: str | os.PathLike[str],
    *,
    title: str,
    iteration: int,
    serials: Array | None = None,
    like: Path | None = None,
    findings: Sequence[SavedFinding] = (),
) -> None:
    """Write the store, or only the episodes with `serials`. `like` lends its permissions."""
    target = path_to_write(path, "a recording", ".zip")
    as_text, block_rows, layouts = noting_text(store.report), list[int](), set[Hashable]()
    with replacing(target, like) as file, zipfile.ZipFile(file, "w") as archive:

        def write(name: str, table: pa.Table) -> None:
            with (
                archive.open(f"{name}.arrow", "w", force_zip64=True) as member,
                pa.ipc.new_stream(member, table.schema, options=_IPC) as writer,
            ):
                writer.write_table(table)

        def write_block(block: Block) -> None:
            write(f"blocks/{len(block_rows)}", to_table(block.with_resets(), as_text))
            block_rows.append(block.rows)
            layouts.update(column.layout for column in block.columns.values())

        recording = recording_of(store, serials, write_block)
        history = recording.history
        assert history is not None
        for name, table in _tables(recording, history, as_text):
            write(name, table)
        for module in (module for batch in history.batches for module in batch.modules):
            layouts.update(column.layout for column in module.block.columns.values())
        manifest = {
            "format": FORMAT if Clips.layout in layouts else 1,
            "title": title,
            "iteration": iteration,
            "counts": history.counts,
            "facts": history.facts,
            "errors": history.errors,
            "notices": store.problems.notices,
            "findings": list(map(vars, findings)),
            "agents": recording.agents,
            "modules": recording.modules,
            "metrics": list(history.metrics),
            "info_totals": list(history.info_totals),
            "block_rows": block_rows,
            "batches_added": history.batches_added,
            "batches": [_describe(batch) for batch in history.batches],
        }
        archive.writestr(_MANIFEST, dumps(manifest))


def _describe(batch: StoredBatch) -> dict[str, Any]:
    return {"iteration": batch.iteration, "modules": list(map(describe_module, batch.modules))}


def _tables(
    recording: Recording, history: History, as_text: AsText
) -> Iterator[tuple[str, pa.Table]]:
    yield "episodes", _index_table(recording.episodes)
    yield "segments", _index_table(recording.segments)
    yield "last_infos", to_table({(n,): as_column(*both) for n, both in history.last_infos.items()})
    points = [{"series": series, **point._asdict()} for series, point in history.curve]
    yield "curve", pa.Table.from_pylist(points)
    statistics = [
        {"iteration": iteration, "module_id": dumps(module), "column": column}
        | dict(zip(MOMENTS, moments.tolist()))
        for (iteration, module, column), moments in history.statistics.items()
    ]
    yield "statistics", pa.Table.from_pylist(statistics)
    for kind, logs in (("metrics", history.metrics), ("info_totals", history.info_totals)):
        for number, (iterations, names, values) in enumerate(logs.values()):
            yield f"{kind}/{number}", pa.table([iterations, *values.T], ["iteration", *names])
    for number, batch in enumerate(history.batches):
        for place, module in enumerate(batch.modules):
            yield f"batches/{number}/{place}", to_table(module.block.columns, as_text)


def _index_table(fields: Mapping[str, Array]) -> pa.Table:
    return pa.table(
        {
            name: pa.array(values.tolist(), pa.string()) if values.dtype.kind == "S" else values
            for name, values in fields.items()
        }
    )


def is_recording(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _MANIFEST in archive.namelist()
    except DAMAGE:
        return False


def load_recording(given: str | os.PathLike[str]) -> tuple[Store, str]:
    """A store with the saved recording, and its title."""
    path = local_path(given)
    if not path.exists():
        beside = [other.name for other in path.parent.glob("*")]
        raise MissingFileError(f"There is no file {path}.{suggestion(path.name, beside)}")
    if not path.is_file() or not is_recording(path):
        raise FileError(
            f"{path} is not a recording that ins.save wrote, or it is damaged or cut short. "
            "RLlib's offline files open with rlinspect.read."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            version = manifest["format"]
            if version <= FORMAT:
                ended = IterationEnded(int(manifest["iteration"]))
                return Store.of(_Reader(archive, manifest).recording(), ended), str(
                    manifest["title"]
                )
    except DAMAGE as error:
        raise FileError(
            f"{path} is damaged ({type(error).__name__}: {error}). Copy it or save it again."
        ) from error
    raise FileError(
        f"{path} is a recording of format {version}, and this rlinspect reads formats up to "
        f"{FORMAT}. Upgrade rlinspect to open it."
    )


class _Reader:
    """Members, keys and columns that it does not know are left alone."""

    def __init__(self, archive: zipfile.ZipFile, manifest: dict[str, Any]) -> None:
        self._archive, self._manifest = archive, manifest

    def recording(self) -> Recording:
        manifest = self._manifest
        return Recording(
            episodes=self._index("episodes", GIVEN_EPISODE_FIELDS),
            segments=self._index("segments", GIVEN_SEGMENT_FIELDS),
            blocks=[self._block(f"blocks/{i}", n) for i, n in enumerate(manifest["block_rows"])],
            agents=list(map(as_label, manifest["agents"])),
            modules=list(map(as_label, manifest["modules"])),
            history=self._history(),
        )

    def _history(self) -> History:
        manifest = self._manifest
        statistics = self._table("statistics").to_pylist()
        return History(
            last_infos={
                str(n): as_field(c) for (n,), c in from_table(self._table("last_infos")).items()
            },
            curve=[
                (row["series"], Point(*(row[name] for name in Point._fields)))
                for row in self._table("curve").to_pylist()
            ],
            batches=[self._batch(i, batch) for i, batch in enumerate(manifest["batches"])],
            batches_added=int(manifest["batches_added"]),
            statistics={
                (row["iteration"], as_label(json.loads(row["module_id"])), row["column"]): np.array(
                    [row[name] for name in MOMENTS], float
                )
                for row in statistics
            },
            counts={name: int(count) for name, count in manifest["counts"].items()},
            facts=dict(manifest["facts"]),
            errors=list(map(str, manifest["errors"])),
            notices=list(map(str, manifest["notices"])),
            findings=list(map(as_finding, manifest.get("findings", ()))),
            metrics=self._logs("metrics"),
            info_totals=self._logs("info_totals"),
        )

    def _logs(self, kind: str) -> dict[str, ByIteration]:
        logs = {}
        for number, series in enumerate(self._manifest.get(kind, ())):
            table = self._table(f"{kind}/{number}")
            values = np.array([column.to_numpy() for column in table.columns], float).T
            iterations = values[:, 0].astype(np.int64)
            if (np.diff(iterations) <= 0).any():
                raise ValueError(f"the iterations of its {kind} are out of order")
            logs[str(series)] = ByIteration(iterations, table.column_names[1:], values[:, 1:])
        return logs

    def _table(self, name: str) -> pa.Table:
        # Reading a whole member verifies its checksum.
        return read_table(self._archive.read(f"{name}.arrow"))

    def _index(self, name: str, known: list[str]) -> Fields:
        table = self._table(name)
        return {
            field: np.array([text.encode() for text in column.to_pylist()], "S")
            if column.type == pa.string()
            else column.to_numpy()
            for field, column in zip(table.column_names, table.columns)
            if field in known
        }

    def _block(self, name: str, rows: int) -> Block:
        columns = from_table(self._table(name))
        if any(len(column) != rows for column in columns.values()):
            raise ValueError(f"{name} does not have {rows} rows")
        return Block.of(columns, int(rows))

    def _batch(self, number: int, described: dict[str, Any]) -> StoredBatch:
        modules = (
            as_module(module, self._block(f"batches/{number}/{place}", module["rows"]))
            for place, module in enumerate(described["modules"])
        )
        return StoredBatch(int(described["iteration"]), tuple(modules))
