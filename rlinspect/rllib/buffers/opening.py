"""Which algorithms have a buffer that can be edited, and the way into it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..new_stack.buffer import requirements as new_stack
from ..old_stack.buffer import requirements as old_stack
from .contents import AnyContents

if TYPE_CHECKING:
    from ..connection import Connection


def obstacle(connection: Connection) -> str | None:
    """Why the algorithm's buffer cannot be edited, or None if it can."""
    algo, family = connection.algo, _family(connection)
    name, buffer = type(algo).__name__, algo.local_replay_buffer
    if algo.config.is_offline:
        return (
            f"This {name} trains on offline datasets, not on a replay buffer. Change them with "
            "ins.offline, and see what it trained on in ins.batches."
        )
    if getattr(algo, "replay_buffer", buffer) is not buffer:
        return (
            f"{name} keeps a replay buffer of its own, which rlinspect cannot edit. "
            "ins.episodes shows what goes into it."
        )
    if buffer is None:
        return (
            f"{name} has no replay buffer: it is on-policy, so it trains on each batch of fresh "
            "samples and then drops it. ins.batches shows those batches as the loss saw them."
        )
    if type(buffer) not in family.KNOWN:
        return (
            f"rlinspect does not know the replay buffer {type(buffer).__name__}, and an edit could "
            f"corrupt it. It edits {', '.join(known.__name__ for known in family.KNOWN)}: set one "
            "of them as the type in replay_buffer_config."
        )
    for part, needs in family.needs(algo):
        if missing := [need for need in needs if not hasattr(part, need)]:
            return (
                f"The replay buffer cannot be edited, because {type(part).__name__} lacks "
                f"{', '.join(missing)}. Install a version of Ray that rlinspect supports."
            )
    return family.obstacle(algo)


def hook(connection: Connection) -> AnyContents:
    return _family(connection).hook(connection)


def _family(connection: Connection) -> Any:
    return new_stack if connection.new_stack else old_stack
