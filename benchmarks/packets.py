"""Real packets, repeated under new ids, since sampling a full store would take an hour."""

import dataclasses
import itertools
import pickle
import uuid
from unittest.mock import patch

from rlinspect.model.packet import Packet


def sampled(algo, ins, steps):
    """Five samples, each from a reset. The inspector does not get them."""
    events = []
    with patch.object(ins._store, "take", events.append):
        for _ in range(5):
            algo.env_runner.sample(num_timesteps=steps, force_reset=True)
    return [pickle.dumps(each) for each in events if isinstance(each, Packet) and each.steps]


def repeated(pickles):
    for iteration, pickled in enumerate(itertools.cycle(pickles)):
        packet = pickle.loads(pickled)
        ids = {segment.episode_id: uuid.uuid4().hex for segment in packet.segments}
        segments = [each._replace(episode_id=ids[each.episode_id]) for each in packet.segments]
        yield dataclasses.replace(packet, segments=segments, iteration=iteration)
