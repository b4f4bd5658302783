"""RLlib's default connector pieces allow shortcuts, which change nothing that is stored."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

import rlinspect
from rlinspect.rllib.remote.pipelines import Shortcuts
from tests.support.configs import LSTM, ppo
from tests.support.envs import COME_AND_GO, TOGETHER, Ledger, NothingInCommon

NESTED = spaces.Dict(gear=spaces.Discrete(3), push=spaces.Discrete(2))


class Talkative(DefaultPPOTorchRLModule):
    def _forward(self, batch, **kwargs):
        obs = batch["obs"]
        more = {"tree": {"t": obs[:, 2]}, "pair": [obs, -obs], "long": obs.repeat(2, 1)}
        return super()._forward(batch, **kwargs) | more


class ZeroLogp(ConnectorV2):
    def __call__(self, *, batch, **_):
        self.foreach_batch_item_change_in_place(batch, "action_logp", lambda item, *_: item * 0)
        return batch


def negate(*, episode, **_):
    for own in getattr(episode, "agent_episodes", {None: episode}).values():
        own.set_observations(new_data=-own.get_observations(-1), at_indices=-1)


class Negate(ConnectorV2):
    def __call__(self, *, episodes, batch, **_):
        for episode in episodes:
            negate(episode=episode)
        return batch


class NegatingSteps(RLlibCallback):
    def on_episode_step(self, **given):
        negate(**given)


class NegatingStarts(RLlibCallback):
    def on_episode_start(self, **given):
        negate(**given)


class NegatingRunner(SingleAgentEnvRunner):
    def _try_env_step(self, actions):
        shown, *rest = super()._try_env_step(actions)
        return -shown, *rest


def ledgers(action_space=None, **runners):
    env_config = {"uid": 1, "action_space": action_space or spaces.Discrete(3)}
    return ppo(Ledger, env_config, **{"num_envs_per_env_runner": 3, **runners})


def games(script=TOGETHER, **runners):
    config = ppo(
        NothingInCommon, {"uid": 1, "script": script}, num_envs_per_env_runner=2, **runners
    )
    return config.multi_agent(policies={"all"}, policy_mapping_fn=lambda *_, **__: "all")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (lambda: ledgers(spaces.Box(-2, 2, (2,)), num_envs_per_env_runner=1), (True, True)),
        (lambda: ledgers(NESTED), (True, True)),
        (lambda: ledgers().rl_module(rl_module_spec=RLModuleSpec(Talkative)), (True, True)),
        (lambda: ledgers(model=LSTM), (True, False)),
        (lambda: ledgers(module_to_env_connector=lambda *_: ZeroLogp()), (True, False)),
        (lambda: ledgers(env_to_module_connector=lambda *_: MeanStdFilter()), (False, True)),
        (lambda: ledgers(env_runner_cls=NegatingRunner), (False, True)),
        (games, (True, False)),
        (lambda: games(COME_AND_GO), (True, False)),
        (lambda: games(env_to_module_connector=lambda *_: Negate()), (False, False)),
    ],
    ids=[
        *("one env", "nested actions", "odd outputs", "recurrent", "own piece", "filter", "runner"),
        *("agents together", "agents that come and go", "agents with a filter"),
    ],
)
def test_the_same_is_stored_without_them(build, monkeypatch, config, expected):
    def steps():
        ins = rlinspect.attach(algo := build(config()))
        for options in ({}, {}, {"explore": False, "force_reset": True}):
            algo.env_runner.sample(num_timesteps=30, **options)
        taken.append(algo.env_runner._rlinspect_tap._shortcuts)
        assert not ins.status.errors
        return ins.episodes.to_dataframe().drop(columns="episode_id")

    taken = []
    short = steps()
    monkeypatch.setattr(Shortcuts, "of", lambda _: Shortcuts())
    pd.testing.assert_frame_equal(short, steps(), check_exact=True, check_like=True)
    assert taken == [expected, (False, False)]


@pytest.mark.parametrize("make", [ledgers, games])
@pytest.mark.parametrize(
    ("callbacks", "at_start"),
    [
        ({"callbacks_class": NegatingSteps}, False),
        ({"callbacks_class": [RLlibCallback, NegatingStarts]}, True),
        ({"on_episode_step": negate}, False),
        ({"on_episode_start": negate}, True),
    ],
)
def test_what_a_callback_changed_is_stored_as_the_modules_view(build, make, callbacks, at_start):
    ins = rlinspect.attach(algo := build(make().callbacks(**callbacks)))
    algo.env_runner.sample(num_timesteps=30)
    steps = ins.episodes.to_dataframe()
    sign = np.where((steps["t"] == 0) == at_start, -1, 1)
    assert steps["obs[0]"].all()
    assert (steps["model.obs[0]"] == sign * steps["obs[0]"]).all()


def test_pieces_that_come_and_go_between_two_fetches(build, monkeypatch):
    runner = (algo := build(ledgers(num_envs_per_env_runner=2))).env_runner
    # Only a runner that has sampled shows whether its module is recurrent.
    runner.sample(num_timesteps=2)
    ins = rlinspect.attach(algo)
    monkeypatch.setattr(runner._rlinspect_tap, "sink", None)
    runner.sample(num_timesteps=4)
    assert runner._rlinspect_tap._shortcuts == (True, True)
    runner._module_to_env.insert_before("NormalizeAndClipActions", ZeroLogp())
    runner._env_to_module.prepend(Negate())
    runner.sample(num_timesteps=4)
    runner._module_to_env.remove("ZeroLogp")
    runner.sample(num_timesteps=4)
    ins.detach()
    steps = ins.episodes[0].to_dataframe()
    assert steps["model.action_logp"].eq(0).tolist() == [False] * 2 + [True] * 2 + [False] * 2
    # The third observation had passed the pipeline before that piece came.
    assert (steps["model.obs[2]"] == steps["obs[2]"]).tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize("make", [ledgers, games])
def test_a_removed_piece_has_changed_the_next_samples_first_observation(build, make):
    algo = build(make(env_to_module_connector=lambda *_: Negate()))
    ins, runner = rlinspect.attach(algo), algo.env_runner
    runner.sample(num_timesteps=runner.env.num_envs)
    runner._env_to_module.remove("Negate")
    for _ in range(2):
        runner.sample(num_timesteps=runner.env.num_envs)
    steps = ins.episodes.to_dataframe()
    signs = set(zip(steps["t"], steps["model.obs[0]"] / steps["obs[0]"]))
    assert signs == {(0, -1), (1, -1), (2, 1)}
    assert runner._rlinspect_tap._shortcuts.sees_as_shown


def test_a_remote_runner_takes_them_too(build):
    group = build(ledgers(num_env_runners=1)).env_runner_group
    group.foreach_env_runner(lambda runner: len(runner.sample()), local_env_runner=False)
    assert group.foreach_env_runner(Shortcuts.of, local_env_runner=False) == [(True, True)]


def test_the_pipeline_and_its_timers_are_as_without_rlinspect(build):
    def timers():
        runner.sample(num_timesteps=5)
        return set(runner.get_metrics()["module_to_env_connector"]["timers"]["connectors"])

    runner = (algo := build(ledgers())).env_runner
    pieces, plain = list(runner._module_to_env.connectors), timers()
    rlinspect.attach(algo)
    assert timers() == plain
    assert runner._module_to_env.connectors == pieces
