"""Editing on the old API stack, judged by the env's log and by what the losses are given."""

import pickle
import random

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import ray
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.replay_buffers import ReplayBuffer

import rlinspect
from rlinspect.errors import ArgumentError, UnsupportedError
from rlinspect.rllib.old_stack.buffer.ring import Ring
from rlinspect.rllib.old_stack.buffer.row_episodes import RowTrajectory
from tests.replay import buffers, rings
from tests.replay.buffers import demonstration
from tests.replay.rings import PRIORITIZED, UNIFORM, assert_rows_follow, dqn, fill, learned, stored
from tests.support import configs
from tests.support.dashboards import ask
from tests.support.envs import COME_AND_GO, TOGETHER, TURNS, Game, Ledger, Spaces, env_log, ledger

# `learned` spies on the policies' methods.
pytestmark = pytest.mark.filterwarnings("ignore:Your code has overwritten")

# Whole-number rewards make RLlib cut its sums off, and these scripts are to have exact ones.
EXACT_TOGETHER = [
    {**s, "paid": {a: float(r) for a, r in s.get("paid", {}).items()}} for s in TOGETHER
]
SETUPS = {
    "prioritized": {},
    "uniform one-step": {"kind": UNIFORM, "n_step": 1},
    "turns": {"kind": UNIFORM, "script": TURNS},
    "together": {"script": EXACT_TOGETHER, "n_step": 2},
}
each_setup = pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)


@pytest.fixture
def filled(build):
    def filled(config, fragments=8):
        algo = build(config)
        ins = rlinspect.attach(algo)
        fill(algo, fragments)
        return algo, ins

    return filled


def check(algo, ins):
    steps, rows = ins.replay.to_dataframe(), stored(algo)
    assert len(steps) == len(ins.replay)
    drawable = (steps["priority"] > 0) | (not ins.replay.alpha)
    assert len(rows) == drawable.sum()
    assert_rows_follow(rows, steps, algo.config.n_step)
    return steps


@pytest.mark.parametrize("setup", [*SETUPS.values(), {"script": COME_AND_GO}])
def test_the_listing_is_what_the_env_did(filled, setup):
    algo, ins = filled(dqn(capacity=17, **setup), 12)
    steps, log = ins.replay.to_dataframe(), env_log(ins)
    assert len(steps) == len(algo.local_replay_buffer) == len(ins.replay)
    steps = steps.assign(episode=steps["obs[1]"].astype(int))
    keys = [key for key in ("episode", "agent_id", "t") if key in log]
    both = steps.astype({key: log[key].dtype for key in keys}).merge(log, on=keys, validate="1:1")
    assert len(both) == len(steps)
    assert (both["action_x"] == both["action_y"]).all()
    assert (both["obs[2]"] == both["env_t_y" if "env_t" in log else "t"]).all()
    assert set(steps["episode_id"]) <= {episode.id for episode in ins.episodes}
    # RLlib loses what an agent is paid while it is not shown anything.
    if setup.get("script") is not COME_AND_GO:
        assert (both["reward_x"] == both["reward_y"]).all()
        assert (both["terminated_x"] == both["terminated_y"]).all()
        check(algo, ins)


@pytest.mark.parametrize("setup", [{}, SETUPS["turns"]])
def test_attaching_and_looking_change_nothing(build, setup):
    results = []
    for watched in (False, True):
        algo = build(dqn(capacity=30, **setup))
        ins = rlinspect.attach(algo) if watched else None
        for _ in range(3):
            algo.train()
            if ins:
                before = rings.random_states()
                assert ins.replay.to_dataframe()["times_sampled"].sum() > 0
                assert rings.random_states() == before
        state = algo.local_replay_buffer.get_state()["replay_buffers"]
        trees = [ring.get("sum_segment_tree") for ring in state.values()]
        results.append((configs.weights(algo).tolist(), trees, stored(algo).to_dict()))
    assert results[0] == results[1]


@each_setup
def test_the_learner_gets_the_edits(filled, setup):
    algo, ins = filled(dqn(**setup))
    replay, untouched = ins.replay, stored(algo)
    steps = replay.to_dataframe()
    gone, ended = steps[steps["t"] == 1][::2], steps[steps["t"] == 0][1::3]
    assert replay.remove(gone).changed == len(gone)
    replay.update("t == 2", reward=-64, action=2)
    replay.update(ended, terminated=True)
    replay.update("t > 2 and terminated", terminated=False)
    after = check(algo, ins)
    assert len(after) == len(steps) - len(gone)
    assert (after.query("t == 2")[["reward", "action"]] == [-64, 2]).all(axis=None)
    assert after["terminated"][after["t"] == 0].sum() == len(ended)
    for _ in range(4):
        replay.undo()
    pd.testing.assert_frame_equal(replay.to_dataframe(), steps)
    pd.testing.assert_frame_equal(stored(algo), untouched)
    replay.remove(gone)
    replay.update("t == 2", reward=-64)
    rows = learned(algo, 2)
    assert (rows["reward"] < -10).any()
    assert_rows_follow(rows, replay.to_dataframe(), algo.config.n_step)


@pytest.mark.parametrize("poison", [1e12, np.nan])
def test_a_poisoned_reward_leaves_no_trace_in_the_sums_around_it(filled, poison):
    env = ledger(reward=lambda self: poison if self.t == 5 else 0.1 * self.t)
    algo, ins = filled(dqn(env=env, batch_mode="complete_episodes"), 4)
    assert ins.replay.update("not reward < 100", reward=0).changed > 1
    steps = check(algo, ins)
    assert (steps["reward"] == np.where(steps["t"] == 4, 0, 0.1 * (steps["t"] + 1))).all()


@pytest.mark.parametrize("pay", [lambda env: 0.1 * env.t - 0.3, lambda env: env.t % 3])
def test_without_a_recording_rewards_are_worked_out_from_the_sums(build, pay):
    algo = build(dqn(env=ledger(reward=pay), capacity=33))
    fill(algo, 10)
    steps = rlinspect.attach(algo).replay.to_dataframe()
    assert len(steps) == 33
    assert steps["iteration"].isna().all()
    expected = [pay(type("Env", (), {"t": t + 1})) for t in steps["t"]]
    np.testing.assert_allclose(steps["reward"], expected, atol=1e-6)


def test_shaped_rewards_are_listed_and_the_workers_notes_are_not(filled):
    algo, ins = filled(dqn(), 0)
    ins.set_reward(lambda _, info: -info["cost"])
    fill(algo, 3)
    ins.detach()
    steps = check(algo, rlinspect.attach(algo))
    assert (steps["reward"] == -steps["info.cost"]).all()
    assert [name for name in steps if name.startswith("info")] == ["info.cost"]


def test_agents_that_the_recording_lacks_keep_their_stand_in_names(build, tmp_path):
    algo = build(dqn(script=TURNS))
    fill(algo, 2)
    ins = rlinspect.attach(algo)
    early = ins.replay.to_dataframe()
    assert set(early["agent_id"]) == {"module_a#0", "module_b#1"}
    fill(algo, 2)
    assert {"a", "b"} < set(ins.replay.to_dataframe()["agent_id"])
    assert ins.replay.update(early, action=1).changed == len(early)
    ins.replay.save(tmp_path / "saved")
    other = rlinspect.attach(build(dqn(script=TURNS))).replay
    other.load(tmp_path / "saved")
    assert other.remove(early).changed == len(early)


def test_priorities_steer_the_draws_until_they_are_turned_off(filled):
    algo, ins = filled(dqn(n_step=1))
    replay, buffer = ins.replay, algo.local_replay_buffer

    def share():
        batch = buffer.sample(600)["default_policy"]
        return (batch["t"] == 0).mean(), (batch["t"] == 1).mean(), set(batch["weights"])

    replay.update("t == 0", priority=1e6)
    replay.update("t == 1", priority=0)
    assert share()[0] > 0.95
    assert share()[1] == 0
    replay.set_prioritization(0)
    firsts, seconds, weights = share()
    assert (firsts < 0.3, seconds > 0.05, weights) == (True, True, {1.0})
    replay.undo()
    assert share()[:2] > (0.95, -1)
    replay.set_prioritization(0)
    algo.train()
    assert share()[2] == {1.0}
    steps = replay.to_dataframe()
    replay.set_prioritization(1)
    leaves = buffer.replay_buffers["default_policy"]._it_sum
    assert steps["priority"].nunique() > 5
    assert leaves.sum() == pytest.approx(steps["priority"].sum())


def test_a_td_error_reaches_its_row_though_an_edit_came_between(filled):
    algo, ins = filled(dqn())
    batch = algo.local_replay_buffer.sample(200)["default_policy"]
    ins.replay.remove("t == 1")
    algo.local_replay_buffer.update_priorities(
        {"default_policy": (batch["batch_indexes"], 100.0 + batch["t"])}
    )
    drawn = check(algo, ins).query("times_sampled > 0")
    np.testing.assert_allclose(drawn["priority"], 100 + drawn["t"])


@pytest.mark.parametrize("script", [None, EXACT_TOGETHER])
def test_pinned_demonstrations_outlive_eviction(filled, script):
    algo, ins = filled(dqn(capacity=25, script=script), 0)
    shown = demonstration(7, 6, "ab" if script else (None,))
    assert ins.replay.add(shown, pin=True, priority=50).changed == len(shown)
    rows = learned(algo, 3)
    # 100 + 101 / 2 + 102 / 4
    assert set(rows.query("uid == 7 and start == 0")["reward"]) == {176}
    steps = check(algo, ins)
    assert (steps["pinned"] == (steps["phase"] == "offline")).all()
    assert (steps["pinned"].sum(), len(steps)) == (len(shown), 25 * (2 if script else 1))
    with pytest.raises(ArgumentError, match="would exceed the capacity"):
        ins.replay.add(demonstration(8, 20, "ab" if script else (None,)), pin=True)
    ins.replay.unpin("pinned")
    fill(algo, 2)
    assert 7 not in set(stored(algo)["uid"])


def test_an_endless_episode_is_evicted_step_by_step(filled):
    algo, ins = filled(dqn(capacity=10).environment(env_config={"lengths": [10**6]}), 2)
    first = ins.replay.to_dataframe()
    ins.replay.update(first, reward=3)
    fill(algo, 1)
    undone = ins.replay.undo()
    assert (undone.changed, undone.stale) == (5, 5)
    fill(algo, 7)
    assert check(algo, ins)["t"].tolist() == list(range(40, 50))
    assert ins.replay.remove(first).stale == 10
    ins.replay.pin("t >= 0")
    with pytest.warns(match="pinned no longer"):
        fill(algo, 1)
    ins.replay.remove(ins.episodes[-1])
    with pytest.warns(match="nothing to sample"):
        assert learned(algo).empty
    ins.replay.undo()
    assert len(check(algo, ins)) == 10


def test_new_steps_are_dropped_while_pinned_ones_fill_the_buffer(filled):
    algo, ins = filled(dqn(capacity=6), 0)
    ins.replay.add(demonstration(7, 6), pin=True)
    with pytest.warns(match="new ones are dropped"):
        assert set(learned(algo)["uid"]) == {7}
    assert len(check(algo, ins)) == 6


def test_a_policy_with_nothing_to_draw_is_left_out_also_after_detach(filled):
    algo, ins = filled(dqn(script=EXACT_TOGETHER))
    ins.replay.remove("agent_id == 'b'")
    assert list(algo.local_replay_buffer.sample(4).policy_batches) == ["module_a"]
    ins.detach()
    assert list(algo.local_replay_buffer.sample(4).policy_batches) == ["module_a"]
    assert set(learned(algo)["agent"]) == {"a", "b"}


def test_adding_what_was_sampled_is_what_rllib_does(build):
    ours, theirs = build(dqn(script=TURNS, capacity=12)), build(dqn(script=TURNS, capacity=12))
    ins = rlinspect.attach(ours)
    for _ in range(6):
        batch = ins.sample()
        assert ins.replay.add(batch).changed == batch.agent_steps()
        theirs.local_replay_buffer.add(batch)
    mine, own = (algo.local_replay_buffer.get_state()["replay_buffers"] for algo in (ours, theirs))
    for policy_id, state in own.items():
        assert [row["obs"].tolist() for row in state.pop("_storage")] == [
            row["obs"].tolist() for row in mine[policy_id].pop("_storage")
        ]
    assert (mine, ins.replay.history) == (own, ())
    assert "learner" in ins.learn()["info"]
    again = ins.replay.add(batch, priority=9, pin=True)
    copies = ins.replay.to_dataframe().query("copy > 0")
    assert (len(copies), set(copies["priority"]), all(copies["pinned"])) == (
        again.changed,
        {9},
        True,
    )
    ins.replay.undo()
    assert not ins.replay.to_dataframe()["copy"].any()


def test_a_foreign_batch_is_refused(filled):
    algo, ins = filled(dqn(), 1)
    batch = algo.env_runner.sample().as_multi_agent()["default_policy"]
    for wrong, why in [
        (batch.as_multi_agent("other"), "the policy 'other'"),
        (SampleBatch(obs=batch["obs"]), "lacks the columns"),
        (SampleBatch({**batch, "mine": batch["t"]}), "which the buffer lacks"),
        (SampleBatch({**batch, "obs": batch["obs"][:, :2]}), "the shape"),
    ]:
        with pytest.raises(ArgumentError, match=why):
            ins.replay.add([batch, wrong])
    assert len(ins.replay) == 5


def test_added_data_is_converted_as_a_worker_converts_it(build, tmp_path):
    spaces = {
        "observation_space": gym.spaces.Dict(
            kind=gym.spaces.Discrete(2), place=gym.spaces.Box(0, 1, (1,))
        ),
        "action_space": gym.spaces.Box(0, 10, (2,)),
    }
    config = configs.old_sac(
        Spaces, spaces, batch_mode="complete_episodes", compress_observations=True
    )
    algo = build(config.environment(clip_rewards=0.5).training(n_step=2))
    ins = rlinspect.attach(algo)
    fill(algo, 1)
    ins.episodes[:1].write(tmp_path / "episodes")
    assert ins.replay.add([ins.episodes[0], tmp_path / "episodes"]).changed == 10
    storage = algo.local_replay_buffer.replay_buffers["default_policy"]._storage
    for place, row in enumerate(storage):
        mine, own = row.copy().decompress_if_needed(), storage[place % 5].copy()
        assert mine.keys() == own.decompress_if_needed().keys()
        for name in ("obs", "new_obs", "actions", "rewards", "terminateds", "eps_id", "t"):
            np.testing.assert_allclose(mine[name], own[name], atol=1e-6)
    steps, recorded = ins.replay.to_dataframe(), ins.episodes[0].to_dataframe()
    for name in ("obs.kind", "action[1]"):
        np.testing.assert_allclose(steps[name], np.tile(recorded[name], 3), atol=1e-5)
    ins.replay.update("t == 0", action=[10, 2.5])
    assert storage[0]["actions"].tolist() == [[1, -0.5]]
    algo.train()


def test_added_data_passes_the_filter_without_teaching_it(filled):
    algo, ins = filled(dqn(n_step=1, observation_filter="MeanStdFilter"), 0)
    with pytest.warns(match="has seen no observations"):
        ins.replay.add(demonstration(7, 4))
    assert abs(ins.replay.to_dataframe()["model.obs[2]"]).max() < 2
    ins.replay.clear()
    fill(algo, 6)
    stats = algo.env_runner.filters["default_policy"].running_stats
    count = stats.n
    ins.replay.add(buffers.demonstration(7, 4))
    added = ins.replay.to_dataframe().query("phase == 'offline'")
    assert (added["obs[2]"].tolist(), stats.n) == ([0, 1, 2, 3], count)
    expected = (np.arange(4) - stats.mean[2]) / stats.std[2]
    np.testing.assert_allclose(added["model.obs[2]"], expected, rtol=1e-4)


@each_setup
def test_a_saved_buffer_gives_the_learner_the_same_rows(filled, setup, tmp_path):
    algo, ins = filled(dqn(capacity=18, **setup))
    algo.train()
    ins.replay.remove("t == 1")
    ins.replay.update("t == 2", terminated=True, reward=0.3)
    ins.replay.pin(ins.replay.to_dataframe()[:1])
    ins.replay.save(tmp_path / "saved")
    twin, other = filled(dqn(capacity=18, **setup), 1)
    other.replay.load(tmp_path / "saved")
    mine, loaded = (each.replay.to_dataframe() for each in (ins, other))
    order = [key for key in ("obs[1]", "module_id", "t") if key in mine]
    pd.testing.assert_frame_equal(
        *(steps.sort_values(order, ignore_index=True) for steps in (mine, loaded)),
        check_categorical=False,
    )
    pd.testing.assert_frame_equal(stored(twin), stored(algo))
    twin.train()


def test_files_and_episodes_pass_between_the_stacks(filled, attached, tmp_path):
    (old, old_ins), (new, new_ins) = filled(dqn()), attached(buffers.dqn(n_step=3))
    columns = ["obs", "action", "reward", "next_obs", "terminated", "truncated"]
    before = [ins.replay.to_dataframe(columns) for ins in (old_ins, new_ins)]
    old_ins.replay.save(tmp_path / "old")
    new_ins.replay.save(tmp_path / "new")
    old_ins.replay.load(tmp_path / "new")
    new_ins.replay.load(tmp_path / "old")
    for ins, expected in zip((new_ins, old_ins), before):
        pd.testing.assert_frame_equal(ins.replay.to_dataframe(columns), expected, check_dtype=False)
    check(old, old_ins)
    assert old_ins.replay.add(new_ins.sample(10)).changed == 10
    old.train()
    new.train()


@each_setup
def test_random_edits_keep_the_rows_true_and_outlast_detach(filled, setup):
    algo, ins = filled(dqn(capacity=24, **setup), 3)
    replay, rng = ins.replay, random.Random(0)
    agents = "ab" if "script" in setup else (None,)

    def some():
        return replay.to_dataframe().sample(frac=0.2, random_state=rng.randrange(99))

    edits = [
        lambda: fill(algo, rng.randint(1, 3)),
        lambda: fill(algo, 1),
        lambda: replay.remove(some()),
        lambda: replay.update(some(), reward=rng.uniform(-5, 5), action=rng.randrange(3)),
        lambda: replay.update(some(), terminated=rng.random() < 0.7),
        lambda: replay.add(demonstration(rng.randrange(2, 10**6), rng.randint(1, 5), agents)),
        lambda: replay.resize(rng.randint(20, 40)),
        lambda: (replay.unpin("pinned"), replay.pin(some().query("phase == 'offline'")[:1])),
        lambda: replay.history and replay.undo(),
        lambda: replay.history and replay.undo(),
        lambda: (replay.clear(), fill(algo, rng.randrange(2)), replay.undo()),
    ]
    if replay.alpha:
        edits.append(lambda: replay.update(some(), priority=rng.choice([0, 3])))
        edits.append(lambda: replay.set_prioritization(rng.choice([0, 1])))
    for _ in range(80):
        rng.choice(edits)()
        steps = check(algo, ins)
    rows, buffer = stored(algo), algo.local_replay_buffer
    ins.detach()
    for part in (buffer, *buffer.replay_buffers.values()):
        assert not [name for name in vars(part) if hasattr(type(part), name)]
    pd.testing.assert_frame_equal(stored(algo), rows)
    again = rlinspect.attach(algo)
    rewards = np.sort(again.replay.to_dataframe()["reward"])
    np.testing.assert_allclose(rewards, np.sort(steps["reward"]), atol=1e-4)
    again.detach()
    newest = learned(algo, 5)["episode"].max()
    # RLlib's own eviction has gone once round the ring.
    assert len(buffer) == len(agents) * buffer.capacity
    assert stored(algo).merge(rows).empty
    assert stored(algo)["episode"].max() >= newest


@pytest.mark.parametrize("kind", [PRIORITIZED, UNIFORM])
def test_a_checkpoint_holds_the_edited_rows_and_nothing_of_ours(filled, build, kind, tmp_path):
    config = dqn(kind).training(store_buffer_in_checkpoints=True)
    algo, ins = filled(config)
    ins.replay.remove("t == 1")
    ins.replay.add(demonstration(7, 4), pin=True)
    ins.replay.resize(1000)
    ins.replay.set_prioritization(0)
    rows = stored(algo)
    assert b"rlinspect" not in pickle.dumps(algo.local_replay_buffer.get_state())
    algo.save(tmp_path)
    twin = build(config)
    twin.restore(str(tmp_path))
    pd.testing.assert_frame_equal(stored(twin), rows)
    twin.train()
    algo.train()
    algo.restore(str(tmp_path))
    pd.testing.assert_frame_equal(stored(algo), rows)
    assert (len(check(algo, ins)), ins.replay.capacity, not ins.replay.alpha) == (
        len(rows),
        1000,
        True,
    )


def test_sac_with_a_remote_worker_and_one_policy_for_all(build):
    config = configs.old_sac(Game, {"script": TURNS}, num_env_runners=1)
    algo = build(config.training(n_step=2, gamma=buffers.GAMMA, train_batch_size_per_learner=8))
    ins = rlinspect.attach(algo)
    algo.train()
    ins.replay.update("agent_id == 'b'", reward=-8)
    ins.replay.add(ins.episodes[0])
    steps = ins.replay.to_dataframe()
    assert set(zip(steps["agent_id"], steps["module_id"])) == {(a, "default_policy") for a in "ab"}
    rows = learned(algo)
    assert (rows["reward"] <= -8).any()
    steps = ins.replay.to_dataframe().drop(columns="agent_id").query("copy == 0")
    assert_rows_follow(rows[rows["episode"] > steps["obs[1]"].min()], steps, 2)


def test_a_restarted_worker_uses_its_ids_again_and_its_episodes_stay_apart(build):
    config = dqn(num_env_runners=1).environment(env_config={"uid": None})
    algo = build(config.fault_tolerance(delay_between_env_runner_restarts_s=0))
    ins = rlinspect.attach(algo)
    algo.train()
    ray.kill(algo.env_runner_group._worker_manager.actors()[1], no_restart=False)
    with pytest.warns(match="gap"):
        configs.train_until(algo, lambda: ins.replay.to_dataframe()["obs[0]"].nunique() > 1)
    steps = check(algo, ins)
    second = steps[steps["episode_id"].str.endswith("~2")]
    assert (second["obs[0]"].nunique(), steps["copy"].max()) == (1, 0)
    episode = ins.episodes[second["episode_id"].iloc[0]]
    assert ins.replay.remove(episode).changed == len(episode)


@pytest.mark.faulty
def test_a_fault_of_ours_leaves_training_and_the_listing_whole(filled, monkeypatch):
    algo, ins = filled(dqn(capacity=20))
    append = RowTrajectory.append
    ins.replay.remove("t == 1")
    monkeypatch.setattr(RowTrajectory, "append", None)
    with pytest.warns(match="rlinspect failed"):
        algo.train()
    monkeypatch.setattr(RowTrajectory, "append", append)
    algo.train()
    assert len(check(algo, ins)) == 20


@pytest.mark.faulty
@pytest.mark.parametrize("broken", ["count_draws", "follow_drawn", "note_priorities"])
def test_a_fault_in_following_draws_leaves_priorities_to_rllib(filled, monkeypatch, broken):
    algo, ins = filled(dqn())
    assert len(ins.replay)
    monkeypatch.setattr(Ring, broken, None)
    (buffer,) = algo.local_replay_buffer.replay_buffers.values()
    before = buffer._max_priority
    with pytest.warns(match="rlinspect failed"):
        algo.train()
    assert buffer._max_priority > before


def test_the_view_lists_and_edits(filled):
    algo, ins = filled(dqn(script=TURNS, capacity=9))
    ins.dashboard.show("replay")
    assert ins.dashboard.failure is None
    assert ins.dashboard.replay_table["total"] == 18
    ask(ins.dashboard, "replay", "filter", query="agent_id == 'a' and t == 1")
    ask(ins.dashboard, "replay", "select_all")
    ask(ins.dashboard, "replay", "remove")
    assert stored(algo).query("agent == 'a' and start == 2").empty
    assert len(check(algo, ins)) == 15


class OwnRing(ReplayBuffer):
    pass


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"type": UNIFORM, "replay_mode": "lockstep"}, "replay_mode='independent'"),
        ({"storage_unit": "fragments"}, "storage_unit='timesteps'"),
        ({"type": "ReplayBuffer"}, f"It edits {UNIFORM}"),
        ({"underlying_buffer_config": {"type": OwnRing}}, "Leave underlying_buffer_config out"),
    ],
)
def test_what_cannot_be_edited_says_why(build, options, cure):
    ins = rlinspect.attach(build(dqn().training(replay_buffer_config=options)))
    with pytest.raises(UnsupportedError, match=cure):
        _ = ins.replay


@pytest.mark.parametrize("name", ["_next_idx", "_sum_segment"])
def test_a_missing_private_attribute_turns_editing_off(build, name):
    algo = build(dqn(env=Ledger) if name == "_next_idx" else buffers.dqn())
    buffer = algo.local_replay_buffer
    delattr(buffer.replay_buffers["default_policy"] if name == "_next_idx" else buffer, name)
    with pytest.raises(UnsupportedError, match=f"lacks {name}"):
        _ = rlinspect.attach(algo).replay
