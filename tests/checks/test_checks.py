"""Each check finds its planted bug, and is silent on the healthy twin."""

import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

import rlinspect
from rlinspect.checks import CODES
from tests.support.configs import BUFFERS, LSTM, OLD_RAY, dqn, per_agent, ppo
from tests.support.envs import COME_AND_GO, TURNS, Game, Ledger, Walk


def checked(build, config, prepare=None, iterations=1):
    algo = build(config)
    ins = rlinspect.attach(algo)
    if prepare:
        prepare(algo)
    for _ in range(iterations):
        algo.train()
    return ins.check()


def walk(batch=300, env=None, **options):
    return ppo(Walk, env, batch=batch, **options).training(vf_clip_param=1e6)


def bias(*values):
    """Makes the policy head put out these numbers, whatever it is shown."""

    def prepare(algo):
        layer = algo.learner_group._learner.module["default_policy"].pi.net.mlp[-1]
        with torch.no_grad():
            layer.weight.zero_()
            layer.bias.copy_(torch.tensor(values))
        algo.env_runner_group.sync_weights(
            from_worker_or_learner_group=algo.learner_group, inference_only=True
        )

    return prepare


def never_sync(algo):
    algo.env_runner_group.sync_weights = lambda **_: None


class Bonus(ConnectorV2):
    def __call__(self, *, batch, **_):
        batch["default_policy"]["rewards"] = batch["default_policy"]["rewards"] + 1
        return batch


def raise_rewards_after_gae(algo):
    algo.learner_group._learner._learner_connector.append(Bonus())


STEER = {"action_space": spaces.Box(-2, 2, (1,))}
FILTER = {"env_to_module_connector": lambda *_: MeanStdFilter()}


@pytest.mark.parametrize(
    ("code", "config", "prepare", "iterations", "says"),
    [
        (
            "timeout-as-termination",
            walk(env={"limit": 50, "fall": 0, "ends": "terminated"}),
            None,
            1,
            "6 of 6 .* step 50",
        ),
        ("no-episode-ends", walk(1100, {"limit": None, "fall": 0}), None, 1, "1,100 steps"),
        ("no-reward", walk(env={"pay": 0}), None, 1, "300 steps was 0"),
        (
            "outside-space",
            walk(env={"bound": 0.5}),
            None,
            1,
            r"obs\[\d\] is .* outside \[-0.5, 0.5\]",
        ),
        (
            "outside-space",
            walk(env=STEER).environment(normalize_actions=False),
            bias(2.0, 0.0),
            1,
            "action space",
        ),
        ("action-saturation", walk(env=STEER), bias(9.0, 0.0), 1, r"action\[0\] sat at a bound"),
        ("constant-observation", walk(env={"scale": [1, 0]}), None, 1, r"^obs\[1\] never changed"),
        ("constant-observation", walk(env={"scale": [0, 0]}), None, 1, "blind"),
        ("observation-scale", walk(env={"scale": [5000, 1]}), None, 1, r"^obs\[0\] reached"),
        ("value-clipping", ppo("Pendulum-v1", batch=400), None, 3, "vf_clip_param"),
        ("entropy-collapse", walk(), bias(9.0, -9.0), 1, "all but deterministic"),
        ("entropy-collapse", walk(env=STEER), bias(0.0, -7.0), 1, "all but deterministic"),
        ("stale-samples", walk(60), never_sync, 5, "4 updates old"),
    ],
    ids=lambda value: value if isinstance(value, str) and value in CODES else "",
)
def test_planted_bug(build, code, config, prepare, iterations, says):
    finding, *effects = checked(build, config, prepare, iterations)
    assert [each.code for each in effects] == ["dead-units"] * (code == "observation-scale")
    assert finding.code == code
    assert len(finding.steps)
    assert re.search(says, f"{finding.message} {finding.title}"), finding
    assert finding.plot().data


@pytest.mark.parametrize(
    ("config", "iterations"),
    [
        (walk(), 4),
        (walk(1100, {"limit": 50, "fall": 0}), 1),
        (walk(env=STEER), 1),
        (walk(env={"scale": [5000, 1]}, **FILTER), 1),
        (walk(model=LSTM).training(lambda_=0.9), 1),
        (ppo("Pendulum-v1", batch=400).training(vf_clip_param=1e6), 3),
        (ppo("Pendulum-v1", batch=400), 2),
        (dqn(Walk, steps=60).training(n_step=3), 2),
    ],
    ids=[
        "plain",
        "truncated",
        "continuous",
        "filtered",
        "lstm",
        "unclipped",
        "clipped-briefly",
        "n-step",
    ],
)
def test_healthy_twin(build, config, iterations):
    assert checked(build, config, None, iterations) == []


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize(
    "config",
    [
        PPOConfig()
        .environment("CartPole-v1")
        .training(train_batch_size_per_learner=500, num_epochs=3),
        DQNConfig()
        .environment("CartPole-v1")
        .training(num_steps_sampled_before_learning_starts=350),
        SACConfig()
        .environment("Pendulum-v1")
        .training(num_steps_sampled_before_learning_starts=390),
    ],
    ids=["ppo", "dqn", "sac"],
)
def test_no_false_alarms(build, config, seed):
    config = (
        config.copy(copy_frozen=False)
        .env_runners(num_env_runners=0)
        .debugging(seed=seed, log_sys_usage=False)
    )
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=100)
    assert [f for f in checked(build, config, None, 4) if f.severity != "note"] == []


def test_a_nan_reward_is_named_after_training_has_crashed(build):
    algo = build(walk(60, {"nan_at": (1, 3), "fall": 0}))
    ins = rlinspect.attach(algo)
    # Stock PPO trains on with a NaN loss, so the crash is ours.
    algo.learner_group._learner.apply_gradients = lambda _: 1 / 0
    with pytest.raises(ZeroDivisionError):
        algo.train()
    env, batch = [finding for finding in ins.check() if finding.code == "non-finite"]
    assert env.severity == "error"
    assert f"reward is nan at step 3 in episode {ins.episodes[1].id[:8]}" in env.message
    for finding in (env, batch):
        assert finding.steps[["episode_id", "t"]].to_numpy().tolist() == [[ins.episodes[1].id, 3]]


@pytest.mark.parametrize("obeys", [False, True])
def test_exactly_the_violations_that_the_env_counted(build, obeys):
    class Masked(gym.Wrapper):
        def __init__(self, config):
            super().__init__(Walk())
            self.observation_space = spaces.Dict(
                action_mask=spaces.Box(0, 1, (2,)), x=self.observation_space
            )
            self.unwrapped.violations = []

        def show(self, obs):
            self.mask, self.obs = np.float32([1, obs[0] > 0]), obs
            return {"action_mask": self.mask, "x": obs}

        def reset(self, **kwargs):
            return self.show(self.env.reset(**kwargs)[0]), {}

        def step(self, action):
            self.unwrapped.violations += [self.obs[0]] * (not self.mask[action])
            obs, *rest = self.env.step(action)
            return self.show(obs), *rest

    class Obedient(DefaultPPOTorchRLModule):
        def _forward(self, batch, **kwargs):
            logits = super()._forward(batch, **kwargs)["action_dist_inputs"]
            return {"action_dist_inputs": logits + batch["obs"][:, :2].log()}

    config = ppo(Masked, env_to_module_connector=lambda *_: FlattenObservations())
    algo = build(config.rl_module(rl_module_spec=RLModuleSpec(Obedient)) if obeys else config)
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_timesteps=100)
    ins.check()
    algo.env_runner.sample(num_timesteps=150)
    (counted,) = ins.foreach_env(lambda env: env.violations)
    assert bool(counted) != obeys
    assert [finding.steps["obs.x[0]"].tolist() for finding in ins.check()] == [counted] * (
        not obeys
    )


def test_rewards_changed_after_the_advantages(build):
    findings = checked(build, walk(60), raise_rewards_after_gae)
    assert [finding.code for finding in findings] == ["targets-mismatch", "rllib-differs"]
    assert len(findings[0].steps) == 60


def differences(findings):
    return [finding for finding in findings if finding.code == "rllib-differs"]


def test_multi_agent_reward_that_rllib_drops(build):
    def game(script, batch):
        config = ppo(Game, {"script": script}, batch=batch).environment(disable_env_checking=True)
        return per_agent(config, {agent for step in script for agent in step["shown"]})

    (early,) = differences(checked(build, game(COME_AND_GO, 10)))
    assert early.steps[["agent_id", "t", "reward"]].to_numpy().tolist() == [["c", 0, 132]] * 2
    assert "trained on 32 where the env paid 132" in early.message
    silent_end = [{"shown": ["a", "b"]}] * 3 + [{"shown": ["b"], "paid": {"a": 5}}]
    (last,) = differences(checked(build, game(silent_end, 5), iterations=2))
    assert last.steps[["agent_id", "t", "reward"]].to_numpy().tolist() == [["a", 2, 5]]
    assert differences(checked(build, game(TURNS, 7), iterations=3)) == []


class Timed(Game):
    """Its episodes end at a time limit."""

    def step(self, actions):
        shown, paid, terminated, _, infos = super().step(actions)
        truncated = dict.fromkeys([*shown, "__all__"], terminated["__all__"])
        return shown, paid, {**terminated, "__all__": False}, truncated, infos


@pytest.mark.parametrize("make", [ppo, dqn])
@pytest.mark.parametrize("leaves", [True, False])
def test_survivors_whose_time_limit_rllib_takes_for_a_termination(build, make, leaves):
    left = {"shown": ["a"] if leaves else ["a", "b"]}
    script = [{"shown": ["a", "b"]}, {"shown": ["a", "b"], "done": ["b"] * leaves}, left, left]
    config = per_agent(make(Timed, {"script": script}, batch_mode="complete_episodes"), "ab")
    if make is dqn:
        config.training(replay_buffer_config=BUFFERS["multi"])
    found = differences(checked(build, config.environment(disable_env_checking=True)))
    steps = {
        tuple(row) for f in found for row in f.steps[["agent_id", "t", "truncated"]].to_numpy()
    }
    misread = "a" if leaves else "ab" if OLD_RAY else ""
    assert steps == {(agent, 2, True) for agent in misread}


def test_terminal_flag_lost_in_n_step_sampling(build):
    config = dqn(Ledger, {"lengths": [5]}).training(
        n_step=3, replay_buffer_config=BUFFERS["uniform"]
    )
    (finding,) = differences(checked(build, config))
    assert set(finding.steps["t"]) == {3, 4}
    assert "uniform buffer" in finding.message


def test_set_reward_is_no_finding(build):
    def shape(algo):
        rlinspect.attach(algo).set_reward(lambda reward, info: reward * 2)

    assert checked(build, walk(60), shape) == []


@pytest.mark.parametrize("by", ["learn", "training_step"])
def test_nor_is_set_reward_before_an_update_that_begins_no_iteration(build, by):
    ins = rlinspect.attach(algo := build(walk(60)))
    episodes = ins.sample()
    ins.set_reward(lambda reward, info: 9)
    ins.learn(episodes) if by == "learn" else algo.training_step()
    (batch,) = ins.batches
    assert (batch.iteration, batch.to_dataframe()["rewards"].max()) == (1, 9)
    assert differences(ins.check()) == []


def test_training_stops_at_the_first_finding_with_its_step_selected(build):
    algo = build(walk(60, {"nan_at": (7, 3), "fall": 0}))
    ins = rlinspect.attach(algo)
    with pytest.raises(rlinspect.ArgumentError, match="Did you mean 'non-finite'"):
        ins.train(until="nonfinite")
    run = ins.train(10, until="non-finite")
    assert (run.reason, len(run.results)) == ("non-finite", 3)
    assert list(ins.selection) == [ins.episodes[7]]
    assert ins.dashboard.episodes_panel_episode["cursor"] == 3


def test_a_replay_edit_is_no_finding(build):
    algo = build(dqn(Walk))
    ins = rlinspect.attach(algo)
    algo.train()
    ins.replay.update("t >= 0", reward=9)
    algo.train()
    assert (ins.batches[-1].to_dataframe()["rewards"] == 9).any()
    assert differences(ins.check()) == []
