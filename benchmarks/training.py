"""What recording, batch capture, the checks and an open dashboard add to a whole `train()`."""

import threading

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

import rlinspect
from benchmarks.measure import interleaved, ratio, show

ROUNDS = {"PPO": 10, "DQN": 5}


def configs():
    ppo = PPOConfig().training(train_batch_size_per_learner=1000, num_epochs=10)
    dqn = DQNConfig().training(num_steps_sampled_before_learning_starts=50)
    dqn.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=200)
    for name, config in (("PPO", ppo), ("DQN", dqn)):
        config.environment("CartPole-v1").env_runners(num_env_runners=0)
        yield name, config.debugging(seed=0, log_sys_usage=False)


def run():
    for name, config in configs():
        # One algorithm serves all three, since two equal ones can differ for good.
        algo, dashboards = config.build_algo(), []

        def watched(algo=algo):
            algo.train()
            # Process time covers the refresh on its own thread only if it has run by the end.
            for thread in threading.enumerate():
                if isinstance(thread, threading.Timer):
                    thread.join()

        seconds = interleaved(
            {"plain": algo.train, "control": algo.train, "rlinspect": watched},
            ROUNDS[name],
            before={
                "rlinspect": lambda a=algo, d=dashboards: d.append(rlinspect.attach(a).dashboard)
            },
            after={"rlinspect": lambda algo=algo: rlinspect.attach(algo).detach()},
        )
        show(f"{name}: the same again (control)", f"{ratio(seconds, 'control', 'plain'):.3f}")
        show(f"{name}: rlinspect", f"{ratio(seconds, 'rlinspect', 'plain'):.3f}", "at most 1.05")
        algo.stop()
