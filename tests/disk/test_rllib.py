"""Algorithms and sweeps that write folders."""

import json

import numpy as np
import pyarrow.dataset as ds
import pytest
from pandas.testing import assert_frame_equal
from ray import tune
from ray.rllib.algorithms.ppo import PPO
from ray.tune.schedulers import PopulationBasedTraining

import rlinspect
from tests.support.configs import dqn, old_ppo, per_agent, ppo, weights
from tests.support.crashing import Fragile
from tests.support.envs import COME_AND_GO, TURNS, Game, Ledger, Walk
from tests.support.folders import assert_same, flush

CONFIGS = {
    "remote": lambda: ppo(Ledger, num_env_runners=1),
    "dqn": lambda: dqn(Ledger),
    "old": lambda: old_ppo(Ledger),
    "turns": lambda: per_agent(ppo(Game, {"script": TURNS}, batch=23), "ab"),
    "come and go": lambda: per_agent(old_ppo(Game, {"script": COME_AND_GO}, batch=24), "abc"),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_the_folder_has_what_the_inspector_has(build, tmp_path, name):
    algo = build(CONFIGS[name]())
    ins = rlinspect.attach(algo, path=tmp_path, state=lambda env: env.episode)
    follower, results = rlinspect.load(tmp_path, follow=True), []
    for _ in range(3):
        results.append(algo.train())
        flush(ins._workspace.writer)
        assert_same(follower, ins)
    algo.stop()
    for loaded in (follower, rlinspect.load(tmp_path)):
        assert_same(loaded, ins)
        assert (loaded.status.job, loaded.check()) == ("finished", ins.check())
        assert len(loaded.batches) == len(ins.batches) > 0
        for stored, held in zip(loaded.batches, ins.batches):
            assert_frame_equal(stored.to_dataframe(), held.to_dataframe())
        assert_frame_equal(loaded.batches.statistics(), ins.batches.statistics())
    metrics = ds.dataset(list(tmp_path.glob("*/results-*"))).to_table().to_pandas()
    returns = metrics.query("name == 'env_runners/episode_return_mean'").sort_values("iteration")
    assert returns["value"].tolist() == [r["env_runners"]["episode_return_mean"] for r in results]
    (config,) = tmp_path.glob("*/config.json")
    assert json.loads(config.read_text())["gamma"] == algo.config.gamma


def test_writing_changes_no_weight(build, tmp_path):
    trained = []
    for options in ({}, {"path": tmp_path}):
        rlinspect.attach(algo := build(ppo("CartPole-v1")), **options).train(2)
        trained.append(weights(algo))
    assert np.array_equal(*trained)


def test_a_seeded_old_stack_job_that_restarts_gets_distinct_ids(build, tmp_path):
    for uid in (1, 2):
        with rlinspect.attach(build(old_ppo(Ledger, {"uid": uid})), path=tmp_path) as ins:
            ins.train(1)
    loaded = rlinspect.load(tmp_path)
    assert loaded.episodes.summary()["episode_id"].is_unique
    rows = loaded.batches[-1].to_dataframe().dropna(subset="episode_id")
    assert {loaded.episodes[i].observations[0, 0] for i in rows["episode_id"]} == {2}


def sweep(trainable, space, folder, iterations, callback=None, **tuning):
    callback = callback or rlinspect.TuneCallback(path=folder / "run")
    run = tune.RunConfig(
        name="sweep",
        callbacks=[callback],
        stop={"training_iteration": iterations},
        storage_path=folder / "tune",
        verbose=0,
    )
    tuner = tune.Tuner(
        trainable, param_space=space, tune_config=tune.TuneConfig(**tuning), run_config=run
    )
    return callback, tuner.fit()


def steps_by_trial(ins):
    return ins.episodes.summary().groupby("trial")["length"].sum().to_dict()


def test_each_trial_writes_its_own_folder_with_its_own_spaces(ray_cluster, tmp_path):
    config = ppo(tune.grid_search(["CartPole-v1", "Pendulum-v1"]), batch=40).to_dict()
    callback, results = sweep(PPO, config, tmp_path, 2)
    envs = {result.metrics["trial_id"]: result.config["env"] for result in results}
    ins = callback.inspector
    assert callback._store.recorded_steps == 0
    assert steps_by_trial(ins) == dict.fromkeys(envs, 80)
    trials = ins.trials.set_index("trial")
    assert trials["config.env"].to_dict() == envs
    assert all(name.startswith("PPO_") for name in trials["name"])
    assert (set(trials["job"]), set(trials["iteration"])) == ({"finished"}, {2})
    assert not {"outside-space", "targets-mismatch"} & {finding.code for finding in ins.check()}
    assert len(ins.batches) == 4
    assert rlinspect.load(tmp_path / "run" / next(iter(envs))).status.recorded_steps == 80


def train_function(space):
    algo = ppo(Ledger, {"uid": space["uid"]}, batch=20).build_algo()
    while True:
        tune.report({"done": False, "steps": algo.train()["num_env_steps_sampled_lifetime"]})


def test_function_trainables_on_one_reused_actor(ray_cluster, tmp_path):
    space = {"uid": tune.grid_search([1, 2, 3])}
    callback, results = sweep(
        train_function, space, tmp_path, 2, reuse_actors=True, max_concurrent_trials=1
    )
    assert len({result.metrics["pid"] for result in results}) < 3
    steps = callback.inspector.episodes.to_dataframe()
    shown = steps.groupby("trial", observed=True)["obs[0]"].agg(set).to_dict()
    assert shown == {result.metrics["trial_id"]: {result.config["uid"]} for result in results}
    # The function runs on until its next report.
    assert set(steps_by_trial(callback.inspector).values()) <= {40, 60}
    assert callback.inspector.status.job == "finished"


def test_pbt_goes_on_in_each_trials_folder(ray_cluster, tmp_path):
    scheduler = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=1,
        hyperparam_mutations={"lr": tune.uniform(0.001, 0.002)},
        quantile_fraction=0.5,
        synch=True,
    )
    config = ppo(Walk, batch=40).training(lr=tune.grid_search([0.1, 0.2])).debugging(seed=None)
    goal = {"metric": "config/lr", "mode": "max"}
    callback, results = sweep(PPO, config, tmp_path, 2, scheduler=scheduler, **goal)
    assert scheduler._num_perturbations
    rates = {result.metrics["trial_id"]: result.config["lr"] for result in results}
    assert steps_by_trial(callback.inspector) == dict.fromkeys(rates, 80)
    assert callback.inspector.trials.set_index("trial")["config.lr"].to_dict() == rates


@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_a_trial_that_crashes_is_dead_and_a_restored_tuner_continues_it(ray_cluster, tmp_path):
    broken = tmp_path / "broken"
    broken.touch()

    class Mendable(Fragile):
        def __init__(self, _=None):
            super().__init__({"step": 25} if broken.exists() else {})

    config = ppo(Mendable, batch=20).environment(disable_env_checking=True)
    ins = sweep(PPO, config, tmp_path, 2)[0].inspector
    assert (ins.status.job, ins.status.recorded_steps) == ("dead", 25)
    assert "no grip" in ins.episodes[-1].crash.traceback
    broken.unlink()
    tune.Tuner.restore(
        str(tmp_path / "tune/sweep"), PPO, param_space=config, resume_errored=True
    ).fit()
    assert (ins.status.job, list(steps_by_trial(ins).values())) == ("finished", [65])
    assert "crash" in ins.check()
