"""Sweeps, each trial against what its env did."""

import pandas as pd
from ray import tune

import rlinspect
from tests.support.configs import ppo
from tests.support.envs import Ledger, assert_matches_log


def test_tune(ray_cluster, tmp_path):
    callback, seen = rlinspect.TuneCallback(state=lambda env: env.t), []

    class Watching(tune.Callback):
        def on_trial_result(self, **_):
            seen.append(callback.inspector.status.recorded_steps)

        def __reduce__(self):
            return tune.Callback, ()

        def __deepcopy__(self, _):
            return self

    config = ppo(Ledger, {"uid": tune.grid_search([1, 2])}, batch=20, num_env_runners=1)
    config.training(gamma=tune.sample_from(lambda spec: 0.4 * spec["env_config"]["uid"]))
    run = tune.RunConfig(
        callbacks=[callback, Watching()],
        stop={"training_iteration": 2},
        storage_path=tmp_path,
        verbose=0,
    )
    results = tune.Tuner(config.algo_class, param_space=config, run_config=run).fit()
    ins = callback.inspector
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
    assert (steps["state"] == steps["t"]).all()
    assert len(ins.learning_curve().groupby(["trial", "iteration"])) == len(ins.batches) == 4
    assert not {"targets-mismatch", "rllib-differs"} & {finding.code for finding in ins.check()}
    assert len(ins.dashboard.episodes_overview["figure"]["data"]) == 4
    ins.save(tmp_path / "sweep.rlinspect")
    assert (
        rlinspect.load(tmp_path / "sweep.rlinspect")
        .episodes.summary()
        .equals(ins.episodes.summary())
    )
