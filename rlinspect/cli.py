"""The `rlinspect` command. Each of its commands imports what it needs, since `run` needs little."""

from __future__ import annotations

import argparse
import io
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .errors import ArgumentError, RLInspectError
from .options import DEFAULTS
from .tracebacks import traceback_text

_PACKAGE = Path(__file__).parent
_RUNNING_LAB = "rlinspect.lab"
_RENDER_WORDS = {"true": True, "false": False, "eval": "eval"}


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


def _view(given: str, flags: Sequence[str]) -> int:
    """The kernel works in the user's folder, so that relative paths lead where the user expects."""
    from .disk.folder import Folder, address_of
    from .formats.paths import is_remote, local_path
    from .opening import is_loadable

    folder = Folder.at(given)
    if not (folder.is_recording() if is_remote(given) else local_path(given).exists()):
        raise ArgumentError(
            f"{folder} does not exist. Give a recording, or a dataset's file or folder."
        )
    opened = (
        "rlinspect.load({!r})" if is_loadable(given) else "rlinspect.browse(rlinspect.read({!r}))"
    )
    if folder.is_recording():
        opened = "rlinspect.load({!r}, follow=True)"
    code = f"import rlinspect\n\nins = {opened.format(address_of(given))}\nins"
    stem = f"view-{Path(folder.path).resolve().stem[:50]}"
    if os.access(Path.cwd(), os.W_OK):
        return _open_cell(code, Path.cwd(), stem, flags)
    with tempfile.TemporaryDirectory() as temporary:
        head = "# This notebook is deleted on exit.\n"
        head += f"import os\n\nos.chdir({str(Path.cwd())!r})\n"
        return _open_cell(head + code, Path(temporary), stem, flags)


def _open_cell(source: str, folder: Path, stem: str, flags: Sequence[str]) -> int:
    """Open the notebook that begins with `source`, and run that. A new one is kept only if saved."""
    import nbformat

    numbered = (f"{stem}-{number}" for number in itertools.count(2))
    for name in itertools.chain([stem], numbered):
        notebook = folder / f"{name}.ipynb"
        if not os.path.lexists(notebook):
            break
        if _first_cell(notebook) == source:
            return _open_lab(notebook, flags, _RUNNING_LAB)
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(source)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), notebook)
    # Set back, so that any save changes it, however coarse the file system's clock.
    os.utime(notebook, (earlier := time.time() - 10, earlier))
    written = notebook.stat().st_mtime_ns
    try:
        return _open_lab(notebook, flags, _RUNNING_LAB)
    finally:
        if notebook.is_file() and notebook.stat().st_mtime_ns == written:
            notebook.unlink()


def _first_cell(notebook: Path) -> str | None:
    try:
        return "".join(json.loads(notebook.read_bytes())["cells"][0]["source"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _open_lab(notebook: Path, flags: Sequence[str], module: str = "jupyterlab") -> int:
    # This Python goes first on PATH, so that it is the notebook's kernel.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    # Without a browser, the address that it prints would lead to the Launcher.
    start = f"--LabApp.default_url=/lab/tree/{quote(notebook.name)}"
    command = [sys.executable, "-m", module, start, *flags, notebook.name]
    with subprocess.Popen(command, cwd=notebook.parent, env={**os.environ, "PATH": path}) as lab:
        # Ctrl-C reaches JupyterLab too, which asks before it stops.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: lab.terminate())
    return lab.returncode


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rlinspect", epilog="With lab and view, other --flag=value options go to JupyterLab."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    lab = commands.add_parser("lab", help="copy the tutorials to DIR and open them in JupyterLab")
    lab.add_argument("folder", metavar="DIR", nargs="?", default="rlinspect-tutorials")
    view = commands.add_parser("view", help="open a recording or an offline dataset in JupyterLab")
    view.add_argument("path", metavar="PATH")

    run = commands.add_parser(
        "run",
        help="run a training script unchanged, and record it to a folder",
        usage="rlinspect run [options] (SCRIPT | -m MODULE) [ARGS]",
        allow_abbrev=False,
    )
    run.add_argument(
        "--path", metavar="DIR", help="a folder or URI; by default under rlinspect-runs"
    )
    run.add_argument("--disk", metavar="SIZE", help="the most that the folder may take (20GB)")
    run.add_argument(
        "--memory", metavar="SIZE", help="the most that is held for the checks (200MB)"
    )
    run.add_argument(
        "--sample-rate", "--sample_rate", type=float, metavar="SHARE", help="of episodes"
    )
    run.add_argument(
        "--render", type=_render, metavar="[eval|N]", help="keep frames, of all by default"
    )
    run.add_argument(
        "--state", type=_state, metavar="EXPRESSION", help="what to keep, such as env.state"
    )
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, default=[], help="run a module")
    run.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)

    check = commands.add_parser(
        "check",
        help="print a recording's counts and findings",
        epilog="Exits 1 on a finding of that severity or worse, and 2 if it could not look.",
    )
    check.add_argument("--json", action="store_true", help="print the findings as a JSON list")
    check.add_argument(
        "--fail-on", choices=["error", "warning", "note"], default="error", type=str.lower
    )
    check.add_argument(
        "--mute", metavar="CODE", action="append", default=[], help="leave out a code's findings"
    )
    export = commands.add_parser("export", help="write a recording's episodes to one file")
    export.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        required=True,
        help=".parquet, .rlinspect, .html, .mp4 or .gif",
    )
    export.add_argument("--filter", metavar="QUERY", help="which episodes, such as 'length > 100'")
    for reading in (check, export):
        reading.add_argument("path", metavar="PATH")
        reading.add_argument("--memory", metavar="SIZE", default=DEFAULTS["memory"])
    return parser


def _render(text: str) -> Any:
    return int(text) if text.isdecimal() else _RENDER_WORDS.get(text.lower(), text)


def _state(expression: str) -> Any:
    source = (
        expression if expression.lstrip().startswith("lambda") else f"lambda env: ({expression})"
    )
    try:
        return eval(source, {})
    except SyntaxError as error:
        raise argparse.ArgumentTypeError(
            f"{error.msg}. Give an expression such as env.state."
        ) from None


def _with_render_values(arguments: list[str]) -> list[str]:
    """A bare --render would take the script's name for its value."""
    return [
        "--render=true"
        if word == "--render" and not (after.isdecimal() or after.lower() in _RENDER_WORDS)
        else word
        for word, after in zip(arguments, [*arguments[1:], ""])
    ]


def _script(given: argparse.Namespace, arguments: list[str]) -> Callable[[], None]:
    from .running import prepare

    if not (count := len(given.module) + len(given.script)):
        raise ArgumentError("run needs a script. For example: rlinspect run train.py --lr 0.001")
    options = {name: value for name in DEFAULTS if (value := getattr(given, name)) is not None}
    command = arguments[-count:]
    command = command[command[0] == "--" :]
    return prepare(command, is_module=bool(given.module), path=options.pop("path", None), **options)


def _act(given: argparse.Namespace, flags: Sequence[str]) -> int:
    if given.command == "view":
        return _view(given.path, flags)
    if given.command == "lab":
        from .formats.paths import local_path

        return _open_lab(copy_tutorials(local_path(given.folder)), flags)
    from . import headless

    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on stderr. A user's names may not fit the encoding, as in a redirect on Windows.
        sys.stdout.reconfigure(errors="backslashreplace")
    if given.command == "check":
        return headless.check(
            given.path,
            memory=given.memory,
            as_json=given.json,
            fail_on=given.fail_on,
            muted=given.mute,
        )
    return headless.export(given.path, given.output, memory=given.memory, query=given.filter)


def main(arguments: Sequence[str] | None = None) -> int:
    parser, words = _parser(), list(sys.argv[1:] if arguments is None else arguments)
    given, flags = parser.parse_known_args(
        _with_render_values(words) if words[:1] == ["run"] else words
    )
    if flags and given.command not in ("lab", "view"):
        parser.error(
            f"{given.command} does not know {' '.join(flags)}. See rlinspect {given.command} -h."
        )
    try:
        if given.command != "run":
            return _act(given, flags)
        script = _script(given, words)
    except RLInspectError as error:
        parser.error(str(error))
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}. Give another path.")
    except Exception as error:  # noqa: BLE001 - Python's own exit code would mean a finding
        parser.exit(2, f"rlinspect hit a fault of its own.\n{traceback_text(error)}\n")
    # The script's exceptions are its own.
    script()
    return 0
