"""`branch` and `render`, on envs whose every step can be worked out."""

import copy
import random
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
import pygame
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.tune import register_env

import rlinspect
from tests.support.configs import dqn, old_ppo, per_agent, ppo, weights
from tests.support.simulators import Drift, Tug, drift_state, restore_drift, steps_of


def stay(_):
    return 1


def recorded(env, episodes=3, **options):
    """An inspector of random play, in which only the first reset has a seed."""
    env = rlinspect.record(env, **options)
    env.action_space.seed(0)
    for number in range(episodes):
        env.reset(seed=None if number else 0)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    return env.inspector, env


def as_it_was(ins, episode, t, **options):
    """A branch that takes the recorded actions has to be its parent."""
    actions = [step.action for step in episode][t:] if not episode.agents else None
    actions = actions or [{a: s.action for a, s in step.items()} for step in episode][t:]
    branches = ins.branch(episode, t, actions, **options)
    pd.testing.assert_frame_equal(steps_of(branches), steps_of(episode), check_dtype=False)
    return branches


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_gymnasiums_envs_replay_from_memory_a_file_and_a_folder(name, tmp_path):
    ins, _ = recorded(gym.make(name), path=tmp_path / "folder")
    ins.save(tmp_path / "file")
    for episode in ins.episodes:
        as_it_was(ins, episode, len(episode) // 2)
    ins.detach()
    for loaded in map(rlinspect.load, (tmp_path / "file", tmp_path / "folder")):
        for episode in loaded.episodes:
            as_it_was(loaded, episode, len(episode) - 1)
        assert not any("reset" in column for column in loaded.episodes.to_dataframe())


@settings(max_examples=25)
@given(
    t=st.integers(0, 11), actions=st.lists(st.integers(0, 2), max_size=14), which=st.integers(0, 2)
)
def test_a_branch_is_what_the_env_itself_does_from_that_step(t, actions, which):
    truth, copies = Drift(), []
    env = rlinspect.record(truth)
    for number in range(3):
        env.reset(options={"start": 10 * number})
        for step in range(12):
            copies.append(copy.deepcopy(truth))
            env.step(step % 3)
    parent = env.inspector.episodes[which]
    branches = env.inspector.branch(parent, t, actions, policy=stay)
    taken = [*actions, *[1] * 12][: 12 - t]
    paid = [copies[12 * which + t].step(action)[1] for action in taken]
    (branch,) = branches
    assert branch.actions.tolist() == [*parent.actions[:t], *taken]
    assert branch.rewards.tolist() == [*parent.rewards[:t], *paid]
    labels = branches.summary()[["parent", "branch_t", "phase", "status"]]
    assert labels.to_numpy().tolist() == [[parent.id, t, "branch", "terminated"]]
    assert len(env.inspector.episodes) == 3
    assert truth.steps == 36


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode)[:2])
@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_each_episode_of_a_vector_env_replays(kind, mode):
    vector = kind([lambda: gym.make("CartPole-v1")] * 2, autoreset_mode=mode)
    env = rlinspect.record(vector)
    _, infos = env.reset(seed=3)
    for _ in range(40):
        infos |= env.step(np.array([0, 1]))[4]
    assert not any("rlinspect" in key for key in infos)
    ins = env.inspector
    finished = ins.episodes.filter("status == 'terminated'")
    assert len(finished) >= 6
    for episode in finished:
        as_it_was(ins, episode, 3)
    ins.detach()
    assert vector.reset()[1] == {}
    vector.close()


def test_an_env_that_resets_itself_replays():
    env = rlinspect.record(gym.wrappers.Autoreset(Drift()))
    env.reset()
    for _ in range(30):
        env.step(2)
    as_it_was(env.inspector, env.inspector.episodes[1], 4)


def with_a_new_env_for_each_episode(config, kind):
    def replace_env(*, env, env_index, **_):
        env.unwrapped.envs[env_index] = kind()

    return config.callbacks(on_episode_end=replace_env)


RUNS = {
    "three envs": lambda: ppo(Drift, num_envs_per_env_runner=3, batch=90),
    "many envs": lambda: ppo(Drift, num_envs_per_env_runner=32, batch=416),
    "remote subprocesses": lambda: ppo(
        "CartPole-v1",
        num_env_runners=1,
        num_envs_per_env_runner=2,
        gym_env_vectorize_mode=gym.VectorizeMode.ASYNC,
    ).training(train_batch_size_per_learner=200),
    "turns": lambda: per_agent(ppo(Tug, {"turns": True}, num_envs_per_env_runner=2), "ab"),
    "replaced envs": lambda: with_a_new_env_for_each_episode(ppo(Drift, batch=60), Drift),
    "replaced together": lambda: with_a_new_env_for_each_episode(per_agent(ppo(Tug), "ab"), Tug),
    "old": lambda: old_ppo(Drift, num_envs_per_env_runner=2),
    "old together": lambda: per_agent(old_ppo(Tug), "ab"),
}


@pytest.mark.parametrize("name", RUNS)
def test_training_episodes_replay(build, name):
    ins = rlinspect.attach(algo := build(RUNS[name]()))
    algo.train(), algo.train()
    finished = ins.episodes.filter("status == 'terminated'")
    assert len(finished) >= 6
    for episode in [*finished[:2], *finished[-3:]]:
        branches = as_it_was(ins, episode, 3)
        before = [e.to_dataframe(["model"]).filter(like="logp")[:3] for e in (episode, branches)]
        pd.testing.assert_frame_equal(*before)
    assert len(ins.render(finished[-1])) == len(finished[-1]) + 1


def test_the_env_is_that_of_the_episodes_phase_and_runner(build):
    register_env("by-runner", lambda config: Drift({"wind": config["wind"] + config.worker_index}))
    config = ppo("by-runner", {"wind": 1}, num_env_runners=1).evaluation(
        evaluation_interval=1, evaluation_duration=1, evaluation_config={"env_config": {"wind": 5}}
    )
    ins = rlinspect.attach(algo := build(config))
    algo.train()
    for phase in ("train", "eval"):
        (branch,) = as_it_was(ins, ins.episodes.filter(f"phase == '{phase}'")[0], 6)
        assert len(ins.render(branch)) == 13


@pytest.mark.parametrize("old", [False, True])
def test_training_goes_on_as_if_nothing_had_been_asked(build, old):
    def trained(asking):
        shared = Drift()
        register_env("one-env", lambda _: shared)
        filtering = {"observation_filter": "MeanStdFilter"} if old else {}
        filtering = filtering or {"env_to_module_connector": lambda *_: MeanStdFilter()}
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        ins = rlinspect.attach(
            algo := build((old_ppo if old else ppo)("one-env", batch=64, **filtering))
        )
        algo.train()
        if asking:
            episode = ins.episodes[1]
            ins.branch(episode, 3, n=4, explore=True).outcomes()
            ins.render(episode), ins.explain(episode, 3), ins.predict(episode.to_dataframe())
        sampled = algo.train()["num_env_steps_sampled_lifetime"]
        return weights(algo).tolist(), sampled, shared.steps, ins.learning_curve().to_dict()

    assert trained(asking=True) == trained(asking=False)


class InTurn(ConnectorV2):
    """Takes each action in turn, by counting its own calls."""

    def __call__(self, *, batch, episodes, **_):
        (episode,) = episodes
        calls = episode.custom_data["calls"] = episode.custom_data.get("calls", -1) + 1
        return batch | {"actions": {(episode.id_,): [np.int64(calls % 3)]}}


def test_an_own_connector_meets_the_steps_before_a_branch(build):
    ins = rlinspect.attach(algo := build(ppo(Drift, module_to_env_connector=lambda *_: InTurn())))
    algo.env_runner.sample(num_episodes=1)
    (branch,) = ins.branch(ins.episodes[0], 4)
    assert branch.actions.tolist() == ins.episodes[0].actions.tolist() == [0, 1, 2] * 4


def test_a_replay_that_differs_names_the_step_the_column_and_the_cure():
    ins, _ = recorded(Drift({"global_wind": True}))
    expected = r"at step 0: next_obs\[0\] is .*, and was .* restore="
    with pytest.raises(rlinspect.UnsupportedError, match=expected):
        ins.branch(ins.episodes[1], 5, policy=stay)
    with pytest.raises(rlinspect.UnsupportedError, match=expected):
        ins.render(ins.episodes[1])


def test_what_chance_has_hidden_is_found_though_it_shows_only_after_the_step():
    class Prize(Drift):
        def reset(self, **arguments):
            self.prize = random.random()
            return super().reset(**arguments)

        def step(self, action):
            obs, _, terminated, *rest = super().step(action)
            return obs, self.prize * terminated, terminated, *rest

    ins, _ = recorded(Prize())
    with pytest.raises(rlinspect.UnsupportedError, match="at step 11: reward is"):
        ins.branch(ins.episodes[1], 2, policy=stay)
    # A rollout seeds that generator too.
    played = rlinspect.rollout(stay, seeds=[5], env=Prize)
    assert len(as_it_was(rlinspect.browse(played), played[0], 2)) == 1


class Unseeded(Drift):
    def reset(self, **arguments):
        super().reset(**arguments)
        self.x = random.SystemRandom().random()
        return self.observe(), {}


def test_restore_returns_to_a_step_that_no_replay_can():
    def make():
        return gym.wrappers.TimeLimit(Unseeded({"wind": 0}), 9)

    ins, _ = recorded(make(), state=drift_state)
    parent = ins.episodes[1]
    with pytest.raises(rlinspect.UnsupportedError, match=r"step 0: obs\[0\]"):
        ins.branch(parent, 4, policy=stay)
    (same,) = as_it_was(ins, parent, 4, restore=restore_drift)
    assert (same.status, same.states, same.infos) == ("truncated", parent.states, parent.infos)
    frames = ins.render(parent, restore=restore_drift)
    assert [frame[0, 0, 0] for frame in frames] == list(range(10))

    def half(env, state):
        env.t = state["t"]

    with pytest.raises(rlinspect.UnsupportedError, match=r"After restore=.*step 4: state\.x is"):
        ins.branch(parent, 4, policy=stay, restore=half)
    # A state that lacks something reads back well, and the next step gives it away.
    ins, _ = recorded(Drift({"wind": 0}), state=lambda env: {"t": env.t})
    with pytest.raises(rlinspect.UnsupportedError, match=r"After restore=.*step 4: next_obs"):
        ins.branch(ins.episodes[1], 4, policy=stay, restore=half)


class Slippery(Drift):
    """Its own generator sets the slope at each reset, and with `slips` whether a step slips."""

    def __init__(self, seed, *, slips=False):
        super().__init__({"wind": 0})
        self.own, self.slips = random.Random(seed), slips

    def reset(self, **arguments):
        self.slope = 0 if self.slips else self.own.random()
        return super().reset(**arguments)

    def step(self, action):
        self.x += self.slope + (self.slips and self.own.random() < 0.5)
        return super().step(action)


def test_restore_is_refused_if_the_state_lacks_what_each_reset_draws():
    ins, _ = recorded(Slippery(0), state=drift_state)
    with pytest.raises(rlinspect.UnsupportedError, match=r"After restore=.*step 4: next_obs"):
        ins.branch(ins.episodes[1], 4, policy=stay, restore=restore_drift, env=lambda: Slippery(1))


def test_restore_is_taken_though_chance_repeats_itself():
    ins, _ = recorded(Slippery(0, slips=True), state=drift_state)
    for seed in range(12):
        env = partial(Slippery, seed, slips=True)
        (branch,) = ins.branch(ins.episodes[1], 4, policy=stay, restore=restore_drift, env=env)
        assert branch.states[4] == ins.episodes[1].states[4]


def test_restored_frames_are_drawn_by_a_step_where_the_state_lacks_the_screen():
    class Emulator(Unseeded):
        def observe(self):
            self.screen = super().render()
            return super().observe()

        def render(self):
            return self.screen

    ins, _ = recorded(Emulator({"wind": 0}), state=drift_state)
    frames = ins.render(ins.episodes[1], restore=restore_drift)
    assert [frame[0, 0, 0] for frame in frames] == list(range(13))


def test_restore_takes_an_env_of_chance_and_an_episode_that_lacks_its_start(build):
    (algo := build(ppo(Drift, batch=28))).train()
    ins = rlinspect.attach(algo, state=drift_state)
    algo.train()
    parent = ins.episodes[0]
    with pytest.raises(rlinspect.UnsupportedError, match="first 4 steps came before attach"):
        ins.branch(parent, 6)
    (branch,) = ins.branch(parent, 6, [2], restore=restore_drift)
    assert (branch.t_started, len(branch), branch[2].t, branch[2].action) == (4, 8, 6, 2)
    assert branch.rewards[2] == pytest.approx(parent.states[2]["x"] + 1, abs=0.3)


def test_restore_with_several_agents():
    def played(**config):
        return rlinspect.rollout(stay, seeds=[0], env=lambda: Tug(config), state=drift_state)

    together, turns = played(), played(turns=True)
    branch = rlinspect.browse(together).branch(together[0], 3, [{"a": 2}], restore=restore_drift)
    pd.testing.assert_frame_equal(steps_of(branch)[:6], steps_of(together)[:6], check_dtype=False)
    assert {agent: step.action for agent, step in branch[0][3].items()} == {"a": 2, "b": 1}
    with pytest.raises(rlinspect.UnsupportedError, match="paid out of its turn"):
        rlinspect.browse(turns).branch(turns[0], 3, restore=restore_drift)


def test_an_agents_own_step_number_and_a_pettingzoo_env():
    turns = rlinspect.rollout(stay, seeds=[0], env=lambda: Tug({"turns": True}))
    branches = rlinspect.browse(turns).branch(turns[0].agents["b"], 2, [{"b": 0}])
    assert branches.summary()["branch_t"].tolist() == [5]
    assert branches[0].agents["b"].actions.tolist() == [1, 1, 0, 1]

    from pettingzoo.classic import rps_v2

    played = rlinspect.rollout(stay, seeds=[0], env=lambda: rps_v2.parallel_env(max_cycles=4))
    (branch,) = rlinspect.browse(played).branch(played[0], 1, [{"player_0": 2}])
    assert (branch.status, branch.agents["player_0"].rewards.tolist()) == (
        "truncated",
        [0, 1, 0, 0],
    )


@pytest.mark.parametrize("make", [ppo, dqn])
def test_outcomes_put_each_first_actions_returns_beside_the_critic(build, make):
    ins = rlinspect.attach(algo := build(make(Drift, {"wind": 0.01}).training(gamma=0.5)))
    algo.train()
    parent = ins.episodes[0]
    branches = ins.branch(parent, 10, n=40, explore=True)
    outcomes, now = branches.outcomes().set_index("action"), ins.predict(parent).iloc[10]
    assert outcomes.index.tolist() == [0, 1, 2]
    assert outcomes["branches"].sum() == 40
    for action, row in outcomes.iterrows():
        own = branches.filter(lambda e, action=action: e.actions[10] == action)
        returns = pd.Series([e.rewards[10] + e.rewards[11] / 2 for e in own])
        assert row[["mean", "std", "min", "max"]].tolist() == pytest.approx(
            returns.agg(["mean", "std", "min", "max"]).tolist()
        )
        if make is dqn:
            assert row["estimate"] == pytest.approx(now[f"q[{action}]"], abs=1e-5)
        else:
            following = ins.predict(own).query("t == 11")["value"].mean()
            paid = np.mean([e.rewards[10] for e in own])
            assert row["estimate"] == pytest.approx(paid + following / 2, abs=1e-5)
            assert row["value"] == pytest.approx(now["value"], abs=1e-5)
    assert [trace.name for trace in branches.plot().data] == ["branches", "critic's estimate"]


def test_only_the_first_of_several_branches_has_the_envs_own_luck():
    played = rlinspect.rollout(stay, seeds=[0], env=Drift)
    branches = rlinspect.browse(played).branch(played[0], 6, n=3)
    returns = branches.summary()["episode_return"]
    assert returns[0] == played[0].episode_return
    assert returns.nunique() == 3
    # That luck is recorded too, so each can be replayed in its turn.
    as_it_was(rlinspect.browse(branches), branches[2], 9)
    as_it_was(rlinspect.browse(branches), branches[2], 2)
    assert branches.outcomes()[["action", "branches"]].to_numpy().tolist() == [[1, 3]]


def test_a_branch_is_a_demonstration_for_the_replay_buffer(build):
    ins = rlinspect.attach(algo := build(dqn(Drift)))
    algo.train()
    branches = ins.branch(ins.episodes[0], 4, [2] * 8)
    ins.replay.add(branches)
    rows = ins.replay.to_dataframe().query("episode_id == @branches[0].id")
    assert rows["action"].tolist() == branches[0].actions.tolist()
    algo.train()


def test_frames_after_the_fact_are_those_that_recording_would_have_kept():
    (with_frames, _), (without, _) = (
        recorded(gym.make("CartPole-v1"), render=r) for r in (True, False)
    )
    assert without.episodes[2].frames is None
    assert np.array_equal(without.render(without.episodes[2]), with_frames.episodes[2].frames)
    # That env has drawn, and cannot be copied.
    as_it_was(with_frames, with_frames.episodes[2], 2)
    assert pygame.display.get_init()


def test_wrong_arguments_are_named(tmp_path):
    ins, env = recorded(Drift({"crash_on": 7}))
    episode = ins.episodes[0]
    ins.save(tmp_path / "saved")
    for arguments, options, message in [
        ((ins.episodes, 0), {}, "one Episode"),
        ((episode, 12), {}, "has the steps 0 to 11"),
        ((episode, 1.5), {}, "not the number of a step"),
        ((episode, 3, [5]), {}, "out of range"),
        ((episode, 3, [0]), {}, "Give policy="),
        ((episode, 3), {"n": 0}, "n=0"),
        ((episode, 3), {"restore": restore_drift}, "needs recorded states"),
    ]:
        with pytest.raises(rlinspect.RLInspectError, match=message):
            ins.branch(*arguments, **options)
    assert len(ins.branch(episode, -2, [0], max_steps=1)[0]) == 11
    loaded = rlinspect.load(tmp_path / "saved")
    with pytest.raises(rlinspect.ArgumentError, match="Give env="):
        loaded.render(loaded.episodes[0])
    assert len(loaded.render(loaded.episodes[0], env=Drift)) == 13
    assert env.unwrapped.steps == 36


def test_a_recording_cannot_name_a_module_to_import(tmp_path):
    ins, _ = recorded(Drift())
    ins._store.facts["env_id"] = "this:CartPole-v1"
    ins.save(tmp_path / "saved")
    loaded = rlinspect.load(tmp_path / "saved")
    with pytest.raises(rlinspect.ArgumentError, match="Give env="):
        loaded.render(loaded.episodes[0])
