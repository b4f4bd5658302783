"""What recording adds to sampling, the store included."""

import copy

from ray.rllib.algorithms.ppo import PPOConfig

import rlinspect
from benchmarks.measure import interleaved, ratio, show

STEPS, ROUNDS = 800, 40


def cartpole(num_envs):
    config = PPOConfig().environment("CartPole-v1").debugging(seed=0, log_sys_usage=False)
    return config.env_runners(num_env_runners=0, num_envs_per_env_runner=num_envs)


def sampler(algo, steps):
    def sample():
        algo.env_runner.sample(num_timesteps=steps)
        algo.env_runner.get_metrics()

    return sample


def run():
    for num_envs, steps, target in ((1, STEPS, 1.02), (16, 5 * STEPS, 1.04)):
        kept = []

        def keep_dict(*, episode, kept=kept, **_):
            row = {"obs": episode.get_observations(-1), "action": episode.get_actions(-1)}
            kept.append({**row, "reward": episode.get_rewards(-1), "info": episode.get_infos(-1)})

        def keep_copies(*, samples, kept=kept, **_):
            kept.append(copy.deepcopy(samples))

        configs = {
            "plain": cartpole(num_envs),
            "the same again (control)": cartpole(num_envs),
            "a callback keeping a dict per step": cartpole(num_envs).callbacks(
                on_episode_step=keep_dict
            ),
            "a callback deep-copying episodes": cartpole(num_envs).callbacks(
                on_sample_end=keep_copies
            ),
            "rlinspect": cartpole(num_envs),
        }
        algos = {name: config.build_algo() for name, config in configs.items()}
        rlinspect.attach(algos["rlinspect"])
        jobs = {name: sampler(algo, steps) for name, algo in algos.items()}
        seconds = interleaved({**jobs, "clear": kept.clear}, ROUNDS)
        for name in list(algos)[1:]:
            wanted = f"at most {target}" * (name == "rlinspect")
            show(f"{num_envs} envs: {name}", f"{ratio(seconds, name, 'plain'):.3f}", wanted)
        for algo in algos.values():
            algo.stop()
