"""What `record` adds to a call of `step`, the store included, and to a Stable-Baselines3 run."""

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

import rlinspect
from benchmarks.measure import interleaved, ratio, show

CALLS = 5000


def stepping(env):
    env.reset(seed=0)
    action, single = env.action_space.sample(), not isinstance(env, gym.vector.VectorEnv)

    def job():
        for _ in range(CALLS):
            *_, terminated, truncated, _ = env.step(action)
            if single and (terminated or truncated):
                env.reset()

    return job


def learning(env):
    model = PPO("MlpPolicy", env, seed=0, device="cpu")
    return lambda: model.learn(2048, reset_num_timesteps=False)


def run():
    for name, make in {
        "one CartPole": lambda: gym.make("CartPole-v1"),
        "16 CartPoles in a vector env": lambda: gym.make_vec("CartPole-v1", 16, "sync"),
    }.items():
        jobs = {"plain": stepping(make()), "recorded": stepping(rlinspect.record(make()))}
        each = {job: np.median(s) / CALLS * 1e6 for job, s in interleaved(jobs, 7).items()}
        show(f"{name}: µs a call, plain", f"{each['plain']:.0f}")
        show(f"{name}: µs a call, added", f"{each['recorded'] - each['plain']:.0f}")
    envs = {name: gym.make("CartPole-v1") for name in ("plain", "control", "recorded")}
    envs["recorded"] = rlinspect.record(envs["recorded"])
    seconds = interleaved({name: learning(env) for name, env in envs.items()}, 11)
    for name in ("control", "recorded"):
        show(f"Stable-Baselines3's PPO: {name}", f"{ratio(seconds, name, 'plain'):.3f}")
