"""What recording adds to sampling, the store included, beside other ways to keep the steps."""

import copy
import tempfile

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

import rlinspect
from benchmarks.measure import interleaved, ratio, show

# Many short rounds resolve a small difference better than a few long ones.
ROUNDS, ROUNDS_FOR_OTHERS = 40, 6


def cartpole(num_envs):
    config = PPOConfig().environment("CartPole-v1").debugging(seed=0, log_sys_usage=False)
    return config.env_runners(num_env_runners=0, num_envs_per_env_runner=num_envs)


def sampler(algo, steps):
    def sample():
        algo.env_runner.sample(num_timesteps=steps)
        algo.env_runner.get_metrics()

    return sample


def alternatives(num_envs, folder):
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
    return {
        "a callback keeping a dict per step": with_callback(on_episode_step=keep_dict),
        "a callback deep-copying episodes": with_callback(on_sample_end=keep_copies),
        "a callback logging to Rerun": with_callback(on_episode_step=log_to_rerun),
        "RLlib's own recording to disk": to_disk.build_algo(),
    }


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

    with tempfile.TemporaryDirectory() as folder:
        others = alternatives(num_envs, folder)
        jobs = {name: sampler(other, steps) for name, other in others.items()}
        seconds = interleaved({"plain": sample, **jobs}, ROUNDS_FOR_OTHERS)
        for name, other in others.items():
            show(f"{num_envs} envs: {name}", f"{ratio(seconds, name, 'plain'):.2f}")
            other.stop()
    algo.stop()


def run():
    compare(1, 400, 1.02)
    compare(16, 3200, 1.04)
