"""The record equals what the env did."""

import threading

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import tree
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter

import rlinspect
from rlinspect.capture import vector_steps
from tests.support.configs import OLD_RAY, dqn, ppo
from tests.support.envs import Ledger, Spaces, assert_matches_log, env_log, ledger, picture


@pytest.mark.parametrize(
    "runners",
    [
        {},
        {"num_envs_per_env_runner": 3},
        {"num_envs_per_env_runner": 2, "gym_env_vectorize_mode": gym.VectorizeMode.ASYNC},
        {"num_envs_per_env_runner": 2, "batch_mode": "complete_episodes"},
        {"episodes_to_numpy": False},
        {"num_env_runners": 2, "num_envs_per_env_runner": 2},
    ],
    ids=str,
)
def test_record_equals_the_envs_log(build, runners):
    algo = build(ppo(Ledger, **runners))
    ins = rlinspect.attach(algo, state=lambda env: {"clock": env.t}, render=True)
    for iteration in (1, 2):
        before = ins.status.recorded_steps
        assert algo.train()["training_iteration"] == iteration
        steps = ins.episodes.to_dataframe()
        assert_matches_log(steps, env_log(ins))
        assert (steps["iteration"] == iteration).sum() == len(steps) - before
    assert (steps["next_obs[2]"] == steps["t"] + 1).all()
    assert (steps["info.cost"] == steps["t"] + 1).all()
    assert (steps["state.clock"] == steps["t"]).all()
    assert steps["model.action_logp"].lt(0).all()
    assert not [name for name in steps if name.startswith(("model.obs", "model.action[", "frame"))]
    assert "model.action" not in steps
    for episode in ins.episodes:
        times = range(len(episode) + 1)
        number = int(episode.observations[0, 1])
        assert episode.observations[:, 2].tolist() == list(times)
        assert episode.infos == [{"cost": t} for t in times]
        assert episode.states == [{"clock": t} for t in times]
        np.testing.assert_array_equal(episode.frames, [picture(number, t) for t in times])
        assert episode.episode_return == episode.rewards.sum()


@settings(max_examples=25)
@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=4),
    num_envs=st.integers(1, 4),
    calls=st.lists(
        st.tuples(st.sampled_from(["num_timesteps"] * 3 + ["num_episodes"]), st.integers(1, 12)),
        min_size=1,
        max_size=5,
    ),
)
def test_any_lengths_chunks_and_envs(ray_cluster, lengths, num_envs, calls):
    algo = ppo(Ledger, {"lengths": lengths}, num_envs_per_env_runner=num_envs).build_algo()
    ins = rlinspect.attach(algo)
    for unit, count in calls:
        algo.env_runner.sample(**{unit: count})
        log = env_log(ins)
        assert ins.status.recorded_steps == len(log)
    assert_matches_log(ins.episodes.to_dataframe(), log)
    last = log.groupby(["uid", "episode"]).last()
    counts = ins.episodes.summary()["status"].value_counts()
    assert counts.get("terminated", 0) == last["terminated"].sum()
    assert counts.get("truncated", 0) == last["truncated"].sum()
    assert counts.get("running", 0) <= (0 if calls[-1][0] == "num_episodes" else num_envs)
    algo.stop()


def test_chunks_are_joined_into_whole_episodes(build):
    algo = build(ppo("CartPole-v1", batch=200))
    ins = rlinspect.attach(algo)
    results = [algo.train()["env_runners"] for _ in range(2)]
    summary = ins.episodes.summary()
    finished = summary[summary["status"] == "terminated"]
    assert summary["episode_id"].is_unique
    assert summary["length"].sum() == 400
    assert len(finished) == sum(result["num_episodes"] for result in results)
    assert (finished["length"] == finished["episode_return"]).all()
    # RLlib's own length also counts the step that PPO's learner appends to a local runner's chunk.
    assert finished["length"].max() == max(result["episode_return_max"] for result in results)
    assert (
        ins.episodes.to_dataframe()
        .groupby("episode_id", observed=True)["iteration"]
        .nunique()
        .max()
        == 2
    )


def test_one_step_samples_are_joined_too(build):
    algo = build(dqn(Ledger))
    ins = rlinspect.attach(algo)
    algo.train()
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))


def test_action_is_what_the_env_received(build):
    class Logged(gym.Wrapper):
        def __init__(self, config):
            super().__init__(gym.make("Pendulum-v1"))
            self.unwrapped.received = []

        def step(self, action):
            self.unwrapped.received.append(action[0])
            return super().step(action)

    algo = build(ppo(Logged))
    ins = rlinspect.attach(algo)
    algo.train()
    steps = ins.episodes.to_dataframe()
    assert steps["action[0]"].tolist() == ins.foreach_env(lambda env: env.received)[0]
    np.testing.assert_allclose(
        steps["action[0]"], (2 * steps["model.action[0]"]).clip(-2, 2), atol=1e-6
    )


def test_raw_observation_beside_the_processed_one(build):
    space = spaces.Dict(z=spaces.Box(5, 9, (2,)), a=spaces.Discrete(3))
    config = ppo(Spaces, {"observation_space": space, "action_space": spaces.Discrete(2)})
    algo = build(
        config.env_runners(
            env_to_module_connector=lambda *_: [FlattenObservations(), MeanStdFilter()]
        )
    )
    ins = rlinspect.attach(algo)
    theirs = algo.env_runner.sample(num_timesteps=20)
    steps = ins.episodes.to_dataframe()
    shown = [obs for episode in ins.foreach_env(lambda env: env.shown)[0] for obs in episode[:5]][
        :20
    ]
    assert steps["obs.a"].tolist() == [obs["a"] for obs in shown]
    np.testing.assert_array_equal(steps[["obs.z[0]", "obs.z[1]"]], [obs["z"] for obs in shown])
    np.testing.assert_array_equal(
        steps[[f"model.obs[{i}]" for i in range(5)]],
        np.concatenate([episode.get_observations()[:-1] for episode in theirs]),
    )


NESTED = spaces.Dict(
    pair=spaces.Tuple((spaces.Discrete(2), spaces.Box(-1, 1, (2,)))), bits=spaces.MultiBinary(3)
)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "columns"),
    [
        (spaces.Discrete(4), spaces.MultiDiscrete([2, 3]), ["obs", "action[1]"]),
        (spaces.MultiDiscrete([2, 5]), spaces.Box(-3, 3, (2,)), ["obs[1]", "action[1]"]),
        (spaces.Box(0, 1, (2, 3)), spaces.Discrete(2), ["obs[1][2]", "action"]),
        (spaces.Box(0, 1, (65,), np.float64), spaces.Discrete(2), ["obs", "next_obs"]),
        (
            NESTED,
            spaces.Dict(
                go=spaces.Discrete(2), to=spaces.Tuple((spaces.Box(0, 9, (1,)), spaces.Discrete(3)))
            ),
            ["obs.pair[0]", "obs.pair[1][1]", "obs.bits[2]", "action.go", "action.to[0][0]"],
        ),
        (spaces.Box(0, 255, (9, 9, 3), np.uint8), spaces.Discrete(2), ["action"]),
        (
            spaces.Dict(eye=spaces.Box(0, 1, (9, 9, 1)), x=spaces.Discrete(2)),
            spaces.Discrete(2),
            ["obs.x"],
        ),
    ],
    ids=["discrete", "multi-discrete", "matrix", "long", "nested", "image", "image-in-dict"],
)
def test_spaces(build, observation_space, action_space, columns):
    config = ppo(
        Spaces,
        {"observation_space": observation_space, "action_space": action_space},
        num_envs_per_env_runner=2,
    )
    algo = build(config.env_runners(env_to_module_connector=lambda *_: FlattenObservations()))
    ins = rlinspect.attach(algo)
    algo.train()
    truth = ins.foreach_env(lambda env: (env.shown, env.received))
    for index, (shown, received) in enumerate(truth):
        episodes = ins.episodes.filter(f"env_index == {index}")
        assert len(episodes) == 6
        for episode, observations, actions in zip(episodes, shown, received):
            for ours, theirs in ((episode.observations, observations), (episode.actions, actions)):
                tree.map_structure(
                    np.testing.assert_array_equal, list(ours), theirs, check_types=False
                )
    assert set(columns) <= set(ins.episodes.to_dataframe())


def test_images_are_exported_only_when_named(build):
    space = spaces.Box(0, 255, (42, 42, 3), np.uint8)
    model = {"conv_filters": [[2, 8, 8]]}
    algo = build(
        ppo(Spaces, {"observation_space": space, "action_space": spaces.Discrete(2)}, 10, model)
    )
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_timesteps=5, random_actions=True)
    assert "obs" not in ins.episodes.to_dataframe()
    shown = ins.foreach_env(lambda env: env.shown[0])[0]
    np.testing.assert_array_equal(np.stack(ins.episodes.to_dataframe(["obs"])["obs"]), shown[:5])


def awkward_info(env):
    env.trail = getattr(env, "trail", [])
    env.trail.append(len(env.trail))
    info = {"_hidden": env.t, "trail": env.trail, "deep": {"er": {"t": env.t}}}
    info["mixed"] = 0.75 if env.uid % 2 else 1
    info["kind"] = {"a": env.t} if env.t == 2 else "text"
    if env.t % 3 == 1:
        info["rare"] = 5
    return info


@pytest.mark.parametrize("mode", [gym.VectorizeMode.SYNC, gym.VectorizeMode.ASYNC])
def test_infos_are_the_envs_own(build, mode):
    def reset(env, **_):
        env.trail = []
        return Ledger.reset(env)

    # Gymnasium cannot merge a dict with a string, so one length keeps the envs in step.
    env = ledger(info=awkward_info, reset=reset)
    algo = build(ppo(env, {"lengths": [5]}, num_envs_per_env_runner=4, gym_env_vectorize_mode=mode))
    ins = rlinspect.attach(algo)
    algo.train()
    for episode in ins.episodes:
        for t, info in enumerate(episode.infos):
            expected = {"_hidden": t, "trail": list(range(t + 1)), "deep": {"er": {"t": t}}}
            expected["mixed"] = 0.75 if episode.observations[0, 0] % 2 else 1
            expected["kind"] = {"a": t} if t == 2 else "text"
            assert info == expected | ({"rare": 5} if t % 3 == 1 else {})
    steps = ins.episodes[0].to_dataframe()
    assert steps["info.rare"].tolist() == [5, pd.NA, pd.NA, 5, pd.NA]
    assert ins.episodes.summary()["info.rare"].eq(5).all()


def test_unpicklable_info_is_kept_as_text(build):
    algo = build(ppo(ledger(info=lambda env: {"lock": threading.Lock(), "fine": {1, 2}})))
    ins = rlinspect.attach(algo)
    with pytest.warns(rlinspect.RLInspectWarning, match="info.lock .* kept as text"):
        algo.env_runner.sample(num_timesteps=5)
    info = ins.episodes[0].infos[1]
    assert "lock object" in info["lock"]
    assert info["fine"] == {1, 2}
    assert len(ins.status.notices) == 1


def test_late_attach_joins_running_episodes(build):
    config = ppo(Ledger, {"lengths": [25]}, num_envs_per_env_runner=2)
    algo = build(config.env_runners(env_to_module_connector=lambda *_: MeanStdFilter()))
    algo.train()
    ins = rlinspect.attach(algo)
    ins.foreach_env(lambda env: env.log.clear())
    algo.train()
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, env_log(ins))
    assert set(steps["iteration"]) == {2}
    assert ins.episodes.summary()["from_start"].tolist() == [False, False, True, True]
    assert len(ins.episodes.worst(5)) == 0


@pytest.mark.skipif(OLD_RAY, reason="This Ray cannot build such an env.")
def test_vector_entry_point(build):
    algo = build(
        ppo(
            "CartPole-v1",
            num_envs_per_env_runner=3,
            gym_env_vectorize_mode=gym.VectorizeMode.VECTOR_ENTRY_POINT,
        )
    )
    with pytest.raises(rlinspect.UnsupportedError, match="vector_entry_point"):
        rlinspect.attach(algo, state=lambda env: env.state)
    algo.train()
    ins = rlinspect.attach(algo)
    theirs = {episode.id_: episode for episode in algo.env_runner.sample(num_timesteps=150)}
    status = ins.status
    assert status.recorded_steps + status.dropped_steps == sum(map(len, theirs.values()))
    assert status.dropped_steps <= 3
    for episode in ins.episodes:
        np.testing.assert_array_equal(
            episode.observations, theirs[episode.id].get_observations()[-len(episode) - 1 :]
        )
        assert episode.to_dataframe()["t"].iloc[-1] == theirs[episode.id].t - 1
    with pytest.raises(rlinspect.UnsupportedError, match="single envs"):
        ins.foreach_env(str)


class Screen(gym.Env):
    """Each pixel has the step's number."""

    observation_space = spaces.Box(-99, 99, (10, 10, 1), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, config=None):
        self.t = 0

    def reset(self, *, seed=None, options=None):
        self.t = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.t += 1
        return np.full((10, 10, 1), self.t, np.float32), 0.0, self.t == 7, False, {}


class NegateFifth(ConnectorV2):
    def __call__(self, *, episodes, batch, **_):
        for episode in episodes:
            if episode.t == 5:
                episode.set_observations(new_data=-abs(episode.get_observations(-1)), at_indices=-1)
        return batch


@pytest.mark.parametrize(("num_envs", "part_bytes"), [(1, 1), (2, 1), (2, 2500)])
def test_images_that_the_module_saw_otherwise_at_only_some_steps(
    build, monkeypatch, num_envs, part_bytes
):
    monkeypatch.setattr(vector_steps, "_PART_BYTES", part_bytes)
    runners = {
        "env_to_module_connector": lambda *_: NegateFifth(),
        "num_envs_per_env_runner": num_envs,
    }
    algo = build(ppo(Screen, model={"conv_filters": [[1, 10, 10]]}, **runners))
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_timesteps=21 * num_envs)
    assert len(ins.episodes) == 3 * num_envs
    for episode in ins.episodes:
        assert [episode.observations[t].mean() for t in range(8)] == list(range(8))
        seen = episode.to_dataframe(["model.obs"])["model.obs"]
        assert [seen[t].mean() for t in range(7)] == [0, 1, 2, 3, 4, -5, 6]
