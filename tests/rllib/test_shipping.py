"""Calls that carry their own code."""

from types import SimpleNamespace

import pytest
from ray import cloudpickle

from rlinspect.rllib import shipping

# The default of Ray's `max_direct_call_object_size`, which Python cannot read.
INLINE_BYTES = 100 * 1024


@pytest.mark.parametrize("to", shipping.RECIPIENTS)
def test_the_code_travels_inside_the_call(to):
    """An actor can wait forever for an argument that goes through the object store."""
    handle = SimpleNamespace(__ray_call__=SimpleNamespace(remote=lambda *arguments: arguments))
    sizes = [len(cloudpickle.dumps(sent)) for sent in shipping.submit(handle, id, to=to)]
    assert max(sizes) < INLINE_BYTES
