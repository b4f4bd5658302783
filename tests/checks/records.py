"""Multi-agent steps and train batches for a store, without RLlib."""

from dataclasses import replace

import numpy as np

from rlinspect.model.batch import EPISODE_ID, KIND, ModuleBatch, StoredBatch, T
from rlinspect.model.columns import blobs, from_array
from rlinspect.model.packet import ACTION, ENV_T, OBS, REWARD, TERMINATED, Block, Packet, Segment


def crowd(number, agents, length=2, unpaid=None):
    """The whole episode `e<number>`. Each agent is shown noise and paid 1, but NaN if `unpaid`."""
    owners = [None, *agents]
    rows = len(owners) * (length + 1)
    paid = [np.nan if agent is not None and agent == unpaid else 1.0 for agent in owners]
    columns = {
        OBS: np.random.default_rng(number).random((rows, 2), np.float32),
        ACTION: np.arange(rows) % 2,
        REWARD: np.repeat(paid, length + 1),
        ENV_T: np.arange(rows) % (length + 1),
    }
    block = Block({path: from_array(values) for path, values in columns.items()}, rows)
    segments = [
        Segment(f"e{number}", 0, 0, i * (length + 1), length, 0, length, TERMINATED, agent, module)
        for i, (agent, module) in enumerate(zip(owners, [None, *["shared"] * len(agents)]))
    ]
    return Packet("test", 0, "train", 1, [block], segments, [])


def duel(number, first, second, lead):
    """A game between two modules, in which the first is paid `lead` and the second nothing."""
    game = crowd(number, ["a", "b"])
    seats = zip(game.segments, [None, first, second], [lead, lead, 0])
    return replace(game, segments=[s._replace(module=m, reward=paid) for s, m, paid in seats])


def batch(numbers, length, reward, **more):
    """A row for each step of these episodes, all of `length` steps."""
    ids = [f"e{number}".encode() for number in numbers for _ in range(length)]
    t = np.arange(len(ids)) % length
    named = {"rewards": np.full(len(t), reward), "terminateds": t == length - 1, **more}
    columns = {
        EPISODE_ID: blobs("text", ids),
        T: from_array(t),
        KIND: from_array(np.zeros(len(t), np.int8)),
        **{(name,): from_array(values) for name, values in named.items()},
    }
    return StoredBatch(1, (ModuleBatch("default_policy", Block(columns, len(t)), {}),))
