import copy

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

import rlinspect
from rlinspect.errors import ArgumentError, RLInspectWarning
from rlinspect.rllib.new_stack.episodes import as_rllib
from rlinspect.rllib.new_stack.origins import RECORDED_AS
from rlinspect.rllib.new_stack.units import ConnectorUnits
from rlinspect.store.store import Store
from tests.support import configs
from tests.support.envs import COME_AND_GO, TURNS, Game, Ledger, Spaces

NESTED = gym.spaces.Dict(z=gym.spaces.Box(-5, 5, (2,)), a=gym.spaces.Discrete(3))
TORQUE = gym.spaces.Box(0, 20, (2,))


def to_rllib_episodes(connection, data):
    units = ConnectorUnits(connection)
    return [as_rllib(episode) for episode in units.convert(units.read(data))]


def flatten_and_filter(env, spaces, device):
    return [FlattenObservations(), MeanStdFilter()]


def nested(**runners):
    spaces = {"observation_space": NESTED, "action_space": TORQUE}
    config = configs.sac(Spaces, spaces, env_to_module_connector=flatten_and_filter, **runners)
    return config.training(replay_buffer_config={"capacity": 500})


@pytest.mark.parametrize("form", ["episodes", "table"])
def test_data_is_converted_as_the_runner_would_and_its_filter_learns_nothing(build, form):
    algo = build(nested())
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_timesteps=50)
    running = algo.env_runner._env_to_module.connectors[1]
    running._update_stats = False
    sampled = algo.env_runner.sample(num_episodes=2)
    running._update_stats = True
    before = copy.deepcopy(running.get_state())

    recorded = ins.episodes[[episode.id_ for episode in sampled]]
    data = recorded if form == "episodes" else recorded.to_dataframe()
    converted = to_rllib_episodes(ins._workspace.source, data)

    assert [e.custom_data[RECORDED_AS] for e in converted] == [(e.id_, 0) for e in sampled]
    for mine, theirs in zip(converted, sampled):
        np.testing.assert_array_equal(mine.get_observations(), theirs.get_observations())
        np.testing.assert_allclose(mine.get_actions(), theirs.get_actions(), atol=1e-6)
        assert mine.is_terminated
    np.testing.assert_equal(running.get_state(), before)
    # What a runner made is not converted a second time.
    again = to_rllib_episodes(ins._workspace.source, sampled)
    np.testing.assert_array_equal(again[0].get_observations(), sampled[0].get_observations())
    np.testing.assert_array_equal(again[0].get_actions(), sampled[0].get_actions())


def test_a_filter_that_has_seen_nothing_is_fitted_to_the_data(build):
    ins = rlinspect.attach(build(nested()))
    observations = [{"z": [z, -z], "a": 1} for z in (1.0, 2.0, 3.0)]
    episode = SingleAgentEpisode(
        observations=observations, actions=[[0, 15]] * 2, rewards=[1, 1], len_lookback_buffer=0
    )
    with pytest.warns(RLInspectWarning, match="its own mean"):
        (converted,) = to_rllib_episodes(ins._workspace.source, episode)
    np.testing.assert_allclose(converted.get_observations()[:, 3], [-1, 0, 1], atol=1e-4)
    np.testing.assert_allclose(converted.get_actions(0), [-1, 0.5])


@pytest.mark.parametrize("script", [TURNS, COME_AND_GO])
@pytest.mark.parametrize("form", ["episodes", "table"])
def test_each_agent_keeps_its_own_steps(build, script, form):
    agents = sorted({agent for step in script for agent in step["shown"]})
    config = configs.ppo(
        Game,
        {"script": script},
        env_to_module_connector=lambda *_: FlattenObservations(multi_agent=True),
    )
    algo = build(configs.per_agent(config, agents))
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_episodes=1)
    recorded = ins.episodes[0]
    data = recorded if form == "episodes" else recorded.to_dataframe().drop(columns="module_id")
    (converted,) = to_rllib_episodes(ins._workspace.source, data)
    assert converted.is_terminated
    assert len(converted) == 5
    for agent, truth in recorded.agents.items():
        part = converted.agent_episodes[agent]
        assert part.module_id == f"module_{agent}"
        assert part.get_rewards().tolist() == truth.rewards.tolist()
        np.testing.assert_array_equal(part.get_observations(), np.asarray(truth.observations))


def test_spaces_in_the_config_are_enough():
    class Offline:
        config = BCConfig().environment(observation_space=TORQUE, action_space=TORQUE)
        env_runner = env_to_module_connector = None
        store = Store(10**6)

    Offline.algo = Offline
    table = pd.DataFrame({"obs": [[1, 2]], "action": [[5, 20]], "reward": 1, "terminated": True})
    (converted,) = to_rllib_episodes(Offline, table)
    assert converted.get_actions().tolist() == [[-0.5, 1]]


def test_tables_are_cut_at_gaps_and_refused_when_they_do_not_fit(build):
    algo = build(configs.dqn(Ledger))
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_episodes=1)
    table, read = ins.episodes.to_dataframe(), ConnectorUnits(ins._workspace.source).read

    def runs(data):
        return [(t.t, len(t), t.terminated) for episode in read(data) for t in episode.trajectories]

    assert runs(table[table.t != 2].iloc[::-1]) == [(0, 2, False), (3, 4, True)]
    assert runs(table[table.t != 2].drop(columns=["episode_id", "t"])) == [
        (0, 2, False),
        (0, 4, True),
    ]
    without_next = table.drop(columns=table.filter(like="next_obs").columns)
    assert read(without_next)[0].trajectories[0].observations[:, 2].tolist() == [*range(7), 6]
    assert read(table)[0].trajectories[0].infos[1:3] == [{"cost": 1}, {"cost": 2}]
    for bad, message in [
        (table.assign(reward=np.nan), "reward .* nan in row 0"),
        (table.assign(**{"obs[1]": np.inf}), "obs .* not a finite"),
        (table.assign(**{"obs[3]": 0.0}), r"obs\[3\], for which"),
        (table.drop(columns="obs[2]"), r"no column obs\[2\]"),
        (table.assign(action=3), "out of range"),
        (table.assign(action=0.5), "not a whole number"),
        (table.assign(action="left"), "real numbers"),
        (table.assign(agent_id="a"), "several agents"),
        (table.drop(columns="reward"), "no column reward"),
        (without_next.head(3), "has no next_obs"),
        ({"obs": []}, "A dict is not data"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            read(bad)
