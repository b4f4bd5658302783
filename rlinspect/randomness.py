"""The global random generators of Python, numpy and torch, which training draws from too."""

from __future__ import annotations

import random
import sys
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np


@contextmanager
def kept_random_state() -> Iterator[None]:
    """They end as they began."""
    with ExitStack() as restoring:
        restoring.callback(random.setstate, random.getstate())
        restoring.callback(np.random.set_state, np.random.get_state())
        # Whoever draws from torch has imported it.
        if torch := sys.modules.get("torch"):
            # Unless they are named, torch warns on a machine with several GPUs.
            devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
            restoring.enter_context(torch.random.fork_rng(devices))
        yield


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**63)


def global_state() -> Hashable:
    """It changes whenever an env draws from Python's generator or numpy's."""
    _, words, *position = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), *position
