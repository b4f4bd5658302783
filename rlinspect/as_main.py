"""Runs a script or a module in this process, as the `python` command would.

`runpy`'s public calls take `__main__` away again when the script returns. Its threads and exit
handlers could then no longer pickle what it has defined.
"""

from __future__ import annotations

import builtins
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

# What `python -m` itself calls.
_run_module = runpy._run_module_as_main  # type: ignore[attr-defined]


def run_as_main(target: str, arguments: Sequence[str], *, is_module: bool) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv, path = [target, *arguments], Path(target).absolute()
    if is_module:
        sys.path[0] = str(Path.cwd())
        _run_module(target)
    elif pkgutil.get_importer(str(path)):
        # A folder or a zip file.
        sys.path[0] = str(path)
        _run_module("__main__", alter_argv=False)
    else:
        sys.path[0] = str(path.resolve().parent)
        main.__file__, main.__loader__ = str(path), SourceFileLoader("__main__", str(path))
        with path.open("rb") as file:
            code = pkgutil.read_code(file)
        exec(code or compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))
