"""What recording adds to sampling, the store included, beside other ways to keep the steps."""

import copy
import tempfile
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
from ray.rllib.callbacks.callbacks import RLlibCallback

import rlinspect
from benchmarks.measure import show
from benchmarks.side_by_side import side_by_side
from benchmarks.workloads import WORKLOADS

DISK = "RLlib's own recording to disk"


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

        self.rerun, self.stream = rerun, rerun.RecordingStream("benchmark")
        self.stream.memory_recording()

    def on_episode_step(self, *, episode, env_index, **_):
        self.stream.set_time("step", sequence=episode.env_steps())
        for name, value in last_step(episode).items():
            for agent, own in value.items() if isinstance(value, dict) else [("", value)]:
                kind = self.rerun.Tensor if np.ndim(own) > 1 else self.rerun.Scalars
                self.stream.log(f"{env_index}/{name}{agent}", kind(own))


CALLBACKS = {
    "a callback keeping a dict per step": KeepingDicts,
    "a callback deep-copying episodes": KeepingEpisodes,
    "a callback logging to Rerun": LoggingToRerun,
}


def jobs(workload):
    algo = workload.config().build_algo()
    sample = sampler(algo, workload.steps)

    @contextmanager
    def attached():
        with rlinspect.attach(algo) as ins:
            # A log may change its ways at its first cut, and a run consists of later samples.
            sample()
            yield sample
            status = ins.status
        assert status.held_steps >= 2 * workload.steps, status
        assert not status.errors, status

    @contextmanager
    def with_callback(kind):
        algo.env_runner._callbacks.append(kind())
        yield sample
        algo.env_runner._callbacks.pop()

    @contextmanager
    def to_disk():
        with tempfile.TemporaryDirectory() as folder:
            config = workload.config().offline_data(output=folder, output_max_rows_per_file=25)
            writing = config.env_runners(batch_mode="complete_episodes").build_algo()
            yield sampler(writing, workload.steps)
            writing.stop()

    others = {name: partial(with_callback, kind) for name, kind in CALLBACKS.items()}
    return {"plain": lambda: nullcontext(sample), "rlinspect": attached, **others, DISK: to_disk}


def run():
    for title, workload in WORKLOADS.items():
        rounds = {"plain": 5, "rlinspect": 11, **dict.fromkeys(CALLBACKS, 1)}
        # It needs whole episodes, which would make the other envs' samples far longer.
        rounds |= {DISK: 1} if title.startswith("CartPole, 1") else {}
        ratios, seconds = side_by_side(partial(jobs, workload), rounds)
        show(f"{title}: steps a second", f"{workload.steps / seconds:,.0f}")
        show(f"{title}: the same again (control)", f"{ratios.pop('plain'):.3f}")
        for name, ratio in ratios.items():
            goal = f"at most {workload.target}" if name == "rlinspect" else ""
            show(f"{title}: {name}", f"{ratio:.3f}", goal)
