"""The %rlinspect line magic."""

from __future__ import annotations

import argparse
import shlex
import sys
from typing import Any, NoReturn

from .attaching import attach, attached_to
from .capture.wrappers import Recorded
from .episodes import Episode, Episodes
from .errors import ArgumentError, suggestion
from .exporting import export_table, require_variable_name
from .inspector import Inspector
from .namespace import variables
from .opening import browse
from .rllib.recognise import is_algorithm

_COMMANDS = ("export", "status", "check", "detach")
_USAGE = """\
%rlinspect [NAME] [--view VIEW] [--memory SIZE] [--render]   attach if need be, show the dashboard
%rlinspect export [NAME] [-o VAR]                            the step table of Episodes or the selection
%rlinspect status|check|detach [NAME]

NAME is an Algorithm, a recorded env, an Inspector or Episodes. It can be left out if there is one."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ArgumentError(f"%rlinspect: {message}. Write one of:\n{_USAGE}")


def _parse(line: str) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        parser.error(str(error))
    command = words.pop(0) if words and words[0] in _COMMANDS else "show"
    parser.add_argument("name", nargs="?")
    parser.add_argument("-h", "--help", action="store_true")
    if command == "show":
        parser.add_argument("--view")
        parser.add_argument("--memory")
        parser.add_argument("--render", action="store_const", const=True)
    elif command == "export":
        parser.add_argument("-o", dest="output")
    return parser.parse_args(words, argparse.Namespace(command=command))


def _as_target(value: Any) -> Any:
    if is_algorithm(value):
        return attached_to(value) or value
    if isinstance(value, Recorded):
        return value.inspector
    return value if isinstance(value, Inspector) else None


def _target(name: str | None, namespace: dict[str, Any]) -> Any:
    """The Inspector meant, or the Algorithm if it has none yet."""
    targets = {key: _as_target(value) for key, value in variables(namespace).items()}
    found = {key: target for key, target in targets.items() if target is not None}
    if name in found:
        return found[name]
    if name in namespace:
        # A hidden name, or else `attach` explains what is wrong with the value.
        value = namespace[name]
        if isinstance(value, Episodes):
            return browse(value)
        return value if isinstance(value, Inspector) else attach(value)
    if name is not None:
        raise ArgumentError(
            f"%rlinspect found no variable {name!r}.{suggestion(name, [*found, *_COMMANDS])} "
            "Name an Algorithm or an Inspector."
        )
    # An inspector that has been detached gives way to anything live.
    live = {k: v for k, v in found.items() if not isinstance(v, Inspector) or v._workspace.source}
    candidates = {id(value): (key, value) for key, value in (live or found).items()}
    if not candidates:
        raise ArgumentError(
            "%rlinspect found no Algorithm or Inspector in the notebook. "
            "Build one first: algo = config.build_algo()."
        )
    names = [key for key, _ in candidates.values()]
    if len(names) > 1:
        raise ArgumentError(
            f"%rlinspect found several: {', '.join(names)}. Name one, as in: %rlinspect {names[0]}"
        )
    return found[names[0]]


def _show(target: Any, arguments: argparse.Namespace) -> Inspector:
    options = {k: v for k in ("memory", "render") if (v := getattr(arguments, k)) is not None}
    if isinstance(target, Inspector) and options:
        target = target._live("Changing --memory or --render").algo
    inspector = target if isinstance(target, Inspector) else attach(target, **options)
    if arguments.view is not None:
        inspector.dashboard.show(arguments.view)
    return inspector


def _export(episodes: Episodes | Episode, output: str | None, namespace: dict[str, Any]) -> Any:
    if output is not None:
        require_variable_name(output)
    if not len(episodes):
        raise ArgumentError(
            "No episodes are selected, so there is nothing to export. Select some in the "
            "dashboard, or assign them: ins.selection = ins.episodes.best(5)."
        )
    table = episodes.to_dataframe()
    if output is None:
        return table
    export_table(namespace, output, table, chosen=True)
    return None


def run(line: str, namespace: dict[str, Any]) -> Any:
    arguments = _parse(line)
    if arguments.help:
        sys.stdout.write(f"{_USAGE}\n")
        return None
    if arguments.command == "export" and isinstance(
        namespace.get(arguments.name), (Episodes, Episode)
    ):
        return _export(namespace[arguments.name], arguments.output, namespace)
    target = _target(arguments.name, namespace)
    if arguments.command == "show":
        return _show(target, arguments)
    if not isinstance(target, Inspector):
        raise ArgumentError(
            f"%rlinspect {arguments.command} needs a recording, and this algorithm has none. "
            "Run %rlinspect first to attach."
        )
    if arguments.command == "export":
        return _export(target.selection, arguments.output, namespace)
    if arguments.command == "status":
        return target.status
    if arguments.command == "check":
        return target.check()
    target.detach()
    return None


def load_ipython_extension(shell: Any) -> None:
    """Register %rlinspect. IPython calls this for `%load_ext rlinspect`."""

    def rlinspect(line: str) -> Any:
        return run(line, shell.user_ns)

    rlinspect.__doc__ = _USAGE
    shell.register_magic_function(rlinspect, "line")
