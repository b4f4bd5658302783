"""The same calls in other set-ups, each against the env's own log."""

import os
import threading

import pandas as pd
import pytest
import ray
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.impala import IMPALAConfig

import rlinspect
from rlinspect.rllib.remote.runner_tap import RunnerTap
from tests.rllib.test_batches import assert_rows_name_their_steps
from tests.support.configs import OLD_RAY, asynchronous, old_stack, ppo, train_until
from tests.support.envs import Ledger, assert_matches_log, env_log, ledger


def assert_recorded_up_to_detach(ins):
    """An asynchronous runner samples on, so the log is cut where the recording ends."""
    algo = ins._workspace.source.algo
    ins.detach()
    logs = algo.env_runner_group.foreach_env_runner(
        lambda r: r.env.unwrapped.envs[0].unwrapped.log, local_env_runner=False
    )
    steps = ins.episodes.filter("phase == 'train'").to_dataframe()
    assert len(steps) >= 120
    assert_matches_log(steps, pd.DataFrame(logs[0][: len(steps)]))


@pytest.mark.parametrize(("kind", "aggregators"), [(IMPALAConfig, 0), (APPOConfig, 1)])
def test_asynchronous_algorithms(build, kind, aggregators):
    algo = build(
        asynchronous(kind, Ledger, {"uid": 1}).learners(
            num_aggregator_actors_per_learner=aggregators
        )
    )
    ins = rlinspect.attach(algo)
    ins.add_batch_column("cost")
    ins.set_reward(lambda reward, info: -info["cost"])
    while not len(ins.batches):
        algo.train()
    rows = ins.batches[0].to_dataframe().query("kind == 'step'")
    assert rows["value_targets"].notna().all()
    assert rows["cost"].tolist() == (-rows["rewards"]).tolist() == (rows["t"] + 1).tolist()
    steps = ins.episodes.to_dataframe().astype({"episode_id": str})
    joined = rows.merge(steps, on=["episode_id", "t"], suffixes=("", " env"))
    for column in ("obs[1]", "obs[2]"):
        assert joined[f"{column} env"].tolist() == rows[column].tolist()
    assert_recorded_up_to_detach(ins)


def test_an_asynchronous_algorithm_on_the_old_stack(build):
    config = old_stack(
        APPOConfig(), Ledger, {"uid": 1}, num_env_runners=1, rollout_fragment_length=20
    )
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=120)
    # RLlib's learner thread outlives the algorithm, and raises when it has waited this long.
    algo = build(config.training(train_batch_size=40, learner_queue_timeout=10**6))
    ins = rlinspect.attach(algo)
    train_until(algo, lambda: len(ins.batches))
    rows = ins.batches[0].to_dataframe()
    assert rows["obs[2]"].tolist() == rows["t"].tolist()
    with pytest.raises(rlinspect.UnsupportedError, match="learns on a thread"):
        ins.add_batch_column("cost")
    log, steps = env_log(ins), ins.episodes.to_dataframe()
    common = min(len(log), len(steps))
    assert common >= 120
    assert_matches_log(steps[:common], log[:common])


def test_two_learners_and_parallel_evaluation(build):
    config = ppo(Ledger, batch=30).learners(num_learners=2)
    config.evaluation(
        evaluation_interval=1,
        evaluation_num_env_runners=1,
        evaluation_parallel_to_training=True,
        evaluation_duration=2,
    )
    algo = build(config)
    ins = rlinspect.attach(algo)
    ins.add_batch_column("cost")
    algo.train()
    algo.train()
    assert_matches_log(ins.episodes.filter("phase == 'train'").to_dataframe(), env_log(ins))
    evaluated = ins.episodes.filter("phase == 'eval'").summary()["iteration"].tolist()
    # Older versions of Ray run more episodes than they are asked for.
    assert evaluated == sorted([1, 2] * (len(evaluated) // 2 if OLD_RAY else 2)) != []
    assert [batch.iteration for batch in ins.batches] == [1, 1, 2, 2]
    assert_rows_name_their_steps(ins)
    rows = pd.concat(batch.to_dataframe() for batch in ins.batches).query("kind == 'step'")
    assert len(rows.drop_duplicates(["episode_id", "t"])) == 120
    assert rows["cost"].tolist() == (rows["t"] + 1).tolist()


def test_two_algorithms_in_one_process_leave_nothing_behind(build):
    algos = [build(ppo(Ledger, batch=batch)) for batch in (20, 30)]
    threads, actors = set(threading.enumerate()), len(ray._private.state.actors())
    inspectors = [rlinspect.attach(algo) for algo in algos]
    for ins, algo in zip(inspectors, algos):
        ins.dashboard.show("batches")
        algo.train()
    for ins, steps in zip(inspectors, (20, 30)):
        assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))
        assert ins.batches[0].to_dataframe()["kind"].eq("step").sum() == steps
        ins.detach()
    # Older versions of Ray write TensorBoard files from a queue's thread.
    for thread in {t for t in threading.enumerate() if t.name != "QueueFeederThread"} - threads:
        thread.join(30)
        assert not thread.is_alive(), thread
    assert len(ray._private.state.actors()) == actors
    for algo in algos:
        learner = algo.learner_group._learner
        hooked = (algo, algo.env_runner, algo.learner_group, learner, learner.metrics)
        assert not [
            v for part in hooked for v in vars(part).values() if "rlinspect" in type(v).__module__
        ]


def test_sample_rate_keeps_a_share_of_whole_episodes(build):
    algo = build(ppo(Ledger, batch=300, num_envs_per_env_runner=2))
    ins = rlinspect.attach(algo, sample_rate=0.3)
    for _ in range(4):
        algo.train()
    steps, log = ins.episodes.to_dataframe(), env_log(ins)
    chosen = (
        steps[["obs[0]", "obs[1]"]]
        .astype(int)
        .drop_duplicates()
        .set_axis(["uid", "episode"], axis=1)
    )
    assert_matches_log(steps, log.merge(chosen))
    assert 0.1 < len(chosen) / len(log.groupby(["uid", "episode"])) < 0.5
    assert ins.status.dropped_steps == 0


def test_a_runner_killed_in_the_middle_of_a_sample(build, tmp_path):
    def reward(env, flag=tmp_path / "killed"):
        if len(env.log) == 70 and not flag.exists():
            flag.touch()
            os._exit(1)
        return Ledger.reward(env)

    config = ppo(ledger(reward=reward), num_env_runners=1)
    algo = build(config.fault_tolerance(delay_between_env_runner_restarts_s=0))
    ins = rlinspect.attach(algo)
    with pytest.warns(rlinspect.RLInspectWarning, match="gap"):
        train_until(algo, lambda: ins.status.recorded_steps >= 120)
    steps, log = ins.episodes.to_dataframe(), env_log(ins)
    assert (steps["iteration"] == 1).sum() == 60
    assert_matches_log(steps[steps["iteration"] > 1], log)


def test_a_missing_private_attribute_turns_off_only_its_feature(build, monkeypatch):
    monkeypatch.setattr(RunnerTap, "NEEDS", (*RunnerTap.NEEDS, "_gone_in_this_version"))
    algo = build(ppo(Ledger))
    with pytest.warns(rlinspect.RLInspectWarning, match="not recorded, because they lack .'_gone"):
        ins = rlinspect.attach(algo)
    algo.train()
    assert (len(ins.episodes), len(ins.batches)) == (0, 1)
    with pytest.raises(rlinspect.UnsupportedError, match="lack"):
        ins.foreach_env(str)
