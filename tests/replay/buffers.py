"""Small algorithms on each of RLlib's episode buffers, and what must hold for any of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tests.support import configs
from tests.support.envs import TOGETHER, Game, Ledger

UNIFORM, PRIORITIZED = "EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"
MULTI_UNIFORM, MULTI_PRIORITIZED = f"MultiAgent{UNIFORM}", f"MultiAgent{PRIORITIZED}"
ALL = [UNIFORM, PRIORITIZED, MULTI_UNIFORM, MULTI_PRIORITIZED]
GAMMA = 0.5


def dqn(kind=PRIORITIZED, capacity=500, n_step=1, script=TOGETHER, env=None, **options):
    if kind.startswith("Multi"):
        config = configs.per_agent(configs.dqn(Game, {"script": script}, **options), "ab")
    else:
        config = configs.dqn(env or Ledger, **options)
    buffer = {"type": kind, "capacity": capacity, "alpha": 0.6, "beta": 0.4}
    return config.training(replay_buffer_config=buffer, n_step=n_step, gamma=GAMMA)


def pendulum():
    return configs.sac("Pendulum-v1").training(replay_buffer_config={"capacity": 500})


def fill(algo, steps):
    algo.local_replay_buffer.add(algo.env_runner.sample(num_timesteps=steps))


def demonstration(uid, length, agents=(None,)):
    """A step table of one episode that shows (uid, 0, t), as the test envs do."""
    t = np.arange(length)
    columns = {"obs[0]": uid, "obs[1]": 0, "obs[2]": t, "action": t % 3, "reward": 100.0 + t}
    columns |= {"next_obs[0]": uid, "next_obs[1]": 0, "next_obs[2]": t + 1}
    table = pd.DataFrame({"episode_id": f"demo{uid}", "t": t, **columns, "terminated": t == t[-1]})
    if agents == (None,):
        return table
    return pd.concat([table.assign(agent_id=agent) for agent in agents], ignore_index=True)


class Draw(NamedTuple):
    """A sample as it identifies itself. It spans the env's steps from `start` to before `stop`."""

    uid: int
    episode: int
    agent: str | None
    start: int
    stop: int
    action: object
    reward: float
    terminated: bool
    truncated: bool
    weight: float


def draw(algo, count=300, n_step=None, keep=False):
    """What the buffer's own `sample()` returns."""
    buffer = algo.local_replay_buffer
    getattr(buffer, "_module_to_last_sampled_indices", {}).clear()
    n_step = n_step or algo.config.n_step
    samples = buffer.sample(count, n_step=n_step, gamma=GAMMA, beta=0.4, sample_episodes=True)
    if not keep:
        getattr(buffer, "_module_to_last_sampled_indices", {}).clear()
    draws = []
    for sample in samples:
        (uid, episode, start), (_, _, stop) = np.array(sample.get_observations(), int).tolist()
        step = sample.get_actions(0), float(sample.get_rewards(0))
        ending = bool(sample.is_terminated), bool(sample.is_truncated)
        weight = float(sample.get_extra_model_outputs("weights", 0))
        draws.append(Draw(uid, episode, sample.agent_id, start, stop, *step, *ending, weight))
    return draws


def parts(episode):
    return getattr(episode, "agent_episodes", {None: episode})


def drawable(buffer):
    """Check RLlib's invariants, and return each (agent's episode, offset) that can start a sample."""
    first, episodes = buffer._num_episodes_evicted, list(buffer.episodes)
    assert buffer.episode_id_to_index == {e.id_: i for i, e in enumerate(episodes, first)}
    assert buffer._num_timesteps == sum(map(len, episodes))
    for episode in episodes:
        episode.validate()
    prioritized = hasattr(buffer, "_sum_segment")
    lanes = {None: buffer._indices}
    if hasattr(buffer, "_module_to_indices"):
        assert len(buffer._indices) == buffer._num_timesteps
        assert buffer.get_num_agent_timesteps() == sum(e.agent_steps() for e in episodes)
        lanes |= buffer._module_to_indices
    starts = []
    for module, entries in lanes.items():
        places = [entry[:-1] if prioritized else entry for entry in entries]
        live = _check_trees(buffer, module, entries) if prioritized else [True] * len(entries)
        if module is None and hasattr(buffer, "_module_to_indices"):
            continue
        every = [
            (index, *[agent] * (agent is not None), offset)
            for index, episode in enumerate(episodes, first)
            for agent, part in parts(episode).items()
            if part.module_id == module
            for offset in range(len(part))
        ]
        assert len(set(places)) == len(places)
        assert set(places) == set(every) if prioritized else set(places) <= set(every)
        if module is not None:
            assert buffer.get_num_timesteps(module) == len(every)
        latest = {}
        for place, alive in zip(places, live):
            assert latest.get(place[:-1], -1) < place[-1]
            latest[place[:-1]] = place[-1]
            part = parts(episodes[place[0] - first])[place[1] if module else None]
            starts += [(part, place[-1])] * bool(alive)
    return starts


def _check_trees(buffer, module, entries):
    def own(name):
        return (
            getattr(buffer, name)
            if module is None
            else getattr(buffer, f"_module_to{name}")[module]
        )

    sums, mins, leaves = own("_sum_segment"), own("_min_segment"), [entry[-1] for entry in entries]
    assert own("_tree_idx_to_sample_idx") == {leaf: i for i, leaf in enumerate(leaves)}
    assert sorted([*leaves, *own("_free_nodes")]) == list(range(sums.capacity))
    total, least, size = np.array(sums.value, float), np.array(mins.value, float), sums.capacity
    np.testing.assert_allclose(total[1:size], total[2::2] + total[3::2], rtol=1e-5)
    np.testing.assert_allclose(least[1:size], np.minimum(least[2::2], least[3::2]), rtol=1e-5)
    np.testing.assert_array_equal(least[size:], np.where(total[size:] > 0, total[size:], np.inf))
    assert not np.delete(total[size:], leaves).any()
    return total[size:][leaves] > 0
