"""What recording, batch capture, the checks and an open dashboard add to a whole `train()`."""

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

import rlinspect
from benchmarks.measure import interleaved, ratio, show

ROUNDS = 20


def configs():
    ppo = PPOConfig().training(train_batch_size_per_learner=1000, num_epochs=10)
    dqn = DQNConfig().training(num_steps_sampled_before_learning_starts=50)
    dqn.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=80)
    for name, config in (("PPO", ppo), ("DQN", dqn)):
        config.environment("CartPole-v1").env_runners(num_env_runners=0)
        yield name, config.debugging(seed=0, log_sys_usage=False)


def run():
    for name, config in configs():
        algos = {key: config.build_algo() for key in ("plain", "control", "rlinspect")}
        dashboard = rlinspect.attach(algos["rlinspect"]).dashboard

        def watched(algo=algos["rlinspect"], dashboard=dashboard):
            algo.train()
            # Process time covers the refresh on its own thread only if it has run by the end.
            while timer := dashboard._timer:
                timer.join()

        jobs = {
            "plain": algos["plain"].train,
            "control": algos["control"].train,
            "rlinspect": watched,
        }
        seconds = interleaved(jobs, ROUNDS)
        show(f"{name}: the same again (control)", f"{ratio(seconds, 'control', 'plain'):.3f}")
        show(f"{name}: rlinspect", f"{ratio(seconds, 'rlinspect', 'plain'):.3f}", "at most 1.05")
        for algo in algos.values():
            algo.stop()
