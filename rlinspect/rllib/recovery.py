"""Makes an algorithm fit to train again after an exception cut an iteration short."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .new_stack.buffer_internals import forget_draws
from .remote.internals import has_started, local_learner

if TYPE_CHECKING:
    from .connection import Connection


def restart_episodes(group: Any) -> None:
    """Have each runner reset its envs before it samples again. This waits for none of them."""

    # A closure is pickled by value, and the runners need not have this package.
    def restart(runner: Any) -> None:
        if not getattr(runner, "_needs_initial_reset", True):
            # An initial reset seeds the envs, which would then repeat their first episodes.
            runner._needs_initial_reset, runner._seed = True, None

    group.foreach_env_runner(restart, timeout_seconds=0)


@contextmanager
def recovering(connection: Connection) -> Iterator[None]:
    """Restart the running episodes if the block raises.

    A local runner may have stopped halfway through an env step. And a chunk that was sampled but
    never reached the replay buffer would make the buffer refuse the chunk that follows it.
    """
    algo = connection.algo
    groups = [g for g in (algo.env_runner_group, algo.eval_env_runner_group) if g is not None]
    restart = restart_episodes if connection.new_stack else _restart_ended_sampler
    for group in groups:
        if not connection.new_stack or _stopped_mid_step(group.local_env_runner):
            restart(group)
    try:
        yield
    except BaseException:
        with connection.guarded():
            for group in [] if connection.closed else groups:
                restart(group)
            forget_draws(algo.local_replay_buffer)
            _forget_td_errors(algo)
        raise


def _forget_td_errors(algo: Any) -> None:
    """An update that was cut short leaves them logged, and the next would return too many."""
    learner = local_learner(algo)
    if learner is not None and algo.local_replay_buffer is not None:
        learner.metrics.reduce()


def _stopped_mid_step(runner: Any) -> bool:
    """True after an interrupt in the user's own `algo.train()`."""
    return has_started(runner) and runner._cached_to_module is None


def _restart_ended_sampler(group: Any) -> None:
    """The old stack samples in a generator, which an exception ends for good."""
    worker = group.local_env_runner
    sampler: Any = getattr(worker, "sampler", None)
    if not hasattr(sampler, "_env_runner") or sampler._env_runner.gi_frame is not None:
        return
    stepper, envs = sampler._env_runner_obj, worker.async_env
    for index in stepper._active_episodes:
        for policy in worker.policy_map.cache.values():
            policy.agent_connectors.reset(index)
    stepper._active_episodes.clear()
    stepper._batch_builders.clear()
    # Each kind of env resets itself at the next poll.
    for state in getattr(envs, "env_states", ()):
        state.initialized = False
    if hasattr(envs, "first_reset_done"):
        envs._init_env_state()
        envs.first_reset_done = False
    sampler._env_runner = stepper.run()
