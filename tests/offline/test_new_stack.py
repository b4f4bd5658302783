import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import tree
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.cql import CQLConfig
from ray.rllib.algorithms.marwil import MARWILConfig
from ray.rllib.connectors.env_to_module import FlattenObservations

import rlinspect
from rlinspect.rllib.datasets import drawing
from rlinspect.rllib.new_stack import offline as feeding
from tests.offline.marked import marks, new_stack, trained_rows, write_json, write_parquet
from tests.support.configs import OLD_RAY, ppo, weights
from tests.support.envs import Ledger, Spaces
from tests.support.local_ray import ROOT

BOX = {"action_space": gym.spaces.Box(0, 10, (1,), np.float32)}


def optimizer_state(algo):
    state = algo.learner_group.get_state(components="learner/optimizer")["learner"]["optimizer"]
    return [np.array(leaf) for leaf in tree.flatten(state) if isinstance(leaf, np.ndarray)]


def test_added_rows_reach_the_loss_and_removed_ones_stop(build, tmp_path):
    a, b = write_parquet(tmp_path / "a.parquet", 1), write_parquet(tmp_path / "b.parquet", 2)
    algo = build(new_stack([a, b], MARWILConfig()))
    ins = rlinspect.attach(algo)
    assert set(marks(ins, algo)) <= {1, 2}
    before, moments = weights(algo), optimizer_state(algo)

    # Twice the steps of the other two together, in far fewer episodes.
    d = write_json(tmp_path / "d.json", 4, episodes=4, length=100)
    table = ins.offline.add(d).to_dataframe()
    assert table["name"].tolist() == [a, b, d]
    assert table["steps"].tolist() == [100, 100, 400]
    assert table["return_mean"].tolist() == [10, 20, 400]
    np.testing.assert_array_equal(weights(algo), before)
    assert any(leaf.any() for leaf in moments)
    np.testing.assert_equal(optimizer_state(algo), moments)

    seen = marks(ins, algo, 10)
    assert algo.iteration == 11
    assert [seen[mark] / seen.total() for mark in (1, 2, 4)] == pytest.approx(
        [1 / 6, 1 / 6, 2 / 3], abs=0.05
    )
    ins.offline.remove(a)
    assert set(marks(ins, algo)) == {2, 4}
    ins.offline.remove(d)
    assert set(marks(ins, algo)) == {2}


@pytest.mark.parametrize(
    ("config", "updates"),
    [(BCConfig, 1), (MARWILConfig, 1), (lambda: CQLConfig().training(lr=None), 2)],
    ids=["BC", "MARWIL", "CQL"],
)
def test_a_files_actions_count_as_the_configs_own_and_recorded_ones_are_scaled(
    build, tmp_path, config, updates
):
    a = write_parquet(tmp_path / "a.parquet", 1, action=[0.5])
    algo = build(new_stack([a], config(), env_config=BOX, updates=updates))
    ins = rlinspect.attach(algo)
    ins.offline.add(write_json(tmp_path / "b.json", 2, action=[0.5]))
    ins.offline.add(write_json(tmp_path / "c.json", 3, action=[2.5]), units="env")
    table = rlinspect.read(write_json(tmp_path / "d.json", 4, action=[10.0])).to_dataframe()
    ins.offline.add(table, name="table")
    rows = trained_rows(ins, algo, 2)
    assert dict(zip(rows["obs[0]"], rows["actions[0]"])) == {1: 0.5, 2: 0.5, 3: -0.5, 4: 1.0}
    ins.offline.remove(["table", a])
    assert set(marks(ins, algo)) == {2, 3}


def test_recorded_and_rllib_episodes_come_and_go(build, tmp_path):
    teacher = build(ppo(Ledger, {"uid": 7}))
    recorded = rlinspect.attach(teacher)
    teacher.train()
    algo = build(new_stack([write_parquet(tmp_path / "a.parquet", 1, episodes=2)]))
    ins = rlinspect.attach(algo)

    def trained_episodes():
        rows = trained_rows(ins, algo, 2)
        return set(rows[rows["obs[0]"] == 7]["obs[1]"])

    ins.offline.add(recorded.episodes[:3])
    ins.offline.add([recorded.episodes[3], recorded.episodes[4]])
    assert trained_episodes() == {0, 1, 2, 3, 4}
    ins.offline.remove(recorded.episodes[1:4])
    assert trained_episodes() == {0, 4}
    sampled = teacher.env_runner.sample(num_episodes=1)
    ins.offline.add(sampled)
    assert trained_episodes() == {0, 4, sampled[0].get_observations(0)[1]}
    ins.offline.remove([*sampled, recorded.episodes])
    assert set(marks(ins, algo)) == {1}


def test_refused_data_leaves_the_old_data(build, tmp_path):
    a = write_parquet(tmp_path / "a.parquet", 1)
    algo = build(new_stack([a]))
    offline = (ins := rlinspect.attach(algo)).offline
    good = write_json(tmp_path / "good.json", 2)
    offline.add(write_json(tmp_path / "b.json", 3))
    for call, data, message in [
        (offline.add, [good, write_json(tmp_path / "w.json", 5, width=4)], r"w.json.*shape \(4,\)"),
        (offline.add, write_json(tmp_path / "r.json", 5, action=3), "action.*out of range"),
        (offline.add, [good, tmp_path / "missing.json"], "No file"),
        (offline.add, 5, "not data"),
        (offline.add, ins.episodes, "no steps"),
        (offline.remove, good, "does not train on"),
        (offline.remove, list(offline.datasets), "no data"),
    ]:
        with pytest.raises(rlinspect.RLInspectError, match=message):
            call(data)
    assert len(offline.datasets) == 2
    assert set(marks(ins, algo)) == {1, 3}
    with pytest.raises(rlinspect.UnsupportedError, match="is for BC"):
        rlinspect.attach(build(ppo(Ledger))).offline.add(good)


def test_a_checkpoint_reads_the_config_until_the_datasets_are_loaded(build, tmp_path):
    a, b = write_parquet(tmp_path / "a.parquet", 1), write_parquet(tmp_path / "b.parquet", 2)
    algo = build(new_stack([a, b]))
    names = sorted(vars(algo))
    with rlinspect.attach(algo) as ins:
        ins.offline.add(write_json(tmp_path / "c.json", 3))
        ins.offline.add(rlinspect.read(write_json(tmp_path / "d.json", 4))[:5])
        # Every file numbers its episodes from 0, and only c's go.
        ins.offline.remove([a, rlinspect.read(tmp_path / "c.json")[2:]])
        assert [dataset.steps for dataset in ins.offline.datasets] == [100, 20, 50]
        ins.offline.save(tmp_path / "datasets")
        checkpoint = algo.save_to_path(tmp_path / "checkpoint")
    assert sorted(vars(algo)) == names
    files = [file for file in (tmp_path / "checkpoint").rglob("*") if file.is_file()]
    assert not any(b"rlinspect" in file.read_bytes() for file in files)
    # The change outlives the inspector.
    again = rlinspect.attach(algo)
    assert set(marks(again, algo)) == {2, 3, 4}

    # RLlib's from_checkpoint fails on an algorithm without env runners.
    restored = build(new_stack([a, b]))
    restored.learner_group.restore_from_path(f"{checkpoint}/learner_group")
    ins = rlinspect.attach(restored)
    assert [dataset.name for dataset in ins.offline.datasets] == [a, b]
    ins.offline.load(tmp_path / "datasets")
    assert ins.offline.datasets.to_dataframe().equals(again.offline.datasets.to_dataframe())
    assert set(marks(ins, restored)) == {2, 3, 4}


@pytest.mark.parametrize("in_learner", [False, True], ids=["flat data", "raw data"])
def test_nested_observations_are_given_the_form_of_the_first_data(build, tmp_path, in_learner):
    if in_learner and OLD_RAY:
        pytest.skip("Ray 2.50's FlattenObservations cannot be a learner connector.")
    spaces = {
        "observation_space": gym.spaces.Dict(
            a=gym.spaces.Box(5, 6, (1,)), b=gym.spaces.Discrete(2)
        ),
        "action_space": gym.spaces.Discrete(3),
    }
    flatten = {"env_to_module_connector": lambda *_, **__: FlattenObservations()}
    teacher = build(ppo(Spaces, spaces, **flatten))
    recorded = rlinspect.attach(teacher)
    teacher.train()
    recorded.episodes[:4].write(tmp_path / "raw.parquet")
    first = tmp_path / "raw.parquet" if in_learner else write_parquet(tmp_path / "a.parquet", 1)
    config = new_stack([str(first)], env=Spaces, env_config=spaces).env_runners(**flatten)
    if in_learner:
        config.training(
            learner_connector=lambda o, a: FlattenObservations(o, a, as_learner_connector=True)
        )
    else:
        # The module then takes its space from the evaluation runner.
        config.evaluation(evaluation_interval=100)
    algo = build(config)
    ins = rlinspect.attach(algo)
    ins.offline.add([tmp_path / "raw.parquet", recorded.episodes[4:8]])
    rows = trained_rows(ins, algo)
    added = rows[rows["obs[0]"] >= 5]
    expected = recorded.episodes[:8].to_dataframe()
    assert len(added) > 20
    assert set(zip(added["obs[0]"], added["obs[2]"])) <= set(
        zip(expected["obs.a[0]"], expected["obs.b"])
    )


def test_a_file_that_came_into_the_configs_folder_later(build, tmp_path):
    """With RLlib's defaults: the data is materialized, and the spaces come from evaluation."""
    write_parquet(tmp_path / "a.parquet", 1)
    config = new_stack(str(tmp_path)).offline_data(materialize_data=True)
    config.environment(observation_space=None, action_space=None).evaluation(evaluation_interval=9)
    algo = build(config)
    ins, d = rlinspect.attach(algo), write_json(tmp_path / "d.json", 4)
    write_parquet(tmp_path / "e.parquet", 5)
    assert [dataset.steps for dataset in ins.offline.datasets] == [100]
    ins.offline.add(d)
    assert set(marks(ins, algo)) == {1, 4}


def test_an_algorithm_that_began_on_column_parquet(build, tmp_path):
    steps = rlinspect.read(write_json(tmp_path / "a.json", 1)).to_dataframe()
    columns = {
        "obs": steps.filter(regex="^obs").to_numpy().tolist(),
        "new_obs": steps.filter(regex="^next_obs").to_numpy().tolist(),
        "chosen": steps["action"],
        "rewards": steps["reward"],
        "terminateds": steps["terminated"],
        "eps_id": steps["episode_id"].astype(str),
    }
    pd.DataFrame(columns).to_parquet(a := tmp_path / "a.parquet")
    config = new_stack([str(a)]).offline_data(
        input_read_episodes=False,
        input_read_batch_size=None,
        input_compress_columns=[],
        input_read_schema={"actions": "chosen"},
    )
    algo = build(config)
    ins = rlinspect.attach(algo)
    assert ins.offline.add(write_json(tmp_path / "b.json", 2, action=2))[0].steps == 100
    rows = trained_rows(ins, algo)
    assert set(zip(rows["obs[0]"], rows["actions"])) == {(1, 1), (2, 2)}


def test_a_missing_private_attribute_turns_the_feature_off(build, tmp_path, monkeypatch):
    algo = build(new_stack([write_parquet(tmp_path / "a.parquet", 1)]))
    ins, b = rlinspect.attach(algo), write_json(tmp_path / "b.json", 2)
    data = algo.offline_data.data
    for owner, name in [
        (algo, "_start_time"),
        (algo.config, "_learner_connector"),
        (algo.offline_data, "data_is_mapped"),
        (algo.offline_data, "batch_iterators"),
        (algo.learner_group._learner, "iterator"),
    ]:
        with monkeypatch.context() as patch:
            patch.delitem(vars(owner), name)
            with pytest.raises(rlinspect.UnsupportedError, match=f"RLlib lacks .*{name}"):
                ins.offline.add(b)
    monkeypatch.setattr(drawing.OfflinePreLearner, "__init__", lambda *_, **__: None)
    with pytest.raises(rlinspect.UnsupportedError, match=r"lacks .*episode_buffer"):
        ins.offline.add(b)
    assert algo.offline_data.data is data
    assert len(ins.offline.datasets) == 1


@pytest.mark.skipif(OLD_RAY, reason="Ray 2.50 itself cannot train a recurrent module offline.")
def test_a_recurrent_module_gets_sequences(build, tmp_path):
    config = new_stack([write_parquet(tmp_path / "a.parquet", 1)], updates=1, batch=20)
    algo = build(
        config.rl_module(model_config={"use_lstm": True, "max_seq_len": 5, "lstm_cell_size": 4})
    )
    ins = rlinspect.attach(algo)
    ins.offline.add(write_json(tmp_path / "b.json", 2))
    rows = trained_rows(ins, algo)
    assert set(rows["obs[0]"]) == {1, 2}
    assert (rows["obs[2]"].diff() == 1).mean() > 0.5


def test_a_remote_learner(build, tmp_path):
    a = write_parquet(tmp_path / "a.parquet", 1)
    algo = build(new_stack([a], updates=4).learners(num_learners=1))
    ins = rlinspect.attach(algo)
    ins.offline.add(write_json(tmp_path / "b.json", 2, episodes=30))
    seen = marks(ins, algo, 5)
    assert seen[2] / seen.total() == pytest.approx(0.75, abs=0.1)
    ins.offline.remove(a)
    assert set(marks(ins, algo)) == {2}


def large_data_on_two_cpus(folder):
    import ray

    ray.init(address="local", num_cpus=2, include_dashboard=False, log_to_driver=False)
    feeding.LARGE_STEPS = 500
    algo = new_stack([write_parquet(folder / "a.parquet", 1)]).build_algo()
    ins = rlinspect.attach(algo)
    assert set(marks(ins, algo)) == {1}
    ins.offline.add(write_json(folder / "b.json", 2, episodes=40))
    assert isinstance(algo.offline_data.data, ray.data.Dataset)
    assert set(marks(ins, algo)) == {1, 2}
    # Python has to exit although the algorithm is in the middle of a pass.
    return algo


@pytest.mark.usefixtures("forking_in_subprocesses")
def test_large_data_goes_through_ray_data_without_hanging_on_two_cpus(tmp_path):
    code = (
        "import pathlib, sys, tests.offline.test_new_stack as t;"
        "algo = t.large_data_on_two_cpus(pathlib.Path(sys.argv[1]))"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], cwd=ROOT, check=True, timeout=400)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Minari needs Python 3.11.")
def test_a_minari_dataset_and_a_step_table_can_be_added(build, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    ins = rlinspect.attach(algo := build(new_stack([write_parquet(tmp_path / "a.parquet", 1)])))
    other = [rlinspect.read(write_parquet(tmp_path / f"{n}.parquet", n)) for n in (2, 3, 4)]
    other[1].to_minari("folder-v0")
    other[2].to_parquet(tmp_path / "steps.parquet")
    ins.offline.add(other[0].to_minari("object-v0"))
    ins.offline.add([tmp_path / "folder-v0", tmp_path / "steps.parquet"])
    assert set(marks(ins, algo, 5)) == {1, 2, 3, 4}
