"""The `rlinspect` command."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nbformat

_PACKAGE = Path(__file__).parent
# The first file of every recording is a zip entry.
_ZIP_SIGNATURE = b"PK\x03\x04"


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


def viewer_notebook(path: Path, folder: Path) -> Path:
    """Write a notebook whose one cell opens the recording or dataset at `path`."""
    opened = (
        "rlinspect.load({!r})" if _is_recording(path) else "rlinspect.browse(rlinspect.read({!r}))"
    )
    code = (
        "# Press Shift+Enter. This notebook is deleted on exit.\n"
        f"import rlinspect\n\nins = {opened.format(str(path.absolute()))}\nins"
    )
    cells = [nbformat.v4.new_code_cell(code)]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "view.ipynb")
    return folder / "view.ipynb"


def _is_recording(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE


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
    lab.add_argument("folder", metavar="DIR", nargs="?", type=Path, default="rlinspect-tutorials")
    view = commands.add_parser("view", help="open a recording or an offline dataset in JupyterLab")
    view.add_argument("path", metavar="PATH", type=Path)
    given, flags = parser.parse_known_args(arguments)
    try:
        if given.command == "lab":
            return _open_lab(copy_tutorials(given.folder), flags)
        if not given.path.exists():
            parser.error(
                f"{given.path} does not exist. Give a saved recording, or a dataset's file or folder."
            )
        with tempfile.TemporaryDirectory() as folder:
            return _open_lab(viewer_notebook(given.path, Path(folder)), flags)
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}. Give another path.")
