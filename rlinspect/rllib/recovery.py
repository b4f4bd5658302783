"""Makes an algorithm fit to train again after an exception cut an iteration short."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .connection import Connection


def restart_episodes(group: Any) -> None:
    """Have each runner reset its envs before it samples again. This waits for none of them."""
    group.foreach_env_runner(
        lambda runner: setattr(runner, "_needs_initial_reset", True), timeout_seconds=0
    )


@contextmanager
def recovering(connection: Connection) -> Iterator[None]:
    """Restart the running episodes if the block raises.

    A local runner may have stopped halfway through an env step. And a chunk that was sampled but
    never reached the replay buffer would make the buffer refuse the chunk that follows it.
    """
    algo = connection.algo
    groups = [algo.env_runner_group, algo.eval_env_runner_group] if connection.new_stack else []
    groups = [group for group in groups if group is not None]
    for group in groups:
        if _stopped_mid_step(group.local_env_runner):
            restart_episodes(group)
    try:
        yield
    except BaseException:
        with connection.guarded():
            for group in [] if connection.closed else groups:
                restart_episodes(group)
            # This buffer forgets a draw only when its priorities come back.
            getattr(algo.local_replay_buffer, "_module_to_last_sampled_indices", {}).clear()
        raise


def _stopped_mid_step(runner: Any) -> bool:
    """True after an interrupt in the user's own `algo.train()`."""
    started = not getattr(runner, "_needs_initial_reset", True)
    return started and runner._cached_to_module is None
