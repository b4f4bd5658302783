"""Findings follow the settings that RLlib really used."""

import pytest
from ray.rllib.algorithms.ppo import PPOConfig

import rlinspect
from tests.support.configs import old_dqn, old_ppo, per_agent, ppo
from tests.support.envs import TOGETHER, Game, Ledger, Walk, ledger

ABOUT_BATCHES = {"targets-mismatch", "rllib-differs"}
LOSING = ledger(reward=lambda self: self.t - 4.5)


def trained(build, config, iterations=1):
    algo = build(config)
    ins = rlinspect.attach(algo)
    for _ in range(iterations):
        algo.train()
    assert len(ins.batches)
    return algo, ins


def codes(findings):
    return {finding.code for finding in findings}


def atari():
    config = old_ppo(LOSING, preprocessor_pref=None)
    config._is_atari = True
    return config


def gamma_for_one_policy():
    config = per_agent(old_ppo(Game, {"script": TOGETHER}), "ab")
    own = (None, None, None, PPOConfig.overrides(gamma=0.5))
    return config.multi_agent(policies={"module_a": own, "module_b": (None, None, None, None)})


@pytest.mark.parametrize(
    "config",
    [
        old_ppo(Ledger, batch_mode="complete_episodes").training(use_gae=False, lambda_=0.5),
        old_ppo(Ledger, batch_mode="complete_episodes").training(use_gae=False, use_critic=False),
        ppo(Ledger, batch_mode="complete_episodes").training(use_gae=False, lambda_=0.5),
        gamma_for_one_policy(),
        old_ppo(LOSING).environment(clip_rewards=2),
        ppo(LOSING).environment(clip_rewards=True),
        old_dqn(LOSING).training(n_step=3).environment(clip_rewards=2.0),
    ],
    ids=["no gae", "no critic", "ignored gae", "gamma", "int limit", "ignored clip", "n-step"],
)
def test_stock_settings_are_no_finding(build, config):
    _, ins = trained(build, config)
    assert not codes(ins.check()) & ABOUT_BATCHES


def test_clipped_atari_rewards_are_no_finding_but_other_changes_are(build):
    algo, ins = trained(build, atari())
    assert set(ins.batches[-1].to_dataframe()["rewards"]) == {-1, 1}
    assert not codes(ins.check()) & ABOUT_BATCHES

    def double(postprocessed_batch, **_):
        postprocessed_batch["rewards"] = postprocessed_batch["rewards"] * 2

    algo.env_runner.callbacks.on_postprocess_trajectory = double
    algo.train()
    assert codes(ins.check()) >= ABOUT_BATCHES
    assert "after clipping" in ins.check()["rllib-differs"].message


def test_a_module_has_its_own_loss_settings_but_not_its_own_gamma(build):
    config = per_agent(ppo(Game, {"script": TOGETHER}, batch=12), "ab").training(vf_clip_param=1e6)
    own = {"module_b": PPOConfig.overrides(vf_clip_param=1e-9, gamma=0.5)}
    _, ins = trained(build, config.multi_agent(algorithm_config_overrides_per_module=own), 3)
    (clipping,) = [finding for finding in ins.check() if finding.code == "value-clipping"]
    assert "for module_b" in clipping.message
    assert not codes(ins.check()) & ABOUT_BATCHES


def test_each_batch_is_checked_with_the_gamma_of_its_time(build, tmp_path):
    algo, ins = trained(build, old_ppo(Ledger, batch_mode="complete_episodes"))
    algo.get_policy().config["gamma"] = 0.5
    algo.train()
    for batch, gamma in zip(ins.batches, (0.99, 0.5), strict=True):
        rows = batch.to_dataframe().sort_values(["episode_id", "t"])
        last_but_one = rows[rows["terminateds"].shift(-1, fill_value=False)].iloc[-1]
        paid = last_but_one["rewards"]
        assert last_but_one["value_targets"] == pytest.approx(paid + gamma * (paid + 1 / 8))
    ins.save(tmp_path / "run.rlinspect")
    for each in (ins, rlinspect.load(tmp_path / "run.rlinspect")):
        assert "targets-mismatch" not in each.check()


@pytest.mark.parametrize("bound", [9, 5])
def test_evaluation_is_checked_against_its_own_space(build, bound):
    config = ppo(Walk, {"bound": 1}, batch=20).evaluation(
        evaluation_interval=1,
        evaluation_duration=2,
        evaluation_config={"env_config": {"bound": bound, "scale": 9}},
    )
    _, ins = trained(build, config)
    found = [finding.message for finding in ins.check() if finding.code == "outside-space"]
    assert ["outside [-5, 5]" in message for message in found] == [True] * (bound == 5)
