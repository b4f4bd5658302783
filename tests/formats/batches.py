"""Batches as RLlib's JSON holds them."""

import json

import numpy as np
from ray.rllib.offline.json_writer import _to_json
from ray.rllib.policy.sample_batch import SampleBatch


def steps(episode, start, stop, done=True):
    """Columns for part of an episode whose observation is (episode, t)."""
    t = np.arange(start, stop)
    obs = np.column_stack([np.full(len(t) + 1, episode), np.arange(start, stop + 1)])
    return {
        "obs": obs[:-1].astype(np.float32),
        "new_obs": obs[1:].astype(np.float32),
        "actions": t % 3,
        "rewards": episode + t / 8,
        "terminateds": (t == stop - 1) & done,
        "truncateds": np.zeros(len(t), bool),
        "infos": np.array([{"cost": int(i) + 1} for i in t]),
        "eps_id": np.full(len(t), episode),
        "t": t,
    }


def line(*parts, packed=(), **changes):
    """RLlib's own line for these parts. A change of None drops the column."""
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    record = json.loads(_to_json(SampleBatch(columns), packed)) | changes
    return json.dumps({name: value for name, value in record.items() if value is not None}) + "\n"
