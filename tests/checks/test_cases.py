"""Faults that only a real learner shows, most of them after public reports. See docs/checks.md."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

import rlinspect
from rlinspect.checks.run_settings import Facts
from tests.support.configs import dqn, old_ppo, per_agent, ppo, weights
from tests.support.envs import TOGETHER, Game, Walk
from tests.zoo.wrappers import NeverTerminal


def trained(build, config, iterations=1, prepare=lambda algo: None):
    algo = build(config)
    prepare(algo)
    ins = rlinspect.attach(algo)
    for _ in range(iterations):
        algo.train()
    return ins


def only(ins, code):
    (finding,) = [finding for finding in ins.check() if finding.code == code]
    assert finding.plot().data
    assert "`" not in repr(finding)
    return finding


class OneArray(Walk):
    shown = None

    def observe(self):
        self.shown = np.zeros(2, np.float32) if self.shown is None else self.shown
        self.shown[:] = super().observe()
        return self.shown


def test_observations_written_into_one_array(build):
    def config(env):
        return old_ppo(env).experimental(_disable_preprocessor_api=True)

    finding = only(trained(build, config(OneArray)), "rllib-differs")
    assert (finding.severity, finding.title) == ("warning", "RLlib learns from other observations")
    assert (
        trained(build, config(Walk).env_runners(observation_filter="MeanStdFilter")).check() == []
    )


class Curiosity(ConnectorV2):
    def __call__(self, *, batch, episodes, **_):
        for episode in episodes:
            episode.set_rewards(new_data=episode.get_rewards() + 0.5)
        return batch


def test_a_curiosity_reward_is_a_note_that_names_its_connector(build):
    config = ppo(Walk).training(learner_connector=lambda *_: Curiosity())
    (finding,) = trained(build, config).check()
    assert (finding.severity, finding.title) == ("note", "Your Curiosity seems to change rewards")


@pytest.mark.parametrize("filtered", [False, True])
def test_evaluation_without_the_filter(build, filtered):
    config = ppo(Walk, {"scale": 10}, 300, env_to_module_connector=lambda *_: MeanStdFilter())
    own = {} if filtered else {"_env_to_module_connector": None}
    ins = trained(build, config.evaluation(evaluation_interval=1, evaluation_config=own), 2)
    expected = [] if filtered else ["Evaluation filters observations differently from training"]
    assert [finding.title for finding in ins.check()] == expected


@pytest.mark.parametrize(("make", "greedy"), [(ppo, False), (dqn, True)])
def test_the_checks_know_whether_evaluation_is_greedy(build, make, greedy):
    ins = trained(build, make(Walk), 0)
    assert Facts(ins._store).evaluates_greedily("") == greedy


@pytest.mark.parametrize("make", [ppo, old_ppo])
def test_a_learning_rate_of_nothing(build, make):
    ins = trained(build, make(Walk, batch=280).training(lr=1e-10), 6)
    assert only(ins, "not-learning").title == "The policy of default_policy does not move"
    assert "not-learning" not in trained(build, make(Walk, batch=280), 6).check()


def test_an_update_that_goes_too_far(build):
    config = ppo(Walk, batch=200).training(lr=0.5, clip_param=100, kl_coeff=0.0, num_epochs=10)
    assert only(trained(build, config), "policy-jump").iteration == 1


class Endless(NeverTerminal):
    def __init__(self, config):
        super().__init__(Walk())


def test_values_that_grow_for_ever(build):
    config = dqn(Endless, steps=100)
    config.training(gamma=1.5, lr=0.05, target_network_update_freq=2)
    assert only(trained(build, config, 2), "value-divergence").severity == "warning"


@pytest.mark.parametrize(("activation", "word"), [("relu", "dead"), ("tanh", "saturated")])
def test_a_layer_that_passes_no_gradient(build, activation, word):
    def stifle(algo):
        module = algo.learner_group._learner.module["default_policy"]
        with torch.no_grad():
            module.encoder.actor_encoder.net.mlp[0].bias.fill_(-20)

    config = ppo(Walk, batch=300, model={"fcnet_activation": activation})
    finding = only(trained(build, config, 1, stifle), "dead-units")
    assert finding.title == f"Most of a layer of default_policy is {word}"
    assert "100% of the units in encoder.actor_encoder.net.mlp.1" in finding.seen


def test_measuring_the_network_changes_no_weight_and_leaves_no_hook(build):
    plain = build(ppo(Walk, batch=300))
    for _ in range(2):
        plain.train()
    ins = trained(build, ppo(Walk, batch=300), 2)
    algo = ins._workspace.source.algo
    assert "rlinspect/default_policy/weight_change" in ins._store.metrics.names("")
    assert weights(algo).tolist() == weights(plain).tolist()
    assert not any(
        part._forward_hooks
        for part in algo.learner_group._learner.module["default_policy"].modules()
    )


def game(batch=150):
    return per_agent(
        ppo(Game, {"script": TOGETHER}, batch).environment(disable_env_checking=True), "ab"
    )


@pytest.mark.parametrize(("trained_ones", "severity"), [(None, "warning"), (["module_a"], "note")])
def test_a_mapping_that_always_gives_one_module(build, trained_ones, severity):
    spec = {
        "observation_space": Game({"script": TOGETHER}).observation_spaces["a"],
        "action_space": gym.spaces.Discrete(3),
    }
    config = game().multi_agent(
        policies={name: (None, *spec.values(), {}) for name in ("module_a", "module_b")},
        policy_mapping_fn=lambda *_, **__: "module_a",
    )
    config.policies_to_train = trained_ones
    finding = only(trained(build, config), "unused-module")
    assert (finding.title, finding.severity) == ("module_b never acts", severity)


def test_a_module_that_self_play_adds_and_never_maps(build):
    ins = trained(build, game(30))
    algo = ins._workspace.source.algo
    algo.add_module("snapshot", RLModuleSpec.from_module(algo.get_module("module_a")))
    algo.train()
    assert "unused-module" not in ins.check()
    for _ in range(11):
        algo.train()
    assert only(ins, "unused-module").title == "snapshot never acts"


def test_rllibs_own_seeds_repeat_between_runners(build):
    config = PPOConfig().environment("CartPole-v1").debugging(seed=3, log_sys_usage=False)
    config.env_runners(num_env_runners=2, num_envs_per_env_runner=2)
    ins = trained(build, config.training(train_batch_size_per_learner=1000, num_epochs=1))
    finding = only(ins, "same-starts")
    assert finding.severity == "note"
    assert "env 1 of runner 1 and env 0 of runner 2" in finding.seen
