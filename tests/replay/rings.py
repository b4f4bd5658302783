"""Small algorithms on the old API stack's buffers, and what must hold for any of them."""

import random

import numpy as np
import pandas as pd
from ray.rllib.policy.sample_batch import concat_samples

from tests.replay.buffers import GAMMA
from tests.support import configs
from tests.support.envs import Game, Ledger

UNIFORM, PRIORITIZED = "MultiAgentReplayBuffer", "MultiAgentPrioritizedReplayBuffer"
STEP = ["episode", "agent", "start"]


def dqn(kind=PRIORITIZED, capacity=200, n_step=3, script=None, env=Ledger, **runners):
    runners = {"rollout_fragment_length": 5, **runners}
    if script is None:
        config = configs.old_dqn(env, {"uid": 1}, steps=20, **runners)
    else:
        agents = {agent for step in script for agent in step["shown"]}
        config = configs.old_dqn(Game, {"uid": 1, "script": script}, steps=20, **runners)
        configs.per_agent(config, agents)
    buffer = {**configs.OLD_BUFFER, "type": kind, "capacity": capacity}
    return config.training(replay_buffer_config=buffer, n_step=n_step, gamma=GAMMA)


def fill(algo, fragments):
    for _ in range(fragments):
        algo.local_replay_buffer.add(algo.env_runner.sample())


def as_table(policy_id, batch):
    """Rows as they identify themselves. Each spans the env's steps from `start` to before `stop`."""
    seen, following = batch["obs"], batch["new_obs"]
    return pd.DataFrame(
        {
            "uid": seen[:, 0].astype(int),
            "episode": seen[:, 1].astype(int),
            "agent": policy_id.removeprefix("module_"),
            "start": seen[:, 2].astype(int),
            "stop": following[:, 2].astype(int),
            "action": batch["actions"].tolist(),
            "reward": batch["rewards"].astype(float),
            "terminated": batch["terminateds"],
            "truncated": batch["truncateds"],
        }
    )


def stored(algo):
    """Check RLlib's invariants, and return the rows that it can draw."""
    tables = []
    for policy_id, ring in algo.local_replay_buffer.replay_buffers.items():
        count = len(ring._storage)
        assert count <= ring.capacity == len(ring._hit_count)
        drawable = np.ones(count, bool)
        if hasattr(ring, "_it_sum"):
            size = ring._it_sum.capacity
            sums, least = np.array(ring._it_sum.value, float), np.array(ring._it_min.value, float)
            np.testing.assert_allclose(sums[1:size], sums[2::2] + sums[3::2], rtol=1e-5)
            np.testing.assert_allclose(least[1:size], np.minimum(least[2::2], least[3::2]), 1e-5)
            np.testing.assert_array_equal(least[size:], np.where(sums[size:], sums[size:], np.inf))
            assert not sums[size + count :].any()
            drawable = sums[size : size + count] > 0
        if count:
            batch = concat_samples(ring._storage).decompress_if_needed()
            tables.append(as_table(policy_id, batch)[drawable])
    if not tables:
        return pd.DataFrame(columns=["uid", *STEP, "stop", "reward", "terminated"])
    return pd.concat(tables).sort_values(["uid", *STEP, "stop"], ignore_index=True)


def learned(algo, iterations=1):
    """Train, and return the rows that the policies' losses were given."""
    tables = []
    for policy_id, policy in algo.env_runner.policy_map.cache.items():

        def spy(batch, *args, policy_id=policy_id, load=policy.load_batch_into_buffer, **kwargs):
            tables.append(as_table(policy_id, batch))
            return load(batch, *args, **kwargs)

        policy.load_batch_into_buffer = spy
    for _ in range(iterations):
        algo.train()
    for policy in algo.env_runner.policy_map.cache.values():
        del policy.load_batch_into_buffer
    return pd.concat(tables, ignore_index=True) if tables else stored(algo)[:0]


def assert_rows_follow(rows, steps, n_step):
    """Each row is the discounted sum of listed steps that stand in a row, with no end inside."""
    agents = steps.get("agent_id", pd.Series("default_policy", steps.index))
    listed = {
        (int(step["obs[0]"]), int(step["obs[1]"]), agent, int(step["obs[2]"])): step
        for agent, step in zip(agents, steps.to_dict("records"))
    }
    for row in rows.itertuples():
        window = [listed[row.uid, row.episode, row.agent, row.start]]
        while (reached := int(window[-1]["next_obs[2]"])) != row.stop:
            assert not window[-1]["terminated"]
            window.append(listed[row.uid, row.episode, row.agent, reached])
        assert len(window) <= n_step
        total = sum(GAMMA**ahead * step["reward"] for ahead, step in enumerate(window))
        np.testing.assert_allclose(row.reward, total, rtol=1e-5, atol=1e-6)
        assert row.action == window[0]["action"]
        assert (row.terminated, row.truncated) == (
            window[-1]["terminated"],
            window[-1]["truncated"],
        )


def random_states():
    return random.getstate(), np.random.get_state()[1].tolist()
