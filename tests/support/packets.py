"""Fills a store without RLlib."""

import numpy as np

from rlinspect import Inspector
from rlinspect.model.columns import from_array
from rlinspect.model.copier import Copier
from rlinspect.model.packet import ACTION, INFO, OBS, REWARD, TERMINATED, Block, Packet, Segment
from rlinspect.model.rows import to_columns
from rlinspect.store.store import Store


def packet(
    number,
    length,
    *,
    t=0,
    reward=1.0,
    ending=TERMINATED,
    iteration=1,
    infos=None,
    obs=None,
    source="test",
):
    """Steps of episode `e<number>`, whose observation is (number, t)."""
    times = np.arange(t, t + length + 1)
    if obs is None:
        obs = np.column_stack([np.full(length + 1, number), times]).astype(np.float32)
    columns = {
        OBS: from_array(obs),
        ACTION: from_array((times - 1) % 2),
        REWARD: from_array(np.full(length + 1, reward)),
    }
    if infos is not None:
        copier = Copier(lambda *_: None)
        columns |= to_columns(
            [copier.copy(infos(i), INFO, {}) if infos(i) else None for i in times.tolist()]
        )
    segment = Segment(f"e{number}", 0, 0, 0, length, t, reward * length, ending)
    running = [] if ending else [segment.episode_id]
    return Packet(source, 0, "train", iteration, [Block(columns, length + 1)], [segment], running)


def inspector_of(packets, memory=10**8):
    store = Store(memory)
    for each in packets:
        store.take(each)
    return Inspector(store, title="Test")
