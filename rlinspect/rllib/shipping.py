"""Calls into Ray actors that carry their own code, so that workers need not have rlinspect."""

from __future__ import annotations

import functools
import hashlib
import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from ..errors import ArgumentError, RLInspectError, UserFunctionError
from .remote import wire

# What the files in remote/ may import beside each other.
SHARED = ("store/batches.py", "store/columns.py", "store/packet.py", "store/values.py")


@functools.cache
def _bootstrap() -> Callable[[Any, bytes], bytes]:
    root = Path(__file__).parents[1]
    files = [*(root / name for name in SHARED), *sorted(root.glob("rllib/remote/[!_]*.py"))]
    sources = {
        ".".join(f.relative_to(root).with_suffix("").parts): f.read_text("utf-8") for f in files
    }
    packed = zlib.compress(json.dumps(sources).encode())
    package = wire.WORKER_PREFIX + hashlib.sha256(packed).hexdigest()[:12]

    # A closure is pickled by value. This one names nothing but the standard library.
    def run(actor: Any, request: bytes) -> bytes:
        import importlib
        import importlib.util
        import sys

        entry = f"{package}.rllib.remote.wire"
        if entry not in sys.modules:
            texts = {f"{package}.{k}": v for k, v in json.loads(zlib.decompress(packed)).items()}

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
                    name = module.__name__
                    exec(compile(texts.get(name, ""), f"<{name}>", "exec"), vars(module))

            finder: Any = Finder()
            sys.meta_path.insert(0, finder)
            try:
                for name in texts:
                    importlib.import_module(name)
            finally:
                sys.meta_path.remove(finder)
        return sys.modules[entry].serve(actor, request)

    return run


def submit(handle: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    """Start `function(actor, *arguments)` behind the actor's other calls. Returns an ObjectRef.

    RLlib's own `foreach_*` would lose the result on a timeout, and drop the actor on an error.
    """
    return handle.__ray_call__.remote(_bootstrap(), wire.dumps((function, arguments)))


def receive(ref: Any) -> Any:
    """The result of a submitted call, or its `Failure`. Raises if the actor has died."""
    return wire.loads(ray.get(ref))


def require_picklable(function: object, name: str) -> None:
    try:
        wire.dumps(function)
    except Exception as error:
        raise ArgumentError(
            f"{name} has to travel to Ray's workers, but it cannot be pickled: {error}. Make it "
            "use only its argument and plain values, not the algorithm or the inspector."
        ) from error


def user_error(failure: wire.Failure, what: str) -> RLInspectError:
    """An error that `except` clauses for the original's built-in class catch too."""
    message = f"{what} raised {failure}"
    try:
        bases = (UserFunctionError, failure.kind)
        return type("UserFunctionError", bases, {"__str__": lambda _: message})(message)
    except TypeError:
        return UserFunctionError(message)
