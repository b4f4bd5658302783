"""Sweeps, each trial against what its env did."""

from types import SimpleNamespace
from unittest import mock

import pandas as pd
from ray import tune
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.tune.schedulers import PopulationBasedTraining

import rlinspect
from rlinspect.figures.style import label
from tests.support.configs import ppo
from tests.support.dashboards import ask, column
from tests.support.envs import Ledger, Walk, assert_matches_log, ledger


def test_tune(ray_cluster, tmp_path):
    callback, seen = rlinspect.TuneCallback(state=lambda env: env.t), []

    class Watching(tune.Callback):
        def on_trial_result(self, **_):
            seen.append(callback.inspector.status.recorded_steps)

        def __reduce__(self):
            return tune.Callback, ()

        def __deepcopy__(self, _):
            return self

    # Large enough for each iteration to be sent in parts.
    heavy = ledger(info=lambda env: {"blob": "x" * 500_000})
    config = ppo(heavy, {"uid": tune.grid_search([1, 2])}, batch=20, num_env_runners=1)
    config.training(gamma=tune.sample_from(lambda spec: 0.4 * spec["env_config"]["uid"]))
    run = tune.RunConfig(
        callbacks=[callback, Watching()],
        stop={"training_iteration": 2},
        storage_path=tmp_path,
        verbose=0,
    )
    ins = callback.inspector
    assert ins.dashboard.header_counts["state"] == "waiting"
    assert "Waiting for the trials" in ins.dashboard.episodes_overview["empty"]
    results = tune.Tuner(config.algo_class, param_space=config, run_config=run).fit()
    ins.dashboard.refresh()
    assert ins.dashboard.header_counts["state"] == "not attached"
    assert seen == [20, 40, 60, 80]
    steps = ins.episodes.to_dataframe()
    for result in results:
        trial, env = result.metrics["trial_id"], Ledger(result.config["env_config"])
        mine = steps[steps["trial"] == trial]
        for t, action in zip(mine["t"], mine["action"]):
            _ = t or env.reset()
            env.step(action)
        assert_matches_log(mine, pd.DataFrame(env.log))
        assert mine["iteration"].tolist() == [1] * 20 + [2] * 20
        assert len(ins.episodes.filter(f"trial == {trial!r}")) == 6
        metrics = ins.metrics.query("trial == @trial")
        assert metrics["training_iteration"].tolist() == metrics["iteration"].tolist() == [1, 2]
        assert metrics["time_total_s"].iloc[-1] == result.metrics["time_total_s"]
    assert (steps["state"] == steps["t"]).all()
    assert len(ins.learning_curve().groupby(["trial", "iteration"])) == len(ins.batches) == 4
    assert not {"targets-mismatch", "rllib-differs"} & {finding.code for finding in ins.check()}
    drawn = {trace["name"] for trace in ins.dashboard.episodes_overview["figure"]["data"]}
    names = sorted(ins.trials["name"])
    assert drawn == {label(name) + kind for name in names for kind in ("", " abandoned", " mean")}
    second = ins.dashboard.episodes_trials["trials"][1]
    assert (second["name"], second["hyperparameters"]) == (names[1], "env_config/uid = 2")
    ask(ins.dashboard, "episodes", "trial", trial=second["id"])
    assert column(ins.dashboard.episodes_table, "trial") == [names[1]] * 6
    assert set(ins.episodes.filter(f"trial == {names[1]!r}").summary()["trial"]) == {second["id"]}
    shell = SimpleNamespace(user_ns={"ins": rlinspect.browse(ins.episodes), "sweep": callback})
    with mock.patch("rlinspect.widgets.dashboard.running_shell", return_value=shell):
        assert ins.dashboard.inspector_name() == "sweep.inspector"
    ins.save(tmp_path / "sweep.rlinspect")
    assert (
        rlinspect.load(tmp_path / "sweep.rlinspect")
        .episodes.summary()
        .equals(ins.episodes.summary())
    )


def sweep(trainable, config, folder, iterations, **tuning):
    """The inspector, and the results that the trials reported."""
    callback = rlinspect.TuneCallback()
    run = tune.RunConfig(
        callbacks=[callback],
        stop={"training_iteration": iterations},
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        storage_path=folder,
        verbose=0,
    )
    tuner = tune.Tuner(
        trainable, param_space=config, tune_config=tune.TuneConfig(**tuning), run_config=run
    )
    results = tuner.fit()
    assert not results.errors
    assert not callback.inspector.status.notices
    return callback.inspector, results


def test_an_exploited_trial_loses_no_step_and_is_checked_with_its_new_gamma(ray_cluster, tmp_path):
    class Ranked(PPO):
        def step(self):
            with (tmp_path / "gammas").open("a") as file:
                print(self.config.gamma, file=file)
            return {**super().step(), "score": self.config.gamma}

    scheduler = PopulationBasedTraining(
        time_attr="training_iteration",
        metric="score",
        mode="max",
        perturbation_interval=1,
        quantile_fraction=0.5,
        hyperparam_mutations={"lr": [1e-4, 1e-3]},
        log_config=False,
        synch=True,
    )
    config = ppo(Ledger, batch=20).training(gamma=tune.grid_search([0.5, 0.99]))
    ins, _ = sweep(Ranked, config, tmp_path, 2, scheduler=scheduler)
    assert sorted((tmp_path / "gammas").read_text().split()) == ["0.5", "0.99", "0.99", "0.99"]
    assert ins.status.recorded_steps == 80
    assert len(ins.batches) == 4
    assert "running" not in set(ins.episodes.summary()["status"])
    assert "targets-mismatch" not in ins.check()


def test_trials_on_a_reused_actor_are_recorded_each_with_its_own_space(ray_cluster, tmp_path):
    class Reusable(PPO):
        def reset_config(self, new_config):
            self.config = PPOConfig().update_from_dict(new_config)
            self.setup(self.config)
            return True

    config = ppo(Walk, tune.grid_search([{"bound": n, "scale": n} for n in (1, 9)]), batch=20)
    ins, results = sweep(Reusable, config, tmp_path, 2, reuse_actors=True, max_concurrent_trials=1)
    assert len({result.metrics["pid"] for result in results}) == 1
    steps = ins.episodes.to_dataframe()
    for result in results:
        mine = steps[steps["trial"] == result.metrics["trial_id"]]
        assert mine["iteration"].tolist() == [1] * 20 + [2] * 20
        assert (mine["obs[0]"].abs().max() > 1) == (result.config["env_config"]["bound"] == 9)
    assert len(ins.batches) == 4
    assert "outside-space" not in ins.check()
    assert not ins.status.notices
