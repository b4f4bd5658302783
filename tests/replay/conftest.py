import pytest

import rlinspect
from tests.replay.buffers import fill


@pytest.fixture
def attached(build):
    """Builds an algorithm, attaches to it, and puts `steps` steps in its buffer."""

    def attached(config, steps=30):
        algo = build(config)
        ins = rlinspect.attach(algo)
        if steps:
            fill(algo, steps)
        return algo, ins

    return attached
