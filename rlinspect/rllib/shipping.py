"""Calls into Ray actors that carry their own code, so that workers need not have rlinspect."""

from __future__ import annotations

import ast
import functools
import hashlib
import json
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from ..errors import ArgumentError, RLInspectError, UserFunctionError
from ..tracebacks import Failure
from .remote import wire

# What runners and learners are sent, and what other actors are, beside all that those import.
_FOR_WORKERS = ("rllib.remote.", "rllib.old_stack.remote.")
RECIPIENTS = {
    "worker": _FOR_WORKERS,
    "trial": (*_FOR_WORKERS, "rllib.in_trial", "rllib.trial_writing"),
    "rollout": (
        "rllib.remote.wire",
        "rllib.policies.on_actor",
        "rllib.policies.bare_modules",
        "rllib.old_stack.player",
    ),
}
# Ray passes an argument of over 100 KB through its object store. If the actor has the port of one
# that has just died, the word that the argument has arrived can be lost, and the actor hangs.
_MAX_ARGUMENT_BYTES = 90_000


def _all_sources() -> dict[str, str]:
    """The text of rlinspect's modules, by their names inside the package."""
    # In a trial, this package has no files.
    if shipped := getattr(sys.modules[__name__.partition(".")[0]], "SOURCES", None):
        return shipped
    root = Path(__file__).parents[1]
    files = sorted(root.rglob("[!_]*.py"))
    return {
        ".".join(f.relative_to(root).with_suffix("").parts): f.read_text("utf-8") for f in files
    }


def sources(to: str) -> dict[str, str]:
    """The modules to ship. Each package's `__init__` is left out, so none may be imported from."""
    everything = _all_sources()
    wanted = [n for n in everything if n.startswith(RECIPIENTS[to])]
    for name in wanted:
        for node in ast.parse(everything[name]).body:
            if isinstance(node, ast.ImportFrom) and node.level:
                home = [*name.split(".")[: -node.level], *filter(None, [node.module])]
                named = {".".join(home), *(".".join([*home, alias.name]) for alias in node.names)}
                wanted += sorted((named & everything.keys()).difference(wanted))
    return {name: everything[name] for name in wanted}


@functools.cache
def _bootstrap(to: str) -> tuple[Callable[..., Any], list[bytes]]:
    """The function that an actor runs, and the packed sources to call it with."""
    packed = zlib.compress(json.dumps(sources(to)).encode())
    package = wire.WORKER_PREFIX + hashlib.sha256(packed).hexdigest()[:12]

    # A closure is pickled by value. This one names nothing but the standard library.
    def run(actor: Any, request: Any, *pieces: bytes) -> Any:
        import importlib
        import importlib.util
        import linecache

        entry = f"{package}.rllib.remote.wire"
        if entry not in sys.modules:
            shipped = json.loads(zlib.decompress(b"".join(pieces)))
            texts = {f"{package}.{name}": text for name, text in shipped.items()}

            class Finder:
                def find_spec(self, name: str, *_: Any) -> Any:
                    if name.partition(".")[0] != package:
                        return None
                    loader: Any = self
                    return importlib.util.spec_from_loader(
                        name, loader, is_package=name not in texts
                    )

                def create_module(self, _: Any) -> None:
                    return None

                def exec_module(self, module: Any) -> None:
                    text, file = texts.get(module.__name__, ""), f"<{module.__name__}>"
                    # This gives tracebacks their source lines.
                    linecache.cache[file] = len(text), None, text.splitlines(True), file
                    exec(compile(text, file, "exec"), vars(module))

            finder: Any = Finder()
            sys.meta_path.insert(0, finder)
            try:
                for name in texts:
                    importlib.import_module(name)
            finally:
                sys.meta_path.remove(finder)
            vars(sys.modules[package])["SOURCES"] = shipped
        return sys.modules[entry].serve(actor, request)

    starts = range(0, len(packed), _MAX_ARGUMENT_BYTES)
    return run, [packed[start : start + _MAX_ARGUMENT_BYTES] for start in starts]


def submit(handle: Any, function: Callable[..., Any], *arguments: Any, to: str = "worker") -> Any:
    """Start `function(actor, *arguments)` behind the actor's other calls. Returns an ObjectRef.

    RLlib's own `foreach_*` would lose the result on a timeout, and drop the actor on an error.
    """
    run, pieces = _bootstrap(to)
    request = wire.dumps((function, arguments))
    # Inside a list, a reference is no argument that Ray waits for.
    sent = request if len(request) <= _MAX_ARGUMENT_BYTES else [ray.put(request)]
    return handle.__ray_call__.remote(run, sent, *pieces)


def notify(handle: Any, attribute: str, method: str, value: int) -> None:
    """Call a method of an object that was shipped to the actor earlier, if it is still there."""
    handle.__ray_call__.remote(
        lambda actor: (
            hasattr(actor, attribute) and getattr(getattr(actor, attribute), method)(value)
        )
    )


def receive(ref: Any, timeout: float | None = None) -> Any:
    """A submitted call's result, its `Parts` or its `Failure`. Raises if the actor has died."""
    sent = ray.get(ref, timeout=timeout)
    return wire.Parts(sent) if isinstance(sent, list) else wire.loads(sent)


def require_picklable(function: object, name: str) -> None:
    try:
        wire.dumps(function)
    except Exception as error:
        raise ArgumentError(
            f"{name} has to travel to Ray's workers, but it cannot be pickled: {error}. Make it "
            "use only its argument and plain values, not the algorithm or the inspector."
        ) from error


def user_error(failure: Failure, what: str) -> RLInspectError:
    """An error that `except` clauses for the original's built-in class catch too."""
    message = f"{what} raised {failure}"
    try:
        bases = (UserFunctionError, failure.kind)
        return type("UserFunctionError", bases, {"__str__": lambda _: message})(message)
    except TypeError:
        return UserFunctionError(message)
