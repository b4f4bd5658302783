"""What `record` adds to a call of `step`, the store included, and to a Stable-Baselines3 run."""

from contextlib import nullcontext

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

import rlinspect
from benchmarks.measure import interleaved, show
from benchmarks.side_by_side import side_by_side
from benchmarks.workloads import make_atari


def stepping(env, calls):
    env.reset(seed=0)
    action, single = env.action_space.sample(), not isinstance(env, gym.vector.VectorEnv)

    def job():
        for _ in range(calls):
            *_, terminated, truncated, _ = env.step(action)
            if single and (terminated or truncated):
                env.reset()

    return job


def learning(env):
    model = PPO("MlpPolicy", env, n_steps=512, seed=0, device="cpu")
    return lambda: nullcontext(lambda: model.learn(1024, reset_num_timesteps=False))


def learning_jobs():
    return {
        "plain": learning(gym.make("CartPole-v1")),
        "recorded": learning(rlinspect.record(gym.make("CartPole-v1"))),
    }


def run():
    for name, make, calls, rounds in (
        ("one CartPole", lambda: gym.make("CartPole-v1"), 5000, 7),
        ("16 CartPoles in a vector env", lambda: gym.make_vec("CartPole-v1", 16, "sync"), 5000, 7),
        ("one MsPacman", lambda: make_atari({"game": "MsPacman"}), 200, 41),
    ):
        envs = {"plain": make(), "recorded": rlinspect.record(make())}
        jobs = {job: stepping(env, calls) for job, env in envs.items()}
        each = {job: np.median(s) / calls * 1e6 for job, s in interleaved(jobs, rounds).items()}
        show(f"{name}: µs a call, plain", f"{each['plain']:.0f}")
        show(f"{name}: µs a call, added", f"{each['recorded'] - each['plain']:.0f}")
    ratios, _ = side_by_side(learning_jobs, {"plain": 3, "recorded": 5})
    show("Stable-Baselines3's PPO: the same again (control)", f"{ratios['plain']:.3f}")
    show("Stable-Baselines3's PPO: recorded", f"{ratios['recorded']:.3f}")
