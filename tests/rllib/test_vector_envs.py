"""Vector envs that the user builds, with wrappers and in each autoreset mode."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from ray import tune

import rlinspect
from tests.rllib.test_custom_learners import Doubling
from tests.support.configs import OLD_RAY, dqn, ppo
from tests.support.envs import Ledger, assert_matches_log, env_log, ledger

pytestmark = [
    pytest.mark.usefixtures("ray_cluster"),
    pytest.mark.skipif(OLD_RAY, reason="This Ray cannot build such an env."),
]


def vector_config(make, steps=60, kind=ppo):
    tune.register_env("vector", make)
    config = kind("vector", None, steps, num_envs_per_env_runner=2)
    return config.env_runners(gym_env_vectorize_mode=gym.VectorizeMode.VECTOR_ENTRY_POINT)


def ledgers(mode=AutoresetMode.NEXT_STEP, kind=Ledger, **config):
    return SyncVectorEnv([lambda: kind(config)] * 2, autoreset_mode=mode)


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.int8])
def test_a_wrappers_rewards_and_observations_are_what_rllib_gets(build, dtype):
    def make(_):
        env = gym.wrappers.vector.TransformReward(ledgers(), lambda r: (r * 0 + 3).astype(dtype))
        return gym.wrappers.vector.TransformObservation(env, lambda obs: -obs)

    algo = build(vector_config(make))
    algo.env_runner.sample(num_timesteps=4)
    ins = rlinspect.attach(algo)
    algo.train()
    steps = ins.episodes.to_dataframe()
    assert set(steps["reward"]) == {3}
    assert (steps["obs[2]"] == -steps["t"]).all()


class Taxed(VectorWrapper):
    def step(self, actions):
        *outcome, infos = self.env.step(actions)
        infos = {key: value for key, value in infos.items() if "secret" not in key}
        return *outcome, infos | {"tax": np.full(self.num_envs, 0.5), "cost": infos["cost"] * 2}


def test_a_wrappers_infos_are_kept_and_merging_is_undone(build):
    def info(env):
        return {"cost": env.t, "share": env.t / 2 if env.t % 2 else 0, "_own": 1, "secret": 1}

    algo = build(vector_config(lambda _: Taxed(ledgers(kind=ledger(info=info), lengths=[4, 3]))))
    # The envs fall out of step, so that one's integer share casts the other's fraction.
    algo.env_runner.env.unwrapped.envs[1].config["lengths"] = [3]
    ins = rlinspect.attach(algo)
    ins.add_batch_column("tax")
    algo.train()
    for episode in ins.episodes:
        assert episode.infos[1:] == [
            {"cost": 2 * t, "share": t % 2 * t / 2, "_own": 1, "tax": 0.5}
            for t in range(1, len(episode) + 1)
        ]
    assert set(ins.batches[-1].to_dataframe().query("kind == 'step'")["tax"]) == {0.5}


@pytest.mark.parametrize("lengths", [[7, 3, 12], [2, 1, 1, 5]], ids=str)
def test_an_env_that_resets_in_the_same_step(build, lengths):
    algo = build(vector_config(lambda _: ledgers(AutoresetMode.SAME_STEP, lengths=lengths), 30))
    ins = rlinspect.attach(algo, state=lambda env: env.t)
    algo.train()
    algo.train()
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, env_log(ins))
    assert (steps["state"] == steps["t"]).all()
    for episode in ins.episodes:
        assert episode.observations[:, 2].tolist() == list(range(len(episode) + 1))
        assert episode.infos == [{"cost": t} for t in range(len(episode) + 1)]
    rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
    traced = rows.merge(steps, on=["episode_id", "t"], suffixes=("", "_recorded"))
    assert len(traced) == len(rows)
    assert (traced["rewards"] == traced["reward"]).all()
    assert "NEXT_STEP" in ins.status.notices[0]
    assert ins.status.dropped_steps == 0


def test_its_episodes_can_be_cut_between_learners(build):
    config = vector_config(lambda _: ledgers(AutoresetMode.SAME_STEP, lengths=[2, 50]), 30)
    config.training(learner_connector=lambda *_: Doubling()).learners(num_learners=2)
    ins = rlinspect.attach(build(config))
    ins.add_batch_column("cost")
    # Each learner gets a slice, and nothing else.
    ins.learn(max(ins.sample(), key=len))
    assert len(ins.batches) == 2
    for batch in ins.batches:
        rows = batch.to_dataframe().query("kind == 'step'")
        assert rows["obs[1]"].tolist() == [1] * 14
        assert rows["t"].tolist() == rows["obs[2]"].tolist()
        assert rows["cost"].tolist() == (2 * (rows["t"] + 1)).tolist()


def test_its_replay_rows_name_the_envs_own_steps(build):
    algo = build(vector_config(lambda _: ledgers(AutoresetMode.SAME_STEP), 40, dqn))
    ins = rlinspect.attach(algo)
    algo.train()
    for rows in (ins.replay.to_dataframe(), ins.batches[-1].to_dataframe()):
        assert rows["obs[1]"].max() > 0
        assert (rows["t"] == rows["obs[2]"]).all()


def test_a_late_attach_to_one_counts_the_running_episodes_as_dropped(build):
    algo = build(vector_config(lambda _: ledgers(AutoresetMode.SAME_STEP, lengths=[5])))
    algo.env_runner.sample(num_timesteps=4)
    ins = rlinspect.attach(algo)
    algo.train()
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins).query("episode > 0"))
    assert ins.status.dropped_steps == 6


def test_an_env_that_never_resets_itself_is_named(build):
    algo = build(vector_config(lambda _: ledgers(AutoresetMode.DISABLED)))
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_timesteps=2)
    assert "autoreset_mode is Disabled" in ins.status.notices[0]
