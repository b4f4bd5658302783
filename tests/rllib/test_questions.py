"""RLlib's metrics, self-play by module, and what a reward function may ask for."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.env_to_module import MeanStdFilter

import rlinspect
from tests.support.configs import dqn, old_ppo, per_agent, ppo
from tests.support.dashboards import ask, column, showing
from tests.support.envs import TURNS, Game, Ledger, Spaces


class Logging(RLlibCallback):
    def on_episode_end(self, *, episode, metrics_logger, **_):
        metrics_logger.log_value("fuel", len(episode), reduce="mean")

    def on_train_result(self, *, result, **_):
        result["stage"] = 10 * result["training_iteration"]


def test_metrics_are_the_numbers_of_each_result(build, tmp_path):
    algo = build(ppo(Ledger).callbacks(Logging))
    ins = rlinspect.attach(algo, path=tmp_path / "folder")
    assert ins.metrics.empty
    results = [algo.train() for _ in range(3)]
    metrics = ins.metrics
    assert metrics["iteration"].tolist() == [1, 2, 3]
    for name in metrics.columns[1:]:
        given = [
            pd.json_normalize({**r, "config": {}}, sep="/").get(name, [np.nan])[0] for r in results
        ]
        np.testing.assert_array_equal(metrics[name], np.array(given, float), name)
    assert {"stage", "env_runners/fuel", "learners/default_policy/entropy"} <= set(metrics)

    board = showing(ins, "training")
    assert board.training_panels["shown"] == [
        *("return", "entropy", "KL divergence", "policy loss", "value loss", "explained variance"),
        *("env_runners/fuel", "stage"),
    ]
    ask(board, "training", "add", name="sum.info.cost")
    ask(board, "training", "remove", name="entropy")
    assert board.training_panels["shown"][-1] == "sum.info.cost"
    assert "entropy" in board.training_panels["others"]
    ask(board, "training", "pick", iteration=2.2)
    expected = ins.episodes.to_dataframe().query("iteration == 2")["episode_id"].unique().tolist()
    assert column(board.training_episodes_table, "episode_id") == expected[:10]
    ask(board, "training", "select")
    assert [episode.id for episode in ins.selection] == expected
    ask(board, "training", "batch")
    assert (board.shell["tab"], board.batches_choices["batch"]) == ("batches", 1)

    ins.save(tmp_path / "file")
    ins.detach()
    for path in ("file", "folder"):
        pd.testing.assert_frame_equal(rlinspect.load(tmp_path / path).metrics, metrics)
    both = rlinspect.load([tmp_path / "file", tmp_path / "folder"]).metrics
    assert both["trial"].tolist() == ["file"] * 3 + ["folder"] * 3


@pytest.mark.parametrize("make", [ppo, old_ppo])
def test_self_play_by_module(build, make):
    def seat(agent, episode, *_, **__):
        number = int(str(getattr(episode, "id_", None) or episode.episode_id)[-2:], 16)
        return ("x", "y", "z")[(number + (agent == "b") * (number // 3 % 3)) % 3]

    config = make(Game, {"script": TURNS}, batch=200).environment(disable_env_checking=True)
    space = Game({"script": TURNS})
    policy = (None, space.observation_spaces["a"], space.action_spaces["a"], {})
    algo = build(config.multi_agent(policies=dict.fromkeys("xyz", policy), policy_mapping_fn=seat))
    ins = rlinspect.attach(algo)
    algo.train()
    games = ins.episodes.filter("status == 'terminated'")
    summary, steps = games.summary(["first.info.clock", "last.info.clock"]), games.to_dataframe()
    seats = steps.groupby(["episode_id", "agent_id"], observed=True)["module_id"].first().unstack()
    first, second = (seats[agent][summary["episode_id"]].to_numpy(str) for agent in "ab")
    assert (summary["module.a"].tolist(), summary["module.b"].tolist()) == (
        list(first),
        list(second),
    )
    assert summary["last.info.clock"].tolist() == [5] * len(games)
    # The first seat wins each game.
    paid = np.where((first == "x") | (second == "x"), 1 * (first == "x") - (second == "x"), np.nan)
    np.testing.assert_array_equal(summary["module_return.x"], paid)
    assert len(games.filter("module.a == 'x' and module_return.y < 0")) == sum(
        (first == "x") & (second == "y")
    )
    assert ins.learning_curve("module_return.x")["mean"].tolist() == [
        pytest.approx(np.nanmean(paid))
    ]
    table = ins.episodes.matchups()
    assert list(table) == ["module", "opponent", "episodes", "wins", "draws", "losses"]
    assert table["episodes"].sum() == 2 * sum(first != second) > 0
    for module, opponent, *counts in table.itertuples(index=False):
        won, lost = (
            sum((first == a) & (second == b)) for a, b in ((module, opponent), (opponent, module))
        )
        assert counts == [won + lost, won, 0, lost]

    board, (module, opponent, *counts) = showing(ins, "matchups"), table.iloc[0]
    row, place = map(board.matchups_matrix["modules"].index, (module, opponent))
    assert list(board.matchups_matrix["cells"][row][place]) == counts[1:]
    ask(board, "matchups", "games", row=row, column=place)
    assert list(ins.selection) == list(ins.episodes.between(module, opponent))
    assert len(ins.selection) == counts[0]
    with pytest.raises(rlinspect.NotFoundError, match="No module 'w'"):
        ins.episodes.between("x", "w")


def beside_steps(batch, ins, *keys):
    """The batch's rewards, each with its recorded step."""
    keys = ["episode_id", "t", *keys]
    rows = batch.query("kind == 'step'")[[*keys, "rewards"]]
    steps = rows.merge(ins.episodes.to_dataframe(), on=keys)
    assert len(steps) == len(rows) > 0
    return steps


STEERED = {"action_space": gym.spaces.Box(2, 10, (1,)), "uid": 1}
FILTER = {"env_to_module_connector": lambda *_: MeanStdFilter()}


@pytest.mark.parametrize(
    "config",
    [
        ppo(Ledger, STEERED),
        ppo(Ledger, STEERED, num_env_runners=1, **FILTER),
        dqn(Ledger, {"uid": 1}),
        dqn(Ledger, {"uid": 1}, **FILTER),
        old_ppo(Ledger, STEERED),
    ],
    ids=["ppo", "remote and filtered", "dqn", "dqn filtered", "old stack"],
)
def test_a_reward_function_sees_the_envs_observation_and_action(build, config):
    def reward(reward, info, *, obs, action, next_obs, agent_id, module_id, scale=1):
        assert (list(info), agent_id, module_id) == (["cost"], None, "default_policy")
        paid = scale * (100 * obs[2] + 10 * next_obs[2] + float(np.ravel(action)[0]))
        obs[:] = 0
        return paid

    algo = build(config)
    ins = rlinspect.attach(algo)
    ins.set_reward(reward)
    for _ in range(2):
        algo.train()
    steps = beside_steps(ins.batches[-1].to_dataframe(), ins)
    received = steps.filter(regex="^action").iloc[:, 0]
    np.testing.assert_allclose(steps["rewards"], 110 * steps["t"] + 10 + received, rtol=1e-5)
    assert "rllib-differs" not in ins.check()


@pytest.mark.parametrize("make", [ppo, old_ppo])
def test_a_reward_function_sees_the_agent_and_its_module(build, make):
    config = make(Game, {"script": TURNS}, batch=20).environment(disable_env_checking=True)
    algo = build(per_agent(config, "ab"))
    ins = rlinspect.attach(algo)
    ins.set_reward(
        lambda reward, info, *, agent_id, module_id, obs, action: (
            1000 * (agent_id == "a")
            + 100 * (module_id == f"module_{agent_id}")
            + 10 * obs[2]
            + action
        )
    )
    algo.train()
    steps = beside_steps(ins.batches[-1].to_dataframe(), ins, "agent_id")
    expected = 1000 * (steps["agent_id"] == "a") + 100 + 10 * steps["env_t"] + steps["action"]
    assert steps["rewards"].tolist() == expected.tolist()


def test_the_old_stack_gives_a_discrete_observation_as_it_was(build):
    spaces = {"observation_space": gym.spaces.Discrete(5), "action_space": gym.spaces.Discrete(2)}
    algo = build(old_ppo(Spaces, spaces))
    ins = rlinspect.attach(algo)
    ins.set_reward(lambda reward, info, *, obs: float(obs))
    algo.train()
    steps = beside_steps(ins.batches[-1].to_dataframe(), ins)
    assert steps["rewards"].tolist() == steps["obs"].tolist()


def test_what_a_reward_function_cannot_have_is_refused(build):
    ins = rlinspect.attach(build(old_ppo(Ledger, observation_filter="MeanStdFilter")))
    with pytest.raises(rlinspect.ArgumentError, match="Did you mean 'action'"):
        ins.set_reward(lambda reward, info, *, actions: 0)
    with pytest.raises(rlinspect.UnsupportedError, match="observation_filter"):
        ins.set_reward(lambda reward, info, *, obs: 0)


def test_replayed_steps_from_before_keep_their_reward_and_say_so(build):
    algo = build(dqn(Ledger, {"uid": 1}, **FILTER))
    ins = rlinspect.attach(algo)
    algo.train()
    ins.set_reward(lambda reward, info, *, obs: -1 - obs[2])
    with pytest.warns(rlinspect.RLInspectWarning, match="keep the env's reward"):
        algo.train()
