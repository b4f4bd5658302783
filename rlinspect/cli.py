"""The `rlinspect` command."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nbformat

from .errors import RLInspectError
from .formats.paths import local_path
from .formats.recording import is_recording

_PACKAGE = Path(__file__).parent


def copy_tutorials(folder: Path) -> Path:
    """Copy the tutorials that `folder` lacks, and return the first. No file is overwritten."""
    # A wheel has them inside the package, and a checkout beside it.
    home = next(d for d in (_PACKAGE / "notebooks", _PACKAGE.parent / "notebooks") if d.is_dir())
    tutorials = sorted(home.glob("*.ipynb"))
    folder.mkdir(parents=True, exist_ok=True)
    for tutorial in tutorials:
        if not os.path.lexists(folder / tutorial.name):
            shutil.copyfile(tutorial, folder / tutorial.name)
    return folder / tutorials[0].name


def _view(path: Path, flags: Sequence[str]) -> int:
    """The kernel works in the user's folder, so that relative paths lead where the user expects."""
    recording = path.is_file() and is_recording(path)
    opened = "rlinspect.load({!r})" if recording else "rlinspect.browse(rlinspect.read({!r}))"
    code = f"import rlinspect\n\nins = {opened.format(str(path.absolute()))}\nins"
    stem = f"view-{path.resolve().stem[:50]}"
    if os.access(Path.cwd(), os.W_OK):
        return _open_cell(f"# Press Shift+Enter.\n{code}", Path.cwd(), stem, flags)
    with tempfile.TemporaryDirectory() as folder:
        head = "# Press Shift+Enter. This notebook is deleted on exit.\n"
        head += f"import os\n\nos.chdir({str(Path.cwd())!r})\n"
        return _open_cell(head + code, Path(folder), stem, flags)


def _open_cell(source: str, folder: Path, stem: str, flags: Sequence[str]) -> int:
    """Open the notebook that begins with `source`. A new one is kept only if it gets saved."""
    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    for name in itertools.chain([stem], numbered):
        notebook = folder / f"{name}.ipynb"
        if not os.path.lexists(notebook):
            break
        if _first_cell(notebook) == source:
            return _open_lab(notebook, flags)
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(source)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), notebook)
    written = notebook.read_bytes()
    try:
        return _open_lab(notebook, flags)
    finally:
        if notebook.is_file() and notebook.read_bytes() == written:
            notebook.unlink()


def _first_cell(notebook: Path) -> str | None:
    try:
        return "".join(json.loads(notebook.read_bytes())["cells"][0]["source"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _open_lab(notebook: Path, flags: Sequence[str]) -> int:
    # This Python goes first on PATH, so that it is the notebook's kernel.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    command = [sys.executable, "-m", "jupyterlab", *flags, notebook.name]
    with subprocess.Popen(command, cwd=notebook.parent, env={**os.environ, "PATH": path}) as lab:
        # Ctrl-C reaches JupyterLab too, which asks before it stops.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: lab.terminate())
    return lab.returncode


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "rlinspect", epilog="Other --flag=value options go to JupyterLab."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    lab = commands.add_parser("lab", help="copy the tutorials to DIR and open them in JupyterLab")
    lab.add_argument("folder", metavar="DIR", nargs="?", default="rlinspect-tutorials")
    view = commands.add_parser("view", help="open a recording or an offline dataset in JupyterLab")
    view.add_argument("path", metavar="PATH")
    given, flags = parser.parse_known_args(arguments)
    try:
        if given.command == "lab":
            return _open_lab(copy_tutorials(local_path(given.folder)), flags)
        path = local_path(given.path)
        if not path.exists():
            parser.error(
                f"{path} does not exist. Give a saved recording, or a dataset's file or folder."
            )
        return _view(path, flags)
    except RLInspectError as error:
        parser.error(str(error))
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}. Give another path.")
