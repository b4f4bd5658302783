"""`rollout`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

from . import sharing  # noqa: F401 - its episodes need what that provides
from .capture.options import Options
from .episodes import Episodes
from .errors import ArgumentError
from .model.events import IterationEnded
from .options import checked_options
from .play.rollouts import Rollouts
from .randomness import kept_random_state
from .rllib.gap import every_gap
from .store.store import Store
from .whatif.branching import warn_of_crashes
from .whatif.seeds import checked_seeds, play_seeds
from .whatif.setups import Setup, policy_of, setups
from .whatif.what_if import require_count


def rollout(
    policy: Any,
    *,
    seeds: Iterable[int] = range(10),
    env: Any = None,
    explore: bool = False,
    state: Callable[[Any], Any] | None = None,
    render: bool = False,
    max_steps: int | None = None,
) -> Episodes:
    """Play one episode for each seed, acting as the algorithm's own evaluation does.

    It starts no learner and no runner, and changes nothing in an algorithm that it is given. A long
    rollout shares its seeds among Ray's workers if Ray is up. **A checkpoint is a pickle, and opening
    it runs its code, so give only one that you trust.**

    Args:
        policy: A checkpoint's path, an Algorithm, an Inspector, an RLModule, or a function from an
            observation to an action.
        seeds: Each goes to the env's `reset`, and decides the policy's exploration too.
        env: A Gymnasium id or a function that makes an env. By default, the config's.
        explore: Whether to sample actions as training does, or take the policy's best.
        state: Gets the unwrapped env after each reset and step; a copy of its result is kept.
        render: Whether to keep a frame of each step.
        max_steps: Episodes are truncated at this length.

    Returns:
        The episodes in the order of `seeds`, with the column `seed` in their summary.

    Raises:
        ArgumentError: An argument is not understood, or the env is not known without `env=`.
        FileError: The checkpoint is missing, or does not open.

    Examples:
        >>> checkpoint = algo.save()
        >>> algo.train()
        >>> rlinspect.rollout(algo).compare(rlinspect.rollout(checkpoint), ("new", "old")).pairs
    """
    listed = checked_seeds(seeds)
    require_count(1 if max_steps is None else max_steps, "max_steps")
    options = Options(2**62, **checked_options("rollout", state=state, render=bool(render)))
    with every_gap(), kept_random_state():
        own = policy_of(policy)
        if (make_env := own.env_maker(env)) is None:
            raise ArgumentError(
                "This policy comes with no env. Give env=, a Gymnasium id or a function that makes one."
            )
        with closing(Rollouts(own, make_env, options, explore, max_steps)) as rollouts:
            played = play_seeds(rollouts, listed)
    store = Store.of(*(event for events in played for event in events))
    store.take(IterationEnded(own.iteration))
    store.fit_budget()
    setups[store] = {"": Setup(own, make_env, state)}
    warn_of_crashes(episodes := Episodes(store))
    return episodes
