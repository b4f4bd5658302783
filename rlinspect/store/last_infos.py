"""Each episode's labels and the last value of each scalar info, as fields of the episode index."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..model.columns import Array, Column, Columns, Dense, Path, blobs, common_dtype, dense, encode
from ..model.copier import MAX_KEYS
from ..model.packet import ENV_T, INFO, LABELS, Block, under
from ..model.values import bracketed_name, exact_array, path_name
from .index import Fields, Index

_MAX_TEXT = 200


class LastInfos:
    def __init__(self, episodes: Index) -> None:
        self.names: dict[str, None] = {}
        self.text_bytes = 0
        self._paths: dict[str, Path] = {}
        self._episodes = episodes

    @property
    def infos(self) -> list[str]:
        """The names that are not those of labels."""
        return [name for name in self.names if (name,) not in LABELS]

    def get(self, name: str) -> tuple[Array, Array]:
        """Every episode's value, and whether it has one."""
        return self._episodes[name], self._episodes[f"has {name}"]

    def update(self, blocks: Sequence[Block], segments: Fields, owners: Array) -> None:
        """Take in new segments. `owners` gives the position of each one's episode."""
        found: dict[Path, list[tuple[Array, Array, Array]]] = defaultdict(list)
        for number, block in enumerate(blocks):
            infos = {p: c for p, c in block.columns.items() if _is_kept(p) and _is_scalar(c)}
            if not infos:
                continue
            mine = segments["block"] == number
            last = (segments["row"] + segments["length"])[mine]
            # A later segment's first row only repeats what the one before it ended with.
            first = (segments["row"] + (segments["t"] > 0))[mine]
            clock = block.columns.get(ENV_T)
            for path, column in infos.items():
                marked = np.where(column.mask(), np.arange(block.rows), -1)
                rows = np.maximum.accumulate(marked)[last]
                times = (rows + (segments["t"] - segments["row"])[mine])[rows >= first]
                who, rows = owners[mine][rows >= first], rows[rows >= first]
                values, scalar = _scalars(column.take(rows))
                when = clock.values[rows] if isinstance(clock, Dense) else times
                if scalar.any():
                    found[path].append((when[scalar], who[scalar], values[scalar]))
        for path, parts in found.items():
            self._assign(path, parts)

    def columns(self) -> Columns:
        """Every episode's values, by the infos' paths."""
        return {path: as_column(*self.get(name)) for name, path in self._paths.items()}

    def assign(self, path: Path, column: Column, owners: Array) -> None:
        """Take in one of those columns. `owners` gives the position of each row's episode."""
        values, present = as_field(column)
        if len(rows := np.flatnonzero(present)):
            self._assign(path, [(rows, owners[rows], values[rows])])

    def assign_named(self, name: str, values: Array, present: Array, owners: Array) -> None:
        """The same for a saved file's column, of which only the name is known."""
        if len(rows := np.flatnonzero(present)):
            self._assign_to(name, [(rows, owners[rows], values[rows])])

    def recount_text(self) -> None:
        fields = (self._episodes[name] for name in self.names)
        self.text_bytes = sum(_object_bytes(field) for field in fields)

    def _assign(self, path: Path, parts: list[tuple[Array, Array, Array]]) -> None:
        if self._paths.get(name := path_name(path), path) != path:
            name = bracketed_name(path)
        self._assign_to(name, parts)
        if name in self.names:
            self._paths[name] = path

    def _assign_to(self, name: str, parts: list[tuple[Array, Array, Array]]) -> None:
        arrays = [values for _, _, values in parts]
        if name not in self.names:
            if len(self.names) >= MAX_KEYS:
                return
            self.names[name] = None
            self._episodes.set_type(name, arrays[0].dtype)
            self._episodes.set_type(f"has {name}", bool)
        dtype = common_dtype([self._episodes[name], *arrays]) or np.dtype(object)
        if dtype != self._episodes[name].dtype:
            self._episodes.set_type(name, dtype)
            self.recount_text()
        # Where several agents report a key, the one that reported it last wins.
        order = np.argsort(np.concatenate([when for when, _, _ in parts]), kind="stable")
        who = np.concatenate([who for _, who, _ in parts])[order]
        field, has = self.get(name)
        changed = np.unique(who)
        self.text_bytes -= _object_bytes(field[changed[has[changed]]])
        field[who] = np.concatenate([array.astype(dtype) for array in arrays])[order]
        has[who] = True
        self.text_bytes += _object_bytes(field[changed])


def as_column(values: Array, present: Array) -> Column:
    """One of the fields, to be saved."""
    if values.dtype != object:
        return dense(values, present)
    return blobs("object", [encode("object", v) if p else None for v, p in zip(values, present)])


def as_field(column: Column) -> tuple[Array, Array]:
    if isinstance(column, Dense):
        return column.values, column.mask()
    return np.fromiter(column.tolist(), object, len(column)), column.mask()


def _is_kept(path: Path) -> bool:
    return under(path, INFO) or path in LABELS


def _is_scalar(column: Column) -> bool:
    return not column.shape if isinstance(column, Dense) else column.codec != "image"


def _scalars(column: Column) -> tuple[Array, Array]:
    if isinstance(column, Dense):
        return column.values, column.mask()
    values, scalar = np.zeros(len(column), object), np.zeros(len(column), bool)
    for row, value in enumerate(column.tolist()):
        if isinstance(value, (str, int, float, np.number, np.bool_)):
            long = isinstance(value, str) and len(value) > _MAX_TEXT
            values[row], scalar[row] = f"{str(value)[:_MAX_TEXT]}…" if long else value, True
    found = values[scalar].tolist()
    numbers = None if any(isinstance(v, str) for v in found) or not found else exact_array(found)
    if numbers is not None:
        values = np.zeros(len(column), numbers.dtype)
        values[scalar] = numbers
    return values, scalar


def _object_bytes(values: Array) -> int:
    return sum(map(sys.getsizeof, values)) if values.dtype == object else 0
