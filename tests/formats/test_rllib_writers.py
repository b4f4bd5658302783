"""Files that RLlib wrote match the env's log, and RLlib trains on the files that we write."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import FlattenObservations
from ray.tune import register_env

import rlinspect
from rlinspect.rllib.datasets.drawing import stop_reading
from tests.offline.marked import new_stack, trained_rows
from tests.support.configs import per_agent, ppo
from tests.support.envs import (
    COME_AND_GO,
    TOGETHER,
    TURNS,
    Game,
    Ledger,
    Spaces,
    assert_matches_log,
    ledger,
)

COMPARED = ["obs", "action", "reward", "next_obs", "terminated", "truncated", "info", "model"]


def old_ppo(env, env_config, output):
    return (
        PPOConfig()
        .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        .environment(env, env_config=env_config)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=2, rollout_fragment_length=10)
        .training(train_batch_size=20, minibatch_size=20, model={"fcnet_hiddens": [8]})
        .offline_data(output=str(output), output_write_episodes=False)
        .debugging(seed=1)
    )


def test_json_of_the_old_stack(build, tmp_path):
    worker = build(old_ppo(Ledger, {}, tmp_path)).env_runner
    for _ in range(3):
        worker.sample()
    # The sampler steps each env once more before it returns a batch.
    logs = worker.foreach_env(lambda env: env.log[:-1])
    log = pd.DataFrame([row for rows in logs for row in rows])
    table = rlinspect.read(tmp_path).to_dataframe()
    assert len(table) == 60
    assert_matches_log(table, log)
    # The files lack each episode's last info.
    last = table.groupby("episode_id", observed=True)["t"].transform("max") == table["t"]
    assert (table["info.cost"] == table["t"] + 1)[~last].all()
    assert table["info.cost"].isna().equals(last)


@pytest.mark.parametrize("script", [TOGETHER, TURNS], ids=["together", "turns"])
def test_multi_agent_json(build, tmp_path, script):
    config = per_agent(old_ppo(Game, {"script": script}, tmp_path), "ab")
    worker = build(
        config.env_runners(batch_mode="complete_episodes", num_envs_per_env_runner=1)
    ).env_runner
    worker.sample()
    episodes = rlinspect.read(tmp_path)
    assert set(episodes.summary()["status"]) == {"terminated"}
    assert episodes.summary()["from_start"].all()
    table = episodes.to_dataframe()
    table["agent_id"] = table["module_id"].astype(str).str[-1]
    log = pd.DataFrame(worker.foreach_env(lambda env: env.log)[0])
    log = log[log["episode"] < log["episode"].max()]
    assert_matches_log(table, log)
    assert sum(episode.episode_return for episode in episodes) == log["reward"].sum()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"output_write_episodes": False},
        {"output_write_episodes": False, "output_compress_columns": []},
        {"output_write_episodes": False, "output_write_method": "write_json"},
    ],
    ids=["episodes", "columns", "plain columns", "json rows"],
)
def test_files_of_the_new_stack(build, tmp_path, options):
    # Ray 2.50's recorder takes an env only by name.
    register_env("ledger", Ledger)
    config = ppo("ledger", {"lengths": [4, 3]}).offline_data(output=str(tmp_path), **options)
    runner = build(config.env_runners(batch_mode="complete_episodes")).env_runner
    for _ in range(2):
        runner.sample(num_episodes=2)
    with pytest.warns(rlinspect.RLInspectWarning, match="7 steps were in several folders"):
        table = rlinspect.read(tmp_path).to_dataframe()
    assert_matches_log(table, pd.DataFrame(runner.env.unwrapped.envs[0].unwrapped.log))
    assert table["model.action_logp"].between(-5, 0).all()
    assert options or (table["info.cost"] == table["t"] + 1).all()


def test_bc_clones_the_best_episodes_of_ppo(build, tmp_path):
    """The reward is the action, in units that are not the module's."""

    def step(self, action):
        obs, _, *rest = Ledger.step(self, action)
        return obs * 0, float(action[0]), *rest

    env = ledger(step=step, observe=lambda self: np.zeros(3, np.float32))
    options = {"action_space": gym.spaces.Box(10, 30, (1,), np.float32), "lengths": [1]}
    teacher = build(ppo(env, options, batch=200))
    recorded = rlinspect.attach(teacher)
    teacher.train()
    best = recorded.episodes.best(60)
    best.write(tmp_path / "best")

    config = new_stack(str(tmp_path / "best"), env=env, env_config=options, updates=30, batch=50)
    config.offline_data(input_read_batch_size=2, materialize_mapped_data=True).training(lr=0.04)
    student = build(
        config.evaluation(
            evaluation_interval=1, evaluation_duration=3, evaluation_config={"explore": False}
        )
    )
    ins = rlinspect.attach(student)
    assert set(trained_rows(ins, student)["actions[0]"]) <= set(
        best.to_dataframe()["model.action[0]"]
    )
    # Left open, the pass would start Ray again when Python exits.
    stop_reading(student.learner_group._learner)
    cloned = ins.episodes.summary()["episode_return"].mean()
    assert cloned > 26 > recorded.episodes.summary()["episode_return"].mean() + 4


def test_what_is_written_reads_back_the_same(build, tmp_path):
    space = gym.spaces.Dict(
        view=gym.spaces.Box(0, 255, (6, 6, 3), np.uint8),
        pair=gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (2,))]),
    )
    options = {"observation_space": space, "action_space": gym.spaces.Box(-5, 5, (2,))}
    algo = build(
        ppo(
            Spaces,
            options,
            batch=22,
            env_to_module_connector=lambda *_, **__: FlattenObservations(),
        )
    )
    ins = rlinspect.attach(algo)
    algo.train()
    with pytest.warns(
        rlinspect.RLInspectWarning, match="1 unfinished episodes were written as truncated"
    ):
        ins.episodes.write(tmp_path / "all.parquet")
    expected = ins.episodes.to_dataframe(COMPARED).drop(columns=["iteration", "phase", "model.obs"])
    expected.loc[21, "truncated"] = True
    back = rlinspect.read(tmp_path / "all.parquet").to_dataframe(COMPARED)
    pd.testing.assert_frame_equal(back[expected.columns], expected)


def test_each_agent_is_written_as_an_episode(build, tmp_path):
    algo = build(per_agent(ppo(Game, {"script": COME_AND_GO}, batch=10), "abc"))
    ins = rlinspect.attach(algo)
    algo.train()
    ins.episodes[:1].write(tmp_path)
    agents = ins.episodes[0].agents
    back = {episode.id[-1]: episode for episode in rlinspect.read(tmp_path)}
    assert {a: e.rewards.tolist() for a, e in back.items()} == {
        a: e.rewards.tolist() for a, e in agents.items()
    }
    with pytest.raises(rlinspect.ArgumentError, match="no steps"):
        ins.episodes[:0].write(tmp_path)
    with pytest.raises(rlinspect.ArgumentError, match="makes Parquet"):
        ins.episodes.write(tmp_path / "episodes.json")
