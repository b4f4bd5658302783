"""Offline data whose first observed number says which dataset a row is from."""

from collections import Counter

import numpy as np
import pandas as pd
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.offline.json_writer import JsonWriter
from ray.rllib.policy.sample_batch import SampleBatch

import rlinspect
from tests.support.envs import Ledger


def write_json(path, mark, episodes=10, length=10, action=1, width=3):
    """One file by RLlib's writer. Observations are (mark, episode, t), and ids start at 0."""
    writer = JsonWriter(str(path.parent / ".writing"))
    for episode in range(episodes):
        obs = np.zeros((length + 1, width), np.float32)
        obs[:, 0], obs[:, 1], obs[:, 2] = mark, episode, np.arange(length + 1)
        columns = {
            "obs": obs[:-1],
            "new_obs": obs[1:],
            "actions": np.array([action] * length),
            "rewards": np.full(length, float(mark)),
            "terminateds": np.arange(length) == length - 1,
            "truncateds": np.zeros(length, bool),
            "eps_id": np.full(length, episode),
            "agent_index": np.zeros(length, int),
        }
        writer.write(SampleBatch(columns))
    writer.cur_file.close()
    next((path.parent / ".writing").iterdir()).rename(path)
    return str(path)


def write_parquet(path, mark, **options):
    source = path.with_suffix(".source")
    rlinspect.read(write_json(source, mark, **options)).write(path)
    source.unlink()
    return str(path)


def _offline(config, env, env_config):
    made = env(env_config)
    spaces = {"observation_space": made.observation_space, "action_space": made.action_space}
    return (
        config.environment(env, env_config=env_config or {}, **spaces)
        .env_runners(num_env_runners=0)
        .reporting(min_time_s_per_iteration=0, min_train_timesteps_per_iteration=0)
        .debugging(seed=1, log_sys_usage=False)
    )


def new_stack(paths, config=None, env=Ledger, env_config=None, updates=2, batch=100):
    return (
        _offline(config or BCConfig(), env, env_config)
        .rl_module(model_config={"fcnet_hiddens": [8], "head_fcnet_hiddens": [8]})
        .training(train_batch_size_per_learner=batch)
        .offline_data(
            input_=paths,
            input_read_episodes=True,
            input_read_batch_size=10,
            dataset_num_iters_per_learner=updates,
            map_batches_kwargs={"concurrency": 1},
            materialize_data=False,
        )
    )


def old_stack(paths, config=None, env=Ledger, env_config=None):
    return (
        _offline(config or BCConfig(), env, env_config)
        .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        .training(train_batch_size=100, model={"fcnet_hiddens": [8]})
        .offline_data(input_=paths)
    )


def trained_rows(ins, algo, iterations=1):
    """The steps that the loss gets in the next iterations."""
    first = algo.iteration + 1
    for _ in range(iterations):
        algo.train()
    rows = pd.concat([batch.to_dataframe() for batch in ins.batches if batch.iteration >= first])
    return rows[rows["kind"] == "step"]


def marks(ins, algo, iterations=1):
    return Counter(trained_rows(ins, algo, iterations)["obs[0]"].astype(int).tolist())
