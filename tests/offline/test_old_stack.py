import os
import time

import gymnasium as gym
import numpy as np
import pytest
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.marwil import MARWILConfig
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

import rlinspect
from tests.offline.marked import marks, old_stack, trained_rows, write_json, write_parquet
from tests.support.configs import ppo
from tests.support.dashboards import ask, column
from tests.support.envs import Ledger


@pytest.mark.parametrize("config", [BCConfig, MARWILConfig])
def test_added_rows_reach_the_loss_and_removed_ones_stop(build, tmp_path, config):
    a, b = write_json(tmp_path / "a.json", 1), write_json(tmp_path / "b.json", 2)
    algo = build(old_stack([a, b], config()).offline_data(shuffle_buffer_size=3))
    ins = rlinspect.attach(algo)
    assert set(marks(ins, algo)) <= {1, 2}
    before = algo.get_policy().get_state()
    d = write_parquet(tmp_path / "d.parquet", 4, episodes=8, length=50)
    ins.offline.add(d)
    after = algo.get_policy().get_state()
    for part in ("weights", "_optimizer_variables"):
        np.testing.assert_equal(after[part], before[part])

    seen = marks(ins, algo, 60)
    assert algo.iteration == 61
    assert seen[4] / seen.total() == pytest.approx(2 / 3, abs=0.08)
    ins.offline.remove([a, d])
    assert set(marks(ins, algo, 3)) == {2}


def test_a_restored_checkpoint_reads_the_config_until_the_datasets_are_loaded(build, tmp_path):
    algo = build(old_stack([write_json(tmp_path / "a.json", 1)]))
    offline = rlinspect.attach(algo).offline
    offline.add(write_json(tmp_path / "b.json", 2))
    offline.save(tmp_path / "datasets")
    restored = Algorithm.from_checkpoint(algo.save(str(tmp_path / "checkpoint")).checkpoint.path)
    ins = rlinspect.attach(restored)
    assert set(marks(ins, restored, 2)) == {1}
    ins.offline.load(tmp_path / "datasets")
    assert set(marks(ins, restored, 2)) == {1, 2}
    restored.stop()


def test_marwil_gets_the_returns_of_whole_episodes(build, tmp_path):
    algo = build(
        old_stack([write_json(tmp_path / "a.json", 1)], MARWILConfig()).training(gamma=1, beta=1e-3)
    )
    ins = rlinspect.attach(algo)
    ins.offline.add(write_json(tmp_path / "b.json", 2, episodes=1, length=250))
    rows = trained_rows(ins, algo, 4).query("`obs[0]` == 2")
    assert len(rows) >= 250
    assert (rows["advantages"] == 2 * (250 - rows["obs[2]"])).all()


def test_a_file_that_came_into_the_configs_folder_later(build, tmp_path):
    a = write_json(tmp_path / "a.json", 1)
    write_json(tmp_path / "b.json", 2)
    algo = build(old_stack(str(tmp_path)))
    ins, d = rlinspect.attach(algo), write_json(tmp_path / "d.json", 4)
    assert [dataset.steps for dataset in ins.offline.datasets] == [200]
    ins.offline.add(d)
    ins.offline.add(d)
    assert [dataset.steps for dataset in ins.offline.remove(a)] == [100, 100]
    assert set(marks(ins, algo, 2)) == {2, 4}


def test_actions_are_scaled_as_rllib_scales_the_configs(build, tmp_path):
    box = {"action_space": gym.spaces.Box(0, 10, (1,), np.float32), "uid": 7}
    teacher = build(ppo(Ledger, box))
    recorded = rlinspect.attach(teacher)
    teacher.train()
    algo = build(old_stack([write_json(tmp_path / "a.json", 1, action=[7.5])], env_config=box))
    ins = rlinspect.attach(algo)
    assert set(trained_rows(ins, algo)["actions[0]"]) == {0.5}
    ins.offline.add([write_json(tmp_path / "b.json", 2, action=[2.5]), recorded.episodes[:1]])
    rows = trained_rows(ins, algo, 3)
    assert set(rows[rows["obs[0]"] < 7].groupby("obs[0]")["actions[0]"].mean()) == {0.5, -0.5}
    mine = rows[rows["obs[0]"] == 7].groupby("obs[2]")["actions[0]"].first()
    np.testing.assert_allclose((mine + 1) * 5, recorded.episodes[0].actions[:, 0], atol=1e-5)


def test_recorded_observations_are_flattened_as_the_policy_needs(build, tmp_path):
    def env(config):
        return gym.wrappers.TransformObservation(
            Ledger(config), lambda o: int(o[2]) % 3, gym.spaces.Discrete(3)
        )

    gym.register("Counting-v0", lambda **options: env(options))
    config = old_stack([write_json(tmp_path / "a.json", 5)], env=env).environment("Counting-v0")
    algo = build(config)
    ins = rlinspect.attach(algo)
    episode = SingleAgentEpisode(
        observations=[2] * 101, actions=[0] * 100, rewards=[0] * 100, len_lookback_buffer=0
    )
    ins.offline.add(episode)
    rows = trained_rows(ins, algo, 2).query("`obs[0]` != 5")
    assert rows[["obs[0]", "obs[1]", "obs[2]"]].to_numpy().tolist() == [[0, 0, 1]] * 100


def test_remote_workers_even_after_a_restart(build, tmp_path):
    a = write_json(tmp_path / "a.json", 1)
    config = old_stack([a], MARWILConfig()).env_runners(num_env_runners=1)
    algo = build(config.fault_tolerance(delay_between_env_runner_restarts_s=0))
    ins = rlinspect.attach(algo)
    assert set(marks(ins, algo)) == {1}
    ins.offline.add(write_json(tmp_path / "b.json", 2))
    ins.offline.remove(a)
    assert set(marks(ins, algo)) == {2}

    (worker,) = algo.env_runner_group._worker_manager.actors().values()
    first = ray.get(worker.__ray_call__.remote(lambda _: os.getpid()))
    ray.kill(worker, no_restart=False)
    for _ in range(600):
        try:
            if ray.get(worker.__ray_call__.remote(lambda _: os.getpid())) != first:
                break
        except ray.exceptions.RayActorError:
            time.sleep(0.2)
    else:
        pytest.fail("The worker did not restart.")
    assert set(marks(ins, algo, 2)) == {2}


def test_the_view_lists_opens_adds_and_removes(build, tmp_path):
    algo = build(old_stack([write_json(tmp_path / "a.json", 1)]))
    ins = rlinspect.attach(algo)
    dashboard = ins.dashboard
    dashboard.show("datasets")
    d = write_json(tmp_path / "d.json", 4, episodes=3000, length=2)
    with pytest.raises(AssertionError, match=r"^No file or folder matches ~data/x"):
        ask(dashboard, "datasets", "add", path="~data/x")
    assert ask(dashboard, "datasets", "add", path=d) < 200_000
    assert column(dashboard.datasets_sources_table, "return_mean") == ["10", "8"]
    assert ask(dashboard, "datasets.sources", "pick", key=1) < 200_000
    assert dashboard.datasets_episodes_table["total"] == 3000
    ask(dashboard, "datasets.episodes", "pick", key=7)
    assert dashboard.datasets_panel_episode["id"] == "7"
    ask(dashboard, "datasets", "remove")
    assert (len(ins.offline.datasets), dashboard.datasets_panel_episode) == (1, None)
    ins.detach()
    dashboard.refresh()
    assert "datasets" not in dict(dashboard.shell["views"])


def test_a_missing_private_attribute_turns_the_feature_off(build, tmp_path):
    algo = build(old_stack([write_json(tmp_path / "a.json", 1)]))
    del algo.env_runner.input_reader.buffer
    with pytest.raises(rlinspect.UnsupportedError, match=r"RLlib lacks .*input_reader\.buffer"):
        _ = rlinspect.attach(algo).offline


def test_an_input_that_cannot_be_changed_is_explained(build, tmp_path):
    algo = build(old_stack({write_json(tmp_path / "a.json", 1): 1.0}))
    ins = rlinspect.attach(algo)
    ins.dashboard.show("datasets")
    assert "only input_ of JSON paths" in ins.dashboard.datasets_state["problem"]
    assert set(marks(ins, algo)) == {1}
