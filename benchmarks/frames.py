"""Atari frames: how small they get, and how fast any one comes back."""

import time

import gymnasium as gym
import numpy as np
import pyarrow as pa
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

import rlinspect
from benchmarks.measure import show


def pacman(_):
    import ale_py

    gym.register_envs(ale_py)
    return gym.make("ALE/MsPacman-v5")


def run():
    tune.register_env("pacman", pacman)
    config = PPOConfig().environment("pacman").env_runners(num_env_runners=0).debugging(seed=0)
    algo = config.rl_module(model_config={"conv_filters": [[1, 16, 16]]}).build_algo()
    ins = rlinspect.attach(algo)
    theirs = algo.env_runner.sample(num_timesteps=2000, random_actions=True)
    pairs = [
        (ins.episodes[episode.id_].observations, episode.get_observations()) for episode in theirs
    ]
    slowest, raw = 0.0, sum(truth.nbytes for _, truth in pairs)
    for frames, truth in pairs:
        for t in range(len(frames)):
            started = time.process_time()
            frame = frames[t]
            slowest = max(slowest, time.process_time() - started)
            assert np.array_equal(frame, truth[t])
    for codec in ("lz4", "zstd"):
        packed = sum(len(pa.compress(frame, codec)) for _, truth in pairs for frame in truth)
        show(f"{codec}, frame by frame: times smaller", f"{raw / packed:.1f}")
    show(
        "rlinspect, the whole store: times smaller",
        f"{raw / ins.status.memory_bytes:.1f}",
        "at least 40",
    )
    show("the slowest frame to decode", f"{slowest * 1000:.2f} ms", "at most 5 ms")
    algo.stop()
