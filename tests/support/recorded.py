"""Recordings of real envs, made without RLlib."""

import gymnasium as gym

import rlinspect


def played(env, episodes=3, act=None, **options):
    """The inspector of an env or its id, after episodes of `act(obs)` or of seeded random actions."""
    env = rlinspect.record(gym.make(env) if isinstance(env, str) else env, **options)
    env.action_space.seed(0)
    for seed in range(episodes):
        obs, over = env.reset(seed=seed)[0], False
        while not over:
            obs, _, terminated, truncated, _ = env.step(
                act(obs) if act else env.action_space.sample()
            )
            over = terminated or truncated
    return env.inspector


def balance(obs):
    """It keeps CartPole up for all 500 steps."""
    return int(obs @ [0.1, 0.5, 5, 1] > 0)
