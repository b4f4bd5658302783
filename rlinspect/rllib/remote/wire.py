"""Pickling between the driver and a worker, where this package goes by another name."""

from __future__ import annotations

import io
import pickle
from typing import Any

import ray
from ray import cloudpickle

from ...model.outbox import Events
from ...tracebacks import Failure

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


class Parts(list[Any]):
    """The ObjectRefs of a large result, which the driver takes in one at a time."""


def serve(target: Any, request: bytes | list[Any]) -> bytes | list[Any]:
    """Run a pickled call on the worker's actor, and pickle its result or its failure."""
    try:
        function, arguments = loads(ray.get(request[0]) if isinstance(request, list) else request)
        result = function(target, *arguments)
        if isinstance(result, Events) and result.nbytes > _MAX_WHOLE_BYTES:
            return [ray.put(dumps(part)) for part in result.parts()]
        return dumps(result)
    except Exception as error:  # noqa: BLE001 - sent back to the driver
        return dumps(Failure.of(error))
