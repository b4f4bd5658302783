"""`rollout` against `algo.evaluate()`, and a branch against its env's own steps."""

import tempfile
from functools import partial

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.ppo import PPOConfig

import rlinspect
from benchmarks.measure import interleaved, ratio, show

EPISODES = 10


def built(env, envs=1):
    config = PPOConfig().environment(env).env_runners(num_env_runners=0)
    evaluation = {"explore": False, "num_envs_per_env_runner": envs}
    return config.evaluation(
        evaluation_interval=100, evaluation_duration=EPISODES, evaluation_config=evaluation
    ).build_algo()


def rollouts():
    """Each of Pendulum's episodes has 200 steps, whatever the policy does."""
    algo, vectorized = built("Pendulum-v1"), built("Pendulum-v1", EPISODES)
    with tempfile.TemporaryDirectory() as folder:
        algo.save(folder)
        jobs = {
            "evaluate": algo.evaluate,
            "rollout of the algorithm": partial(rlinspect.rollout, algo),
            "rollout of its checkpoint, opening included": partial(rlinspect.rollout, folder),
            f"evaluate with {EPISODES} envs at once": vectorized.evaluate,
        }
        seconds = interleaved(jobs, 7)
    show(f"{EPISODES} Pendulum episodes: evaluate", f"{np.median(seconds['evaluate']):.2f} s")
    for name in list(jobs)[1:]:
        target = "at most 1" * name.startswith("rollout")
        show(f"{name}, against that", f"{ratio(seconds, name, 'evaluate'):.2f}", target)


def stepping(name, episode):
    env = gym.make(name)
    env.reset(seed=0)
    for action in episode.actions:
        env.step(action)


def branches(name):
    ins = rlinspect.attach(algo := built(name))
    episode = rlinspect.rollout(algo, seeds=[0])[0]
    last = len(episode) - 1
    jobs = {
        "env": partial(stepping, name, episode),
        "last": partial(ins.branch, episode, last),
        "first": partial(ins.branch, episode, 0),
        "one step": partial(ins.branch, episode, 0, max_steps=1),
    }
    ms = {job: np.median(s) * 1e3 for job, s in interleaved(jobs, 7).items()}
    show(f"{name}: making the env, and its {len(episode):,} steps", f"{ms['env']:.0f} ms")
    show(f"{name}: a branch from the last step", f"{ms['last']:.0f} ms")
    show(f"{name}: a branch from the first, with the policy at each step", f"{ms['first']:.0f} ms")
    show(f"{name}: a branch of one step from the first", f"{ms['one step']:.0f} ms")


def run():
    rollouts()
    for name in ("Pendulum-v1", "HalfCheetah-v5", "HumanoidStandup-v5"):
        branches(name)
