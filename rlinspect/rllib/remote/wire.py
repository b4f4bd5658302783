"""Pickling between the driver and a worker, where this package goes by another name."""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass
from typing import Any

import ray
from ray import cloudpickle

from ...tracebacks import readable, summary, traceback_text

WORKER_PREFIX = "_rlinspect_"
_PACKAGE = __name__.partition(".")[0]
_MAX_WHOLE_BYTES = 8_000_000


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package, dot, rest = module.partition(".")
        if package == "rlinspect" or package.startswith(WORKER_PREFIX):
            module = _PACKAGE + dot + rest
        return super().find_class(module, name)


def dumps(value: Any) -> bytes:
    return cloudpickle.dumps(value)


def loads(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


@dataclass(frozen=True)
class Failure:
    """An exception as data: raised inside a worker, it would take the worker out of service."""

    summary: str
    traceback: str
    # The nearest built-in class, since the exception's own may not exist on the driver.
    kind: type[Exception] = Exception

    @staticmethod
    def of(error: Exception) -> Failure:
        kind = next(c for c in type(error).__mro__ if c.__module__ == "builtins")
        return Failure(summary(error), traceback_text(error), kind)

    def __str__(self) -> str:
        return f"{self.summary}\n\n{readable(self.traceback)}"


class Parts(list[Any]):
    """The ObjectRefs of a large result, which the driver takes in one at a time."""


def serve(target: Any, request: bytes) -> bytes | list[Any]:
    """Run a pickled call on the worker's actor, and pickle its result or its failure."""
    try:
        function, arguments = loads(request)
        result = function(target, *arguments)
        if hasattr(result, "parts") and result.nbytes > _MAX_WHOLE_BYTES:
            return [ray.put(dumps(part)) for part in result.parts()]
        return dumps(result)
    except Exception as error:  # noqa: BLE001 - sent back to the driver
        return dumps(Failure.of(error))
