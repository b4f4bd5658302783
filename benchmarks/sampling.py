"""What recording adds to sampling, the store included, beside other ways to keep the steps."""

import copy
import tempfile
from contextlib import contextmanager, nullcontext
from functools import partial

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

import rlinspect
from benchmarks.measure import show
from benchmarks.side_by_side import side_by_side

DISK = "RLlib's own recording to disk"


def cartpole(num_envs):
    config = PPOConfig().environment("CartPole-v1").debugging(seed=0, log_sys_usage=False)
    return config.env_runners(num_env_runners=0, num_envs_per_env_runner=num_envs)


def sampler(algo, steps):
    def sample():
        algo.env_runner.sample(num_timesteps=steps)
        algo.env_runner.get_metrics()

    return sample


def last_step(episode):
    step = {"obs": episode.get_observations(-1), "action": episode.get_actions(-1)}
    return {**step, "reward": episode.get_rewards(-1)}


class KeepingDicts(RLlibCallback):
    def __init__(self):
        self.kept = []

    def on_episode_step(self, *, episode, **_):
        self.kept.append({**last_step(episode), "info": episode.get_infos(-1)})


class KeepingEpisodes(RLlibCallback):
    def __init__(self):
        self.kept = []

    def on_sample_end(self, *, samples, **_):
        self.kept.append(copy.deepcopy(samples))


class LoggingToRerun(RLlibCallback):
    def __init__(self):
        import rerun

        self.stream, self.scalars = rerun.RecordingStream("benchmark"), rerun.Scalars
        self.stream.memory_recording()

    def on_episode_step(self, *, episode, env_index, **_):
        self.stream.set_time("step", sequence=episode.t)
        for name, value in last_step(episode).items():
            self.stream.log(f"{env_index}/{name}", self.scalars(value))


CALLBACKS = {
    "a callback keeping a dict per step": KeepingDicts,
    "a callback deep-copying episodes": KeepingEpisodes,
    "a callback logging to Rerun": LoggingToRerun,
}


def jobs(num_envs, steps):
    algo = cartpole(num_envs).build_algo()
    sample = sampler(algo, steps)

    @contextmanager
    def attached():
        with rlinspect.attach(algo):
            yield sample

    @contextmanager
    def with_callback(kind):
        algo.env_runner._callbacks.append(kind())
        yield sample
        algo.env_runner._callbacks.pop()

    @contextmanager
    def to_disk():
        with tempfile.TemporaryDirectory() as folder:
            config = cartpole(num_envs).offline_data(output=folder, output_max_rows_per_file=25)
            writing = config.env_runners(batch_mode="complete_episodes").build_algo()
            yield sampler(writing, steps)
            writing.stop()

    others = {name: partial(with_callback, kind) for name, kind in CALLBACKS.items()}
    return {"plain": lambda: nullcontext(sample), "rlinspect": attached, **others, DISK: to_disk}


def run():
    for num_envs, steps, target in ((1, 1000, 1.02), (16, 4000, 1.04)):
        rounds = {"plain": 7, "rlinspect": 9, **dict.fromkeys(CALLBACKS, 3), DISK: 1}
        ratios, seconds = side_by_side(partial(jobs, num_envs, steps), rounds)
        show(f"{num_envs} envs: steps a second", f"{steps / seconds:,.0f}")
        show(f"{num_envs} envs: the same again (control)", f"{ratios.pop('plain'):.3f}")
        for name, ratio in ratios.items():
            goal = f"at most {target}" if name == "rlinspect" else ""
            show(f"{num_envs} envs: {name}", f"{ratio:.3f}", goal)
