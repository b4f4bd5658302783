"""Edits, judged by what the buffer's own `sample()` returns."""

import pickle
import signal
import threading

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from ray.rllib.utils.replay_buffers import EpisodeReplayBuffer

import rlinspect
from rlinspect.errors import (
    ArgumentError,
    DetachedError,
    NotFoundError,
    RLInspectWarning,
    UnsupportedError,
)
from tests.replay import buffers
from tests.replay.buffers import demonstration, dqn, draw, drawable, fill
from tests.support import configs
from tests.support.envs import COME_AND_GO, TURNS, Game, Ledger, ledger
from tests.support.interrupts import interrupt_at

LSTM = {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}


@pytest.mark.parametrize("kind", buffers.ALL)
def test_the_table_is_the_step_table_with_the_buffers_own_columns(attached, kind):
    algo, ins = attached(dqn(kind, steps=48), steps=0)
    algo.train()
    steps, table = ins.episodes.to_dataframe(), ins.replay.to_dataframe()
    assert set(table) - set(steps) == {"priority", "times_sampled", "pinned", "copy"}
    keys = [key for key in ("obs[1]", "agent_id", "t") if key in steps]
    pd.testing.assert_frame_equal(
        table[steps.columns].astype(object).sort_values(keys, ignore_index=True),
        steps.astype(object).sort_values(keys, ignore_index=True),
    )
    modules = table["module_id"].nunique() if "module_id" in table else 1
    assert table["times_sampled"].sum() == algo.local_replay_buffer.sampled_timesteps * modules > 0


@pytest.mark.parametrize("kind", buffers.ALL)
def test_a_removed_running_episode_stays_out_while_training_goes_on(attached, kind):
    algo, ins = attached(dqn(kind, n_step=2, steps=20), steps=14)
    running = ins.episodes.filter("status == 'running'")
    number = int(ins.replay.to_dataframe()["obs[1]"].iloc[-1])
    assert ins.replay.remove(running).changed == len(running.to_dataframe())
    algo.train()
    algo.train()
    assert running[0].status != "running"
    assert {each.episode for each in draw(algo)} >= {number - 1, number + 1}
    assert number not in {each.episode for each in draw(algo)}
    assert ins.replay.undo().changed == len(running.to_dataframe())
    assert len(ins.replay) == len(ins.episodes.to_dataframe())


def test_no_window_bridges_a_removal_and_none_takes_it_for_an_end(attached):
    algo, ins = attached(dqn(n_step=3), steps=22)
    before = ins.replay.to_dataframe()
    ins.replay.update(before, priority=before["t"] + 1.0)
    episode = 2  # noqa: F841 - the query reads it
    assert ins.replay.remove("obs[1] == @episode and t == 5").changed == 1
    own = [each for each in draw(algo, 2000) if each.episode == 2]
    assert {each.start for each in own} == {0, 1, 2, 6, 7, 8, 9}
    assert {each.start for each in own if each.terminated or each.truncated} == {9}
    after = ins.replay.to_dataframe()
    assert (after["priority"] == after["t"] + 1).all()
    # The line in the history does the same again.
    ins.replay.undo()
    rows = before.query("t in [1, 2, 4]")
    code = ins.replay.remove(rows).code
    ins.replay.undo()
    assert eval(code).changed == len(rows) == len(before) - len(ins.replay)


def test_sequences_stop_at_a_removal_and_at_a_new_end(attached):
    algo, ins = attached(dqn(buffers.UNIFORM, model=LSTM, steps=20), steps=22)
    ins.replay.remove("obs[1] == 2 and t == 5")
    ins.replay.update("obs[1] == 2 and t == 8", terminated=True)
    ins.replay.add(demonstration(1, 6))
    samples = algo.local_replay_buffer.sample(
        2000, batch_length_T=4, n_step=1, lookback=1, sample_episodes=True
    )
    spans = {
        (int(s.get_observations(0)[2]), int(s.get_observations(-1)[2]), s.is_terminated)
        for s in samples
        if s.get_observations(0)[1] == 2
    }
    assert spans == {
        (0, 4, False),
        *((t, 5, False) for t in (1, 2, 3, 4)),
        *((t, 9, True) for t in (6, 7, 8)),
        *((t, 12, True) for t in (9, 10, 11)),
    }
    before = configs.weights(algo)
    algo.train()
    assert (configs.weights(algo) != before).any()
    with pytest.raises(UnsupportedError, match="sample_episodes=True"):
        algo.local_replay_buffer.sample(4)


def test_sac_rows_are_in_the_envs_units_and_looking_changes_nothing(attached):
    algo, ins = attached(buffers.pendulum(), steps=0)
    algo.train()
    buffer = algo.local_replay_buffer

    def state():
        trees = buffer._sum_segment.value, buffer._min_segment.value, buffer._last_sampled_indices
        return pickle.dumps([trees, buffer.rng.bit_generator.state, np.random.get_state()])

    before = ins.replay.to_dataframe()
    samples = buffer.sample(8, n_step=1)
    untouched = state()
    table = ins.replay.to_dataframe()
    ins.dashboard.show("replay")
    assert state() == untouched
    buffer.update_priorities(np.ones(8))

    # Each sampled row links to its step.
    drawn = table[table["times_sampled"] > before["times_sampled"]]
    assert set(drawn["reward"]) == {sample.get_rewards(0) for sample in samples}
    for row in drawn.itertuples():
        step = ins.episodes[row.episode_id]
        assert step.rewards[row.t] == row.reward
        assert step.actions[row.t, 0] == table.loc[row.Index, "action[0]"]

    ins.replay.update(table, action=[1.5])
    assert {float(sample.get_actions(0)[0]) for sample in buffer.sample(20, n_step=1)} == {0.75}
    ins.replay.update(table.head(2), action=[-2, 1])
    assert ins.replay.to_dataframe()["action[0]"].head(3).tolist() == [-2, 1, 1.5]
    with pytest.raises(ArgumentError, match="out of range"):
        ins.replay.update(table, action=2.5)


def test_prioritization_goes_off_and_on_without_losing_priorities(attached):
    algo, ins = attached(dqn(), steps=10)
    ins.replay.update("t == 6", priority=1e6)
    ins.replay.remove("t == 5")

    def share():
        starts = [each.start for each in draw(algo, 900)]
        assert 5 not in starts
        return starts.count(6) / 900

    assert share() > 0.95
    ins.replay.set_prioritization(0)
    assert share() == pytest.approx(1 / 9, abs=0.04)
    ins.replay.set_prioritization(1)
    assert share() > 0.95
    assert ins.replay.to_dataframe()["priority"].tolist() == [1] * 5 + [1e6] + [1] * 3


def test_an_edit_between_a_draw_and_its_td_errors_revives_nothing(attached):
    algo, ins = attached(dqn(), steps=10)
    draw(algo, 100)
    ins.replay.remove("t == 1")
    algo.local_replay_buffer.update_priorities(np.full(100, 3.0))
    assert 1 not in {each.start for each in draw(algo, 100)}
    assert (ins.replay.to_dataframe()["priority"] == 3).all()
    ins.replay.resize(100)
    algo.local_replay_buffer.update_priorities(np.full(100, 9.0))
    assert (ins.replay.to_dataframe()["priority"] == 3).all()


def test_evicted_rows_are_stale_and_their_leaves_new_owners_are_untouched(attached):
    algo, ins = attached(dqn(capacity=30), steps=10)
    seen = ins.replay.to_dataframe()
    ins.replay.remove(seen.head(2))
    for _ in range(3):
        fill(algo, 20)
    before = ins.replay.to_dataframe()
    for edit in ins.replay.update(seen, reward=0, priority=9), ins.replay.remove(ins.episodes[:2]):
        assert (edit.changed, edit.stale) == (0, 10)
    assert [ins.replay.undo().stale for _ in range(3)] == [0, 0, 2]
    pd.testing.assert_frame_equal(ins.replay.to_dataframe(), before)


def test_masks_and_values_reach_their_own_rows(attached):
    algo, ins = attached(dqn(capacity=30, env=ledger(info=_loss_at_first)), steps=22)
    replay, seen = ins.replay, ins.replay.to_dataframe()
    mask = seen.sort_values("t")["t"] > 5
    replay.update("@mask", reward=seen["t"][::-1] * 10.0)
    replay.update(seen[mask.sort_index()][::-1], priority=seen["t"].sample(frac=1, random_state=0))
    now, late = replay.to_dataframe(), seen["t"] > 5
    assert now["reward"].tolist() == np.where(late, seen["t"] * 10, seen["reward"]).tolist()
    assert now["priority"].tolist() == np.where(late, seen["t"], 1).tolist()
    assert replay.update("info.loss != 1", action=0).changed == (seen["t"] == 1).sum()

    for rows, values, fault in [
        ("t == 1", pd.Series([1.0] * (seen["t"] == 1).sum()), "lacks"),
        (seen[3:5], pd.Series([1.0, 2.0]), "lacks 2 of the 2 rows"),
        (ins.episodes[1], ins.episodes.to_dataframe()["reward"], "not among"),
        (ins.episodes[1], seen["reward"], "a table of other rows"),
    ]:
        with pytest.raises(ArgumentError, match=fault):
            replay.update(rows, reward=values)

    # As many rows as before, under the same labels.
    replay.remove(seen[:1])
    fill(algo, 1)
    assert len(replay) == len(seen)
    with pytest.raises(ArgumentError, match="out of date"):
        replay.remove("@mask")
    with pytest.raises(ArgumentError, match="out of date"):
        replay.update(seen, reward=replay.to_dataframe()["reward"])


def _loss_at_first(env):
    return {1: {"loss": 1.0}, 2: {"loss": np.nan}}.get(env.t, {})


def test_bad_edits_are_refused_whole(attached):
    algo, ins = attached(dqn(capacity=40), steps=22)
    replay, before = ins.replay, ins.replay.to_dataframe()
    rows, demo = before.head(3), demonstration(1, 30)
    for call, error, message in [
        (lambda: replay.update(rows, reward=[1, np.nan, 1]), ArgumentError, "nan in row 1"),
        (lambda: replay.update(rows, reward=[1, 2]), ArgumentError, "2 values for 3 rows"),
        (lambda: replay.update(rows, reward=np.ones((3, 2))), ArgumentError, "shape"),
        (lambda: replay.update(rows, reward=1, priority=-1), ArgumentError, "negative"),
        (lambda: replay.update(rows, reward=1, action=[0, 1, 3]), ArgumentError, "out of range"),
        (lambda: replay.update(rows, terminated="yes"), ArgumentError, "real numbers"),
        (lambda: replay.update(rows, rewards=1), ArgumentError, "Did you mean 'reward'"),
        (lambda: replay.update(rows), ArgumentError, "needs a value"),
        (lambda: replay.remove(rows.assign(t=[0, 1, 99])), NotFoundError, "step 99"),
        (lambda: replay.remove(rows.assign(episode_id="x")), NotFoundError, "never were"),
        (lambda: replay.remove(rows.drop(columns="t")), ArgumentError, "lack the column t"),
        (lambda: replay.remove("rewrd > 1"), ArgumentError, "Did you mean 'reward'"),
        (lambda: replay.remove([1, 2]), ArgumentError, "A list does not name rows"),
        (lambda: replay.add([demo, demo.assign(reward=np.nan)]), ArgumentError, "nan"),
        (lambda: replay.add([demo, demo], pin=True), ArgumentError, "exceed the capacity of 40"),
        (lambda: replay.add(demonstration(1, 41)), ArgumentError, "does not fit"),
        (lambda: replay.add(demo, priority=-2), ArgumentError, "negative"),
        (lambda: replay.set_prioritization(-1), ArgumentError, "alpha=-1"),
        (lambda: replay.resize(0), ArgumentError, "capacity=0"),
        (lambda: replay.resize(np.nan), ArgumentError, "capacity=nan"),
        (lambda: replay.to_dataframe(["rewards"]), ArgumentError, "Did you mean 'reward'"),
        (replay.undo, NotFoundError, "no edit to undo"),
    ]:
        with pytest.raises(error, match=message):
            call()
    pd.testing.assert_frame_equal(replay.to_dataframe(), before)
    assert replay.history == ()
    replay.pin(rows)
    with pytest.raises(ArgumentError, match="7 pinned steps"):
        replay.resize(6)
    ins.detach()
    with pytest.raises(DetachedError):
        replay.clear()
    assert not {"add", "sample", "update_priorities"} & set(vars(algo.local_replay_buffer))
    assert "training_step" not in vars(algo)


def test_algorithms_without_a_known_buffer_say_why(build):
    with pytest.raises(UnsupportedError, match=r"on-policy.*ins\.batches"):
        rlinspect.attach(build(configs.ppo(Ledger))).replay  # noqa: B018
    algo = build(dqn(buffers.UNIFORM))
    with rlinspect.attach(algo) as ins, pytest.raises(UnsupportedError, match="Prioritized"):
        ins.replay.set_prioritization(0.5)
    algo.local_replay_buffer = type("MyBuffer", (EpisodeReplayBuffer,), {})(100)
    ins = rlinspect.attach(algo)
    with pytest.raises(UnsupportedError, match="does not know the replay buffer MyBuffer"):
        ins.replay  # noqa: B018
    algo.train()
    assert "replay" not in dict(ins.dashboard.shell["views"])


@pytest.mark.timeout(120)
@pytest.mark.parametrize("kind", buffers.ALL)
def test_training_waits_for_something_to_sample(attached, kind):
    algo, ins = attached(dqn(kind, n_step=5, steps=1, rollout_fragment_length=5), steps=0)
    for _ in range(4):
        algo.train()
    ins.replay.remove(ins.episodes)
    with pytest.warns(RLInspectWarning, match="nothing to sample"):
        assert draw(algo) == []
    ins.replay.clear()
    ins.replay.remove(ins.episodes[-1:])
    before = configs.weights(algo)
    while ins.episodes.filter("status != 'running'").summary()["length"].sum() < 22:
        algo.train()
    for _ in range(4):
        algo.train()
    assert (configs.weights(algo) != before).any()


@pytest.mark.parametrize("script", [TURNS, COME_AND_GO])
def test_one_module_trains_while_anothers_rows_are_all_removed(attached, script):
    config = dqn(buffers.MULTI_PRIORITIZED, script=script, steps=20, rollout_fragment_length=10)
    algo, ins = attached(configs.per_agent(config, sorted(Game({"script": script}).agents)))
    ins.replay.remove("module_id == 'module_a'")
    assert "a" not in {each.agent for each in draw(algo)} != set()
    ins.replay.update("agent_id == 'b'", reward=4)
    assert {each.reward for each in draw(algo) if each.agent == "b"} == {4}
    algo.train()
    with pytest.raises(ArgumentError, match="lack the column agent_id"):
        ins.replay.remove(ins.replay.to_dataframe()[["episode_id", "t"]])


@pytest.mark.parametrize("kind", [buffers.UNIFORM, buffers.MULTI_PRIORITIZED])
def test_edits_outlast_detach(attached, kind):
    algo, ins = attached(dqn(kind, steps=10), steps=14)
    ins.replay.remove("t == 1")
    ins.replay.update("t == 3", terminated=True)
    ins.detach()
    drawn = draw(algo, n_step=1)
    assert {each.terminated for each in drawn if each.start == 3} == {True}
    assert not [each for each in draw(algo, n_step=2) if each.start <= 1 < each.stop]
    algo.train()
    ins = rlinspect.attach(algo)
    assert len(ins.replay) == len(drawable(algo.local_replay_buffer))
    ins.replay.clear()
    ins.detach()
    algo.train()


def test_the_loss_gets_the_edited_reward_with_set_reward_on_top(attached):
    _, ins = attached(dqn(), steps=0)
    ins.replay.add(ins.sample(20))
    ins.replay.add(demonstration(1, 5).assign(**{"info.cost": 1}))
    ins.replay.update("t >= 0", reward=10)
    ins.replay.remove("t > 0")
    ins.set_reward(lambda reward, info: reward - info["cost"])
    ins.learn()
    batch = ins.batches[-1].to_dataframe()
    assert set(zip(batch["t"], batch["rewards"])) == {(0, 9)}


def test_an_edit_waits_for_the_gap(attached):
    _, ins = attached(dqn())
    replay = ins.replay
    editor = threading.Thread(target=replay.clear)
    with ins._workspace.source.gap:
        editor.start()
        editor.join(0.2)
        assert len(replay) == 30
    editor.join()
    assert len(replay) == 0


def test_an_interrupt_waits_for_the_end_of_an_edit(attached):
    _, ins = attached(dqn())

    def rewards():
        yield 0
        signal.raise_signal(signal.SIGINT)
        yield 0

    with interrupt_at(), pytest.raises(KeyboardInterrupt):
        ins.replay.update(ins.replay.to_dataframe().head(2), reward=rewards())
    assert ins.replay.to_dataframe()["reward"].head(3).tolist() == [0, 0, 0.375]
    assert ins.replay.undo().changed == 2


def test_images_come_only_when_named_and_list_episodes_are_edited_too(attached):
    class Screen(Ledger):
        observation_space = gym.spaces.Box(0, 255, (12, 16, 3), np.float32)

        def observe(self):
            return self.render().astype(np.float32)

    model = {"conv_filters": [[2, 4, 4]]}
    config = configs.dqn(Screen, model=model, episodes_to_numpy=False)
    algo, ins = attached(config, steps=9)
    assert "obs" not in ins.replay.to_dataframe()
    table = ins.replay.to_dataframe(["obs", "next_obs", "action", "reward"])
    assert [pixels[0, 0, 1] for pixels in table["obs"]] == table["t"].tolist()
    ins.replay.update(table, action=2, reward=0.25)
    samples = algo.local_replay_buffer.sample(20, n_step=1)
    assert {(s.get_actions(0), s.get_rewards(0)) for s in samples} == {(2, 0.25)}
    assert ins.replay.add(table).changed == 9
