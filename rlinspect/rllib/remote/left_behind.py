"""A runner's last events, left in Ray's key-value store.

After an exception in a sample, RLlib ends a remote runner's process before it answers another call.
If the runner lives on, it and the driver may both ask for them, and whoever deletes them has them.
"""

from __future__ import annotations

import uuid

import ray
from ray.experimental import internal_kv

from ...model.outbox import Events
from . import wire

_NAMESPACE = "rlinspect"


def own_address() -> str | None:
    """This process's actor id, if it is an actor."""
    return ray.get_runtime_context().get_actor_id() if ray.is_initialized() else None


def leave(address: str, events: Events) -> bytes:
    """Returns the key to `claim` them with."""
    key = f"{address} {uuid.uuid4().hex}".encode()
    internal_kv._internal_kv_put(key, wire.dumps(events), namespace=_NAMESPACE)
    return key


def keys_by_address() -> dict[str, bytes]:
    keys = internal_kv._internal_kv_list(b"", namespace=_NAMESPACE)
    return {key.decode().partition(" ")[0]: key for key in keys}


def claim(key: bytes) -> Events:
    left = internal_kv._internal_kv_get(key, namespace=_NAMESPACE)
    mine = left is not None and internal_kv._internal_kv_del(key, namespace=_NAMESPACE)
    return wire.loads(left) if mine else Events()
