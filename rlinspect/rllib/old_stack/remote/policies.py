"""Hooks on all of an old-stack worker's policies, also on those that come later.

Self-play adds policies, and a PolicyMap past its capacity drops them and builds them again.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....capture.patches import Patches

# What the old stack calls the agent of a single-agent env.
ONLY_AGENT = "agent0"


class _WatchedCache(dict[str, Any]):
    """Stands in for a PolicyMap's dict of the policies that are in memory."""

    watchers: list[PolicyHooks]

    def __setitem__(self, policy_id: str, policy: Any) -> None:
        super().__setitem__(policy_id, policy)
        for watcher in self.watchers:
            watcher.hook(policy_id, policy)

    def __delitem__(self, policy_id: str) -> None:
        super().__delitem__(policy_id)
        for watcher in self.watchers:
            watcher.unhook(policy_id)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class PolicyHooks:
    def __init__(self, worker: Any, wrap: Callable[[Patches, str, Any], None]) -> None:
        """`wrap(patches, policy_id, policy)` puts the hooks on one policy."""
        self._map, self._wrap = worker.policy_map, wrap
        self.patches: dict[str, Patches] = {}
        if not hasattr(self._map.cache, "watchers"):
            self._map.cache = _WatchedCache(self._map.cache)
            self._map.cache.watchers = []
        self._map.cache.watchers.append(self)
        for policy_id, policy in self._map.cache.items():
            self.hook(policy_id, policy)

    def hook(self, policy_id: str, policy: Any) -> None:
        self.unhook(policy_id)
        self._wrap(self.patches.setdefault(policy_id, Patches()), policy_id, policy)

    def unhook(self, policy_id: str) -> None:
        self.patches.pop(policy_id, Patches()).undo()

    def undo(self) -> None:
        for policy_id in list(self.patches):
            self.unhook(policy_id)
        self._map.cache.watchers.remove(self)
        if not self._map.cache.watchers:
            self._map.cache = dict(self._map.cache)
