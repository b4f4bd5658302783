"""The driver's peak memory while it records many times its budget, against a plain run."""

import multiprocessing
import threading
import time

import gymnasium as gym
import numpy as np
import psutil

from benchmarks.measure import show

BUDGET, STEP_BYTES, BATCH, ITERATIONS = 100_000_000, 50_000, 800, 25
# By name: where the bytes of a step are, and the number of remote runners.
CASES = {
    "arrays in infos": ("array", 0),
    "text in infos": ("text", 0),
    "observations, in batches too large to keep": ("obs", 0),
    "observations, in batches that just fit": ("half obs", 0),
    "arrays in infos, from a remote runner": ("array", 1),
}


class Heavy(gym.Env):
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config):
        self.kind = config["kind"]
        width = {"obs": STEP_BYTES // 4, "half obs": STEP_BYTES // 8}.get(self.kind, 4)
        self.observation_space = gym.spaces.Box(0, 1, (width,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        info = {}
        if self.kind == "array":
            info["noise"] = self.np_random.random(STEP_BYTES // 8)
        elif self.kind == "text":
            info["noise"] = self.np_random.bytes(STEP_BYTES // 2).hex()
        return self.observe(), 1.0, self.t == 20, False, info

    def observe(self):
        return self.np_random.random(self.observation_space.shape, np.float32)


def own_bytes():
    """Resident memory, less Ray's object store and the libraries' files."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def peak_growth(address, kind, runners, attached):
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig

    import rlinspect

    ray.init(address, logging_level="ERROR")
    config = PPOConfig().environment(Heavy, env_config={"kind": kind})
    config.env_runners(num_env_runners=runners, num_envs_per_env_runner=16)
    config.rl_module(model_config={"fcnet_hiddens": [8]}).debugging(seed=0, log_sys_usage=False)
    config.training(train_batch_size_per_learner=BATCH, minibatch_size=BATCH, num_epochs=1)
    algo = config.build_algo()
    algo.train()
    sizes, done = [own_bytes()], threading.Event()

    def watch():
        while not done.is_set():
            sizes.append(own_bytes())
            time.sleep(0.002)

    threading.Thread(target=watch).start()
    ins = rlinspect.attach(algo, memory=BUDGET) if attached else None
    for _ in range(ITERATIONS):
        algo.train()
    if ins is not None:
        ins.check()
    done.set()
    ray.shutdown()
    return max(sizes) - sizes[0]


def run():
    import ray

    address = ray.get_runtime_context().gcs_address
    # A process for each, so that none inherits another's free memory.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, case in CASES.items():
            plain, attached = (
                pool.apply(peak_growth, (address, *case, on)) for on in (False, True)
            )
            show(f"{name}: MB over a plain run", f"{(attached - plain) / 1e6:.0f}", "at most 175")
        pool.close()
        pool.join()
