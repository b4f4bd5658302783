"""The bar under the episodes: what is selected, and where it can be exported to."""

from __future__ import annotations

import itertools
import os
import warnings
from functools import partial
from typing import TypedDict

from ..episodes import Episodes
from ..episodes.exports import EXPORTS
from ..errors import ArgumentError, NotFoundError, RLInspectWarning, UnsupportedError
from ..exporting import export_table, free_name, holds_export
from ..formats.paths import local_path
from ..namespace import running_shell
from ..sizes import format_bytes
from ..workspace import Workspace
from .view import Host

_TABLE, _MINARI = "table", "minari"
_KINDS = {
    _TABLE: "DataFrame",
    **{ending: export.title for ending, export in EXPORTS.items()},
    _MINARI: "Minari dataset",
}


class ExportBar(TypedDict):
    episodes: int
    steps: int
    kinds: list[tuple[str, str]]
    kind: str
    # The variable, file or dataset to export to, and the Python and the size of the export just made.
    name: str
    code: str
    result: str


class Exporter:
    def __init__(self, dashboard: Host, workspace: Workspace) -> None:
        self._dashboard, self._workspace = dashboard, workspace
        self.kind = _TABLE
        self.code = self._result = self._variable = ""

    def export(self, name: str, *, typed: bool) -> None:
        selection = self._workspace.selection
        if not len(selection):
            raise NotFoundError("No episodes are selected, so nothing was exported.")
        source = f"{self._dashboard.inspector_name()}.selection"
        if self.kind == _TABLE:
            self._result = self._to_variable(selection, name, typed=typed)
            self.code = f"{name} = {source}.to_dataframe()"
            return
        call = "to_minari" if self.kind == _MINARI else EXPORTS[self.kind].call
        if self.kind != _MINARI:
            name += self.kind * (not name.lower().endswith(self.kind))
            if os.path.lexists(local_path(name)):
                raise ArgumentError(f"{name} exists already. Give another name.")
        write = partial(self._write, selection, call, name, f"{source}.{call}({name!r})")
        if call == "to_video":
            # It may need a replay, which waits for the end of a train step.
            self._dashboard.in_gap("write the video", write)
        else:
            write()

    def payload(self) -> ExportBar:
        lengths = self._workspace.selected.column("length")
        return {
            "episodes": len(lengths),
            "steps": int(lengths.sum()),
            "kinds": list(_KINDS.items()),
            "kind": self.kind,
            "name": self._suggestion(),
            "code": self.code,
            "result": self._result,
        }

    def _write(self, selection: Episodes, call: str, name: str, code: str) -> None:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RLInspectWarning)
            getattr(selection, call)(name)
        size = "" if call == "to_minari" else f", {format_bytes(local_path(name).stat().st_size)}"
        notes = [str(each.message) for each in caught if each.category is RLInspectWarning]
        self.code, self._result = code, " ".join([f"Written{size}.", *notes])

    def _to_variable(self, selection: Episodes, name: str, *, typed: bool) -> str:
        if (shell := running_shell()) is None:
            raise UnsupportedError(
                "There is no notebook to export to. Use selection.to_dataframe()."
            )
        table = selection.to_dataframe()
        export_table(shell.user_ns, name, table, chosen=typed)
        self._variable = name
        return f"{len(table):,} rows × {table.shape[1]} columns"

    def _suggestion(self) -> str:
        if self.kind == _MINARI:
            return "episodes-v0"
        if self.kind != _TABLE:
            names = (f"episodes{n if n > 1 else ''}{self.kind}" for n in itertools.count(1))
            return next(name for name in names if not os.path.lexists(name))
        namespace = shell.user_ns if (shell := running_shell()) else {}
        return (
            self._variable
            if holds_export(namespace, self._variable)
            else free_name(namespace, "df")
        )
