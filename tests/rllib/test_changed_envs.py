"""A runner whose env is replaced, wrapped, reset or stepped by the user's code."""

from functools import partial

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, TransformReward

import rlinspect
from rlinspect.rllib.remote.internals import ongoing_episodes
from tests.support.configs import per_agent, ppo
from tests.support.envs import Ledger, assert_matches_log, ledger, logs_of
from tests.support.simulators import Tug

pytestmark = pytest.mark.usefixtures("ray_cluster")


def replace_whole(runner):
    runner.env = DictInfoToList(SyncVectorEnv([Ledger] * 2))


def replace_inside(runner):
    runner.env.env = SyncVectorEnv([Ledger] * 2)


def paying_three(env):
    return TransformReward(env, lambda rewards: np.full(len(rewards), 3, np.int8))


def wrap_whole(runner):
    runner.env = paying_three(runner.env)


def wrap_inside(runner):
    runner.env.env = paying_three(runner.env.env)


@pytest.fixture
def algo(build):
    return build(ppo(Ledger, num_envs_per_env_runner=2))


@pytest.mark.parametrize("replace", [replace_whole, replace_inside])
def test_another_env_is_recorded(algo, replace):
    ins, runner = rlinspect.attach(algo, state=lambda env: env.uid), algo.env_runner
    algo.train()
    first = runner.env.unwrapped
    replace(runner)
    runner.sample(num_timesteps=30, force_reset=True)
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, logs_of([*first.envs, *runner.env.unwrapped.envs]))
    assert (steps["info.cost"] == steps["t"] + 1).all()
    assert (steps["state"] == steps["obs[0]"]).all()
    assert len(ins.episodes.filter("status == 'running'")) <= 2
    assert (ins.status.dropped_steps, ins.status.notices) == (0, [])
    assert not {"step", "_add_info"} & vars(first).keys()


@pytest.mark.parametrize("wrap", [wrap_whole, wrap_inside])
def test_episodes_go_on_under_another_wrapper(algo, wrap):
    ins, runner = rlinspect.attach(algo), algo.env_runner
    runner.sample(num_timesteps=6)
    wrap(runner)
    runner.sample(num_timesteps=30)
    log, steps = logs_of(runner.env.unwrapped.envs), ins.episodes.to_dataframe()
    log.loc[(log["episode"] > 0) | (log["t"] >= 3), "reward"] = 3
    assert_matches_log(steps, log)
    assert steps["reward"].dtype == float
    assert (steps["info.cost"] == steps["t"] + 1).all()
    assert (ins.status.dropped_steps, ins.status.notices) == (0, [])


def test_another_multi_agent_env_is_recorded(build):
    config = per_agent(ppo(Tug), "ab")
    algo = build(config)
    ins, runner = rlinspect.attach(algo), algo.env_runner
    runner.env = type(runner)(config=config).env
    episodes = runner.sample(num_timesteps=16, force_reset=True)
    assert [(e.id, len(e)) for e in ins.episodes] == [(e.id_, 8) for e in episodes]


def test_a_change_within_a_sample_is_told_of_and_the_next_sample_is_recorded(build):
    wrapped = []

    def wrap_once(*, env_runner, **_):
        if not wrapped:
            wrapped.append(wrap_whole(env_runner))

    algo = build(ppo(Ledger).callbacks(on_episode_end=wrap_once))
    ins = rlinspect.attach(algo)
    with pytest.warns(rlinspect.RLInspectWarning):
        algo.train(), algo.train()
    assert "in the middle of a sample" in ins.status.notices[0]
    assert set(ins.episodes.to_dataframe().query("iteration == 2")["reward"]) == {3}


def reset_by_hand(runner):
    runner.env.reset()


def step_by_hand(runner):
    for _ in range(5):
        runner.env.step(np.zeros(2, int))


def replace_and_reset(runner):
    replace_whole(runner)
    runner.env.reset()


def assert_is_what_rllib_sampled(ins, sampled):
    rewards = {}
    for chunk in sampled:
        rewards.setdefault(chunk.id_, []).extend(chunk.get_rewards())
    steps = ins.episodes.to_dataframe()
    assert steps.groupby("episode_id", observed=True)["reward"].apply(list).to_dict() == rewards
    assert (ins.status.dropped_steps, ins.status.errors) == (0, [])


@pytest.mark.filterwarnings("ignore:Code other than RLlib's")
@pytest.mark.parametrize("disturb", [reset_by_hand, step_by_hand, replace_and_reset])
@pytest.mark.parametrize("before", [6, 14], ids=["in an episode", "at its end"])
def test_episodes_stay_rllibs_when_the_env_is_used_by_hand(algo, disturb, before):
    ins, runner = rlinspect.attach(algo), algo.env_runner
    sampled = runner.sample(num_timesteps=before)
    disturb(runner)
    sampled += runner.sample(num_timesteps=30)
    assert_is_what_rllib_sampled(ins, sampled)
    if before == 6:
        assert "Code other than RLlib's" in ins.status.notices[0]


@pytest.mark.filterwarnings("ignore:Code other than RLlib's")
@pytest.mark.parametrize("kind", [Ledger, Tug])
def test_a_callback_may_reset_the_env(build, kind):
    def reset_at_two(*, episode, env, **_):
        if len(episode) == 2:
            env.reset()

    config = ppo(Ledger) if kind is Ledger else per_agent(ppo(Tug), "ab")
    algo = build(config.callbacks(on_episode_step=reset_at_two))
    ins = rlinspect.attach(algo)
    sampled = algo.env_runner.sample(num_timesteps=30)
    assert [(e.id, len(e)) for e in ins.episodes] == [(e.id_, len(e)) for e in sampled]
    assert "Code other than RLlib's" in ins.status.notices[0]


@pytest.mark.parametrize("count", [1, 32])
def test_a_single_envs_reset_by_hand_is_not_taken_for_the_next_episodes(build, count):
    def reset_with_a_seed(*, env, env_index, **_):
        env.envs[env_index].reset(seed=5, options={"low": -0.1, "high": 0.1})

    config = ppo("CartPole-v1", num_envs_per_env_runner=count)
    algo = build(config.callbacks(on_episode_end=reset_with_a_seed))
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_timesteps=150 * count)
    second = ins.episodes.filter("env_index == 0")[1]
    (branch,) = ins.branch(second, 0, [0])
    assert (branch.observations[0] == second.observations[0]).all()


def test_infos_from_between_samples_stay_out_of_the_next_step(build):
    algo = build(ppo(ledger(info=lambda env: {f"at {env.t}": "text"})))
    ins, runner = rlinspect.attach(algo), algo.env_runner
    runner.sample(num_timesteps=1)
    runner.env.unwrapped.step(np.zeros(1, int))
    runner.sample(num_timesteps=1)
    assert ins.episodes[0].infos == [{f"at {t}": "text"} for t in (0, 1, 3)]


def test_a_reset_through_the_runner_starts_new_episodes(algo):
    ins, runner = rlinspect.attach(algo), algo.env_runner
    runner.sample(num_timesteps=6)
    runner._reset_envs(ongoing_episodes(runner), runner._shared_data, True)
    runner.sample(num_timesteps=20)
    assert_matches_log(ins.episodes.to_dataframe(), logs_of(runner.env.unwrapped.envs))
    assert not ins.status.notices


def test_a_reset_by_hand_does_no_harm_if_rllib_resets_after_it(algo):
    ins, runner = rlinspect.attach(algo), algo.env_runner
    for _ in range(2):
        runner.env.reset()
        runner.sample(num_timesteps=20, force_reset=True)
    assert_matches_log(ins.episodes.to_dataframe(), logs_of(runner.env.unwrapped.envs))
    assert not ins.status.notices


def test_an_overwritten_step_is_told_of_and_hooked_again(algo):
    ins, env = rlinspect.attach(algo), algo.env_runner.env
    env.step = own = partial(type(env).step, env)
    with pytest.warns(rlinspect.RLInspectWarning, match="step method was overwritten"):
        algo.train()
    algo.train()
    assert len(ins.episodes.to_dataframe().query("iteration == 2")) == 60
    ins.detach()
    assert env.step is own


def overwrite_private_sample(runner):
    runner._sample = partial(type(runner)._sample, runner)


def overwrite_sample(runner):
    runner.sample = partial(type(runner)._sample, runner)


def wrap_private_sample(runner):
    earlier = runner._sample
    runner._sample = lambda **arguments: earlier(**arguments)  # noqa: PLW0108


@pytest.mark.parametrize(
    "change", [overwrite_private_sample, overwrite_sample, wrap_private_sample]
)
def test_steps_are_recorded_when_the_way_of_sampling_changes(algo, change):
    ins, runner = rlinspect.attach(algo), algo.env_runner
    runner.sample(num_timesteps=6)
    change(runner)
    runner.sample(num_timesteps=30, explore=True)
    ins.detach()
    assert_matches_log(ins.episodes.to_dataframe(), logs_of(runner.env.unwrapped.envs))
    assert (ins.status.dropped_steps, ins.status.notices) == (0, [])


@pytest.mark.parametrize("change", [overwrite_private_sample, wrap_private_sample])
def test_the_next_iteration_has_the_modules_outputs_again(algo, change):
    ins, runner = rlinspect.attach(algo), algo.env_runner
    algo.train()
    change(runner)
    own = runner._sample
    algo.train(), algo.train()
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, logs_of(runner.env.unwrapped.envs))
    assert steps["model.action_logp"].notna().all()
    assert not ins.status.notices
    ins.detach()
    assert runner._sample is own


@pytest.mark.filterwarnings("ignore:Code other than RLlib's")
def test_steps_by_hand_are_told_apart_under_a_sample_of_ones_own(algo):
    ins, runner = rlinspect.attach(algo), algo.env_runner
    runner.sample = partial(runner.sample, explore=True)
    sampled = runner.sample(num_timesteps=6)
    step_by_hand(runner)
    sampled += runner.sample(num_timesteps=30)
    assert_is_what_rllib_sampled(ins, sampled)
