"""RLlib's own state of an edited buffer, and copies of it, with no wrapper around them."""

import copy
import io
import pickle
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import rlinspect
from tests.replay import buffers, rings
from tests.replay.buffers import demonstration, draw, drawable, fill
from tests.support.configs import OLD_RAY
from tests.support.envs import TURNS


class WithoutRLInspect(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("rlinspect")
        return super().find_class(module, name)


def loaded(thing):
    return WithoutRLInspect(io.BytesIO(cloudpickle.dumps(thing))).load()


COPIERS = (copy.copy, copy.deepcopy, loaded)


def holder(algo, buffer):
    return SimpleNamespace(config=algo.config, local_replay_buffer=buffer)


def steps_in(buffer):
    """(uid, episode, agent, env step) of each step that can be drawn, with its values."""
    steps = {}
    for part, offset in drawable(buffer):
        key = (*part.get_observations(offset).astype(int).tolist(), part.agent_id)
        ends = bool(part.is_terminated) and offset == len(part) - 1
        steps[key] = float(part.get_rewards(offset)), ends
    return steps


def steps_listed(ins):
    table = ins.replay.to_dataframe()
    agents = table.get("agent_id", [None] * len(table))
    keys = zip(*(table[f"obs[{i}]"].astype(int) for i in range(3)), agents)
    return dict(zip(keys, zip(table["reward"], table["terminated"])))


def edit(algo, ins):
    ins.replay.add(demonstration(7, 4, "ab" if algo.config.is_multi_agent else (None,)), pin=True)
    ins.replay.remove("t == 1")
    ins.replay.update("t == 2", terminated=True, reward=-2)
    if ins.replay.alpha:
        ins.replay.update("t == 0", priority=9)
        ins.replay.set_prioritization(1)
    ins.replay.resize(300)


@pytest.mark.parametrize("kind", buffers.ALL)
def test_states_and_copies_of_an_episode_buffer_hold_the_edits(attached, kind):
    algo, ins = attached(buffers.dqn(kind, capacity=60, steps=10), steps=26)
    # RLlib cannot sample from the state of a multi-agent buffer that it never sampled from.
    draw(algo, 4)
    buffer, untouched = algo.local_replay_buffer, ins.replay.to_dataframe()
    finished = copy.deepcopy(buffer.episodes[0])
    for copier in COPIERS:
        assert steps_in(copier(buffer)) == steps_listed(ins)
    edit(algo, ins)
    table, listed = ins.replay.to_dataframe(), steps_listed(ins)

    state, fresh = loaded(buffer.get_state()), type(buffer)(60, alpha=0.6)
    fresh.set_state(loaded(state))
    # RLlib gave the others lambdas.
    if kind != buffers.MULTI_PRIORITIZED and not OLD_RAY:
        assert steps_in(pickle.loads(pickle.dumps(buffer))) == listed
    copies = [copier(buffer) for copier in COPIERS]
    for other in (fresh, *copies):
        assert not [name for name in vars(other) if hasattr(type(other), name)]
        assert steps_in(other) == listed
        assert not [d for d in draw(holder(algo, other), 60, 2) if d.start <= 1 < d.stop]
    assert {other.capacity for other in copies} == {300}
    if kind == buffers.PRIORITIZED:
        for other, weight in ((fresh, 9**0.6), (copies[0], 9)):
            leaves = [other._sum_segment[entry[-1]] for entry in other._indices]
            np.testing.assert_allclose(leaves, np.where(table["t"] == 0, weight, 1))

    # RLlib's own eviction works through them, but for an index that one kind's states all lack.
    for other in [copies[1]] if kind == buffers.MULTI_PRIORITIZED else [copies[1], fresh]:
        other.capacity = 60
        for number in range(70 // len(finished)):
            finished.id_ = f"new{number}"
            other.add([copy.deepcopy(finished)])
        assert all(episode.id_.startswith("new") for episode in other.episodes)
        assert draw(holder(algo, other), 10)

    pd.testing.assert_frame_equal(ins.replay.to_dataframe(), table)
    while ins.replay.history:
        ins.replay.undo()
    pd.testing.assert_frame_equal(ins.replay.to_dataframe(), untouched)

    ins.replay.resize(200)
    algo.train()
    buffer.set_state(loaded(state))
    assert (steps_listed(ins), ins.replay.history, ins.replay.capacity) == (listed, (), 200)
    names = ["episode_id", "t"]
    assert sorted(ins.replay.to_dataframe()[names].to_numpy().tolist()) == sorted(
        table[names].to_numpy().tolist()
    )
    for _ in range(2):
        algo.train()
    assert steps_in(buffer) == steps_listed(ins)


def test_a_state_that_does_not_fit_changes_nothing_and_one_of_ours_always_fits(attached):
    algo, ins = attached(buffers.dqn(capacity=16), steps=10)
    buffer = algo.local_replay_buffer
    ins.replay.resize(100)
    fill(algo, 50)
    ins.replay.remove("t == 1")
    listed = steps_listed(ins)
    with pytest.raises(AssertionError):
        buffer.set_state(type(buffer)(1000).get_state())
    assert (steps_listed(ins), steps_in(buffer), len(ins.replay.history)) == (listed, listed, 2)
    fresh = type(buffer)(16)
    fresh.set_state(buffer.get_state())
    held = list(steps_in(fresh))
    assert len(held) >= 16
    assert held == list(listed)[-len(held) :]


@pytest.mark.parametrize("setup", [{}, {"kind": rings.UNIFORM, "script": TURNS}])
def test_states_and_copies_of_an_old_stack_buffer_hold_the_edits(build, setup):
    algo = build(rings.dqn(capacity=30, **setup))
    ins, buffer = rlinspect.attach(algo), algo.local_replay_buffer
    rings.fill(algo, 8)
    edit(algo, ins)
    ins.replay.resize(30)
    rows, table = rings.stored(algo), ins.replay.to_dataframe()
    for copier in COPIERS:
        pd.testing.assert_frame_equal(rings.stored(holder(algo, copier(buffer))), rows)
    # RLlib's own eviction goes round the copy's ring, and leaves none of these rows.
    other = holder(algo, loaded(buffer))
    for _ in range(15):
        other.local_replay_buffer.add(algo.env_runner.sample())
    assert rings.stored(other).merge(rows).empty
    assert len(rings.stored(other)) == 30 * len(buffer.replay_buffers)
    pd.testing.assert_frame_equal(ins.replay.to_dataframe(), table)

    state = loaded(buffer.get_state())
    ins.replay.clear()
    with pytest.raises(KeyError):
        buffer.set_state({})
    ins.replay.undo()
    pd.testing.assert_frame_equal(ins.replay.to_dataframe(), table)
    ins.replay.remove("t != 2")
    buffer.set_state(state)
    pd.testing.assert_frame_equal(rings.stored(algo), rows)
    assert (len(ins.replay), ins.replay.history) == (len(rows), ())

    ins.replay.clear()
    empty = buffer.get_state()
    algo.train()
    buffer.set_state(empty)
    assert (len(ins.replay), len(rings.stored(algo))) == (0, 0)
    algo.train()
    assert len(ins.replay) == len(rings.stored(algo)) > 0
