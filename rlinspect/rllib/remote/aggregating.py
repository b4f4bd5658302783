"""The hook on an aggregator actor. It has each batch say which steps it was made from."""

from __future__ import annotations

from typing import Any

import ray

from ...model.events import Fault
from ...model.outbox import Events, Outbox
from ...model.values import to_numpy
from .connector_hooks import hooked
from .lineage import Chunk
from .numbering import ROW

MARKER = "_rlinspect_aggregator_tap"
# A batch's attribute: the chunks, and by module each row's number. Ray's own pickling carries it,
# so it holds plain values.
LINEAGE = "rlinspect_lineage"


class AggregatorTap:
    def __init__(self, actor: Any) -> None:
        self.outbox = Outbox()
        self._actor, self._connector = actor, actor._learner_connector
        self._chunks: list[Chunk] = []
        setattr(actor, MARKER, self)

    def get_batch(self, episode_refs: list[Any]) -> Any:
        self._actor._learner_connector, self._chunks = self._connect, []
        try:
            batch = self._actor.get_batch(episode_refs)
        finally:
            self._actor._learner_connector = self._connector
        parts = batch.policy_batches.items()
        numbers = {name: to_numpy(part.pop(ROW)) for name, part in parts if ROW in part}
        if self._chunks:
            setattr(batch, LINEAGE, (self._chunks, numbers))
        return batch

    def _connect(self, *, episodes: list[Any], **rest: Any) -> Any:
        with hooked(self._connector, episodes, self.outbox.report) as self._chunks:
            return self._connector(episodes=episodes, **rest)


def exchange(actor: Any) -> Events:
    """What has gone wrong since the last call, putting a tap in if need be."""
    if not hasattr(actor, "_learner_connector"):
        text = "Batch rows name no step: this version's aggregator actors lack _learner_connector."
        return Events([Fault("notice", "no-lineage", text)])
    return (getattr(actor, MARKER, None) or AggregatorTap(actor)).outbox.drain()


def make_batch(actor: Any, episodes: list[Any]) -> Any:
    for episode in episodes:
        # A short chunk can leave an agent no step, and connectors fail on that.
        for agent, own in list(getattr(episode, "agent_episodes", {}).items()):
            if not len(own):
                episode._del_agent(agent)
    return getattr(actor, MARKER, actor).get_batch([ray.put(episodes)])


def remove_tap(actor: Any) -> Events:
    tap = vars(actor).pop(MARKER, None)
    return tap.outbox.drain() if tap else Events()
