"""What recording adds to sampling, the store included."""

from ray.rllib.algorithms.ppo import PPOConfig

import rlinspect
from benchmarks.measure import interleaved, ratio, show

ROUNDS = 25


def cartpole(num_envs):
    config = PPOConfig().environment("CartPole-v1").debugging(seed=0, log_sys_usage=False)
    return config.env_runners(num_env_runners=0, num_envs_per_env_runner=num_envs)


def sampler(algo, steps):
    def sample():
        algo.env_runner.sample(num_timesteps=steps)
        algo.env_runner.get_metrics()

    return sample


def compare(num_envs, steps, target):
    # One algorithm serves all three, since two equal ones can differ by 1% for good.
    algo = cartpole(num_envs).build_algo()
    sample = sampler(algo, steps)
    attached = []
    seconds = interleaved(
        {"plain": sample, "control": sample, "rlinspect": sample},
        ROUNDS,
        before={"rlinspect": lambda: attached.append(rlinspect.attach(algo))},
        after={"rlinspect": lambda: attached.pop().detach()},
    )
    show(
        f"{num_envs} envs: steps a second of one runner", f"{steps / seconds['plain'].mean():,.0f}"
    )
    show(f"{num_envs} envs: the same again (control)", f"{ratio(seconds, 'control', 'plain'):.3f}")
    show(
        f"{num_envs} envs: rlinspect",
        f"{ratio(seconds, 'rlinspect', 'plain'):.3f}",
        f"at most {target}",
    )

    algo.stop()


def run():
    compare(1, 800, 1.02)
    compare(16, 4000, 1.04)
