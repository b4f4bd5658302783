"""Plays a rollout's seeds, here and on Ray's actors."""

from __future__ import annotations

import numbers
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import islice
from typing import Any

from ..errors import ArgumentError
from ..model.outbox import Events
from ..play.rollouts import Rollouts
from ..progress import progress_bar
from ..rllib.recognise import is_ray_up

_MAX_SEEDS = 1_000_000
# An actor takes some seconds to import torch.
_WORTH_SHARING_SECONDS = 5.0


def checked_seeds(seeds: Any) -> list[int]:
    cure = "Give different whole numbers from 0 up, such as range(20) or [3, 7]."
    if not isinstance(seeds, Iterable) or isinstance(seeds, (str, bytes)):
        raise ArgumentError(f"seeds={seeds!r} is not a list of seeds. {cure}")
    listed = list(islice(seeds, _MAX_SEEDS + 1))
    if not 0 < len(listed) <= _MAX_SEEDS:
        raise ArgumentError(f"seeds= takes from 1 to {_MAX_SEEDS:,} seeds. {cure}")
    for seed in listed:
        if (
            isinstance(seed, bool)
            or not isinstance(seed, numbers.Integral)
            or not 0 <= int(seed) < 2**63
        ):
            raise ArgumentError(f"seeds= has {seed!r}, which is not a seed. {cure}")
    seed, count = Counter(listed).most_common(1)[0]
    if count > 1:
        raise ArgumentError(f"seeds= has {seed} more than once. {cure}")
    return list(map(int, listed))


def play_seeds(rollouts: Rollouts, seeds: list[int]) -> list[Events]:
    """Each seed's events, in order."""
    waiting, played, actors = deque(seeds), dict[int, Events](), None
    rollouts.prepare()
    started = time.monotonic()
    with ExitStack() as stack:
        advance = stack.enter_context(progress_bar("Rolling out", "episodes"))
        while (done := len(played)) < len(seeds):
            if not waiting and actors is not None:
                # An actor may be slow to start or never finish, so its seeds are played here too.
                waiting.append(next(seed for seed in reversed(actors.taken) if seed not in played))
            seed = waiting.popleft()
            if seed not in played:
                played[seed] = rollouts.play(seed)
            each = (time.monotonic() - started) / len(played)
            if actors is None and each * len(waiting) > _WORTH_SHARING_SECONDS and is_ray_up():
                from ..rllib.rollout_actors import RolloutActors

                wanted = min(len(waiting) - 1, int(each * len(waiting)))
                actors = stack.enter_context(closing(RolloutActors(rollouts, wanted, each)))
            if actors is not None:
                played.update(actors.exchange(waiting))
            advance(len(played) - done, len(seeds) - len(played))
    return [played[seed] for seed in seeds]
