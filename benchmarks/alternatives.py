"""What other ways to keep the steps add to sampling."""

import copy
import tempfile

from ray.rllib.callbacks.callbacks import RLlibCallback

from benchmarks.measure import interleaved, ratio, show
from benchmarks.sampling import cartpole, sampler

ROUNDS = 6


def built(num_envs, folder):
    import rerun

    kept, stream = [], rerun.RecordingStream("benchmark")
    stream.memory_recording()

    def last_step(episode):
        step = {"obs": episode.get_observations(-1), "action": episode.get_actions(-1)}
        return {**step, "reward": episode.get_rewards(-1)}

    def keep_dict(*, episode, **_):
        kept.append({**last_step(episode), "info": episode.get_infos(-1)})

    def log_to_rerun(*, episode, env_index, **_):
        stream.set_time("step", sequence=episode.t)
        for name, value in last_step(episode).items():
            stream.log(f"{env_index}/{name}", rerun.Scalars(value))

    def keep_copies(*, samples, **_):
        kept.append(copy.deepcopy(samples))

    def with_callback(**methods):
        # Added after the build, because a config must be picklable.
        algo = cartpole(num_envs).build_algo()
        methods = {name: staticmethod(method) for name, method in methods.items()}
        algo.env_runner._callbacks.append(type("Keeping", (RLlibCallback,), methods)())
        return algo

    to_disk = cartpole(num_envs).offline_data(output=folder, output_max_rows_per_file=25)
    to_disk.env_runners(batch_mode="complete_episodes")
    return {
        "a callback keeping a dict per step": with_callback(on_episode_step=keep_dict),
        "a callback deep-copying episodes": with_callback(on_sample_end=keep_copies),
        "a callback logging to Rerun": with_callback(on_episode_step=log_to_rerun),
        "RLlib's own recording to disk": to_disk.build_algo(),
    }


def run():
    for num_envs, steps in ((1, 400), (16, 2400)):
        with tempfile.TemporaryDirectory() as folder:
            algos = {"plain": cartpole(num_envs).build_algo(), **built(num_envs, folder)}
            seconds = interleaved({n: sampler(algo, steps) for n, algo in algos.items()}, ROUNDS)
            for name, algo in algos.items():
                if name != "plain":
                    show(f"{num_envs} envs: {name}", f"{ratio(seconds, name, 'plain'):.2f}")
                algo.stop()
