"""An edit that fails changes nothing, and Ctrl-C leaves all of a change or none of it."""

import inspect
import itertools
import random
import sys
from contextlib import contextmanager

import pytest
from ray.rllib.execution.segment_tree import SegmentTree

import rlinspect
from tests.replay import buffers, rings
from tests.replay.buffers import demonstration, draw, drawable
from tests.support.envs import TURNS
from tests.support.interrupts import interrupt_at

CONFIGS = {
    **{
        kind: lambda kind=kind: buffers.dqn(kind, capacity=40, n_step=2, steps=10)
        for kind in (buffers.UNIFORM, buffers.PRIORITIZED, buffers.MULTI_PRIORITIZED)
    },
    "old": lambda: rings.dqn(capacity=40),
    "old turns": lambda: rings.dqn(rings.UNIFORM, capacity=20, script=TURNS),
}
WRITERS = tuple(f"rlinspect/replay/{name}.py" for name in ("edits", "swaps", "adding", "history"))
# How often each edit is interrupted, and how far one failure may lie beyond the one before.
SEED, TRIES, GROWTH = 0, 3, 3.0


@pytest.fixture(params=CONFIGS)
def edited(request, build):
    algo = build(CONFIGS[request.param]())
    ins = rlinspect.attach(algo)
    for _ in range(3):
        algo.train()
    ins.replay.remove("t == 1")
    return algo, ins


def edits(algo, ins, path):
    replay, multi = ins.replay, algo.config.is_multi_agent
    shown = demonstration(7, 15, "ab" if multi else (None,))
    replay.save(path)
    yield lambda: replay.remove("t == 2")
    yield lambda: replay.update("t < 4", reward=-3.5, action=2, terminated=True)
    yield lambda: replay.pin(replay.to_dataframe([])[:1])
    yield lambda: replay.add(shown)
    yield lambda: replay.resize(25)
    yield replay.clear
    yield lambda: replay.resize(300)
    yield lambda: replay.load(path)
    if replay.alpha:
        yield lambda: replay.update("t > 2", priority=7)
        yield lambda: replay.set_prioritization(0)


def view(ins):
    """What the user sees, but for the order and the copies' numbers, which an undo may change."""
    replay = ins.replay
    table = replay.to_dataframe(["obs", "action", "reward", "terminated", "priority", "pinned"])
    rows = table.drop(columns="copy").round(9).to_csv(index=False).splitlines()
    return sorted(rows), replay.capacity, replay.alpha


def inside(algo):
    """What RLlib's own buffer holds, past the wrappers."""
    buffer = algo.local_replay_buffer
    if hasattr(buffer, "replay_buffers"):
        return rings.stored(algo).to_csv(), [
            (ring.capacity, [id(row) for row in ring._storage], _trees(ring))
            for ring in buffer.replay_buffers.values()
        ]
    steps = [
        (id(part), offset, part.get_rewards(offset), part.get_actions(offset), part.is_terminated)
        for part, offset in drawable(buffer)
    ]
    return steps, buffer.capacity, [episode.id_ for episode in buffer.episodes], _trees(buffer)


def _trees(buffer):
    parts = [*vars(buffer).values(), *getattr(buffer, "_module_to_sum_segment", {}).values()]
    return [list(part.value) for part in parts if isinstance(part, SegmentTree)]


@contextmanager
def failure_at(point):
    """Run out of memory at the `point`th call that an edit makes once it has begun to write."""
    # For each frame, whether it writes. The hooks report a fault and go on, as in training.
    writing, calls = [False], itertools.count()

    def profile(frame, event, _):
        if event == "call":
            name = frame.f_code.co_filename
            writing.append(
                not name.endswith("hooks.py") and (writing[-1] or name.endswith(WRITERS))
            )
            begins = not frame.f_code.co_flags & inspect.CO_GENERATOR
            if writing[-1] and begins and "pandas" not in name and next(calls) == point:
                raise MemoryError
        elif event == "return" and len(writing) > 1:
            writing.pop()

    sys.setprofile(profile)
    try:
        yield calls
    finally:
        sys.setprofile(None)


def fail_until_done(algo, ins, edit, rng):
    """Fail ever later in the edit, until it comes to its end first."""
    before, point = (view(ins), ins.replay.history, inside(algo)), rng.randrange(8)
    while True:
        try:
            with failure_at(point):
                edit()
        except rlinspect.RLInspectError as error:
            message = str(error)
        else:
            return point
        assert "not enough memory" in message
        assert (view(ins), ins.replay.history, inside(algo)) == before, point
        point += 1 + int(rng.uniform(0, GROWTH) * (8 + point))


def test_an_edit_or_an_undo_that_fails_changes_nothing(edited, tmp_path):
    (algo, ins), rng, reached = edited, random.Random(SEED), []
    for edit in edits(algo, ins, tmp_path / "saved"):
        before = view(ins)
        reached.append(fail_until_done(algo, ins, edit, rng))
        after = view(ins)
        assert after != before
        fail_until_done(algo, ins, ins.replay.undo, rng)
        assert view(ins) == before
        edit()
        assert view(ins) == after
    assert max(reached) > 200

    chunks, before = ins.sample(), len(ins.replay)
    fail_until_done(algo, ins, lambda: ins.replay.add(chunks, pin=True), rng)
    assert len(ins.replay) - before == ins.replay.history[-1].changed > 0
    algo.train()
    inside(algo)


def test_an_interrupted_edit_or_undo_is_whole_or_absent(edited, tmp_path):
    (algo, ins), rng = edited, random.Random(SEED)

    def interrupt(action, points, outcomes):
        history = ins.replay.history
        with interrupt_at(rng.randrange(points)) as seen:
            action()
        done = ins.replay.history != history
        assert view(ins) == outcomes[done], seen.where
        assert not ins.replay._buffer.contents().lock._is_owned(), seen.where
        inside(algo)
        if not done:
            action()

    for edit in edits(algo, ins, tmp_path / "saved"):
        before = view(ins)
        with interrupt_at() as editing:
            edit()
        after = view(ins)
        with interrupt_at() as undoing:
            ins.replay.undo()
        for _ in range(TRIES):
            interrupt(edit, editing.points, (before, after))
            interrupt(ins.replay.undo, undoing.points, (after, before))
        edit()
    algo.train()


def test_an_interrupt_in_the_hooks_leaves_the_edits_in_force(edited):
    (algo, ins), rng = edited, random.Random(0)
    buffer, old = algo.local_replay_buffer, not algo.config.enable_env_runner_and_connector_v2
    ins.replay.add(demonstration(7, 4, "ab" if algo.config.is_multi_agent else (None,)), pin=True)
    ins.replay.remove("obs[0] == 7 and t == 1")
    options = {} if old else {"n_step": 2, "sample_episodes": True}
    points = None
    for _ in range(15):
        sampled = algo.env_runner.sample() if old else algo.env_runner.sample(num_timesteps=5)
        with interrupt_at(points and rng.randrange(points)) as seen:
            buffer.add(sampled)
            buffer.sample(4, **options)
        points = points or seen.points
        steps = ins.replay.to_dataframe()
        assert set(steps[steps["pinned"]]["t"]) == {0, 2, 3}, seen.where
        if old:
            rings.assert_rows_follow(rows := rings.stored(algo), steps, algo.config.n_step)
            assert len(rows) == len(steps)
        else:
            assert drawable(buffer)
            assert (7, 1) not in {(each.uid, each.start) for each in draw(algo, 20)}
    algo.train()


@pytest.mark.filterwarnings("ignore:Your code has overwritten")
def test_training_goes_on_after_an_interrupt_between_a_draw_and_its_td_errors(
    attached, monkeypatch
):
    algo, ins = attached(buffers.dqn(buffers.MULTI_PRIORITIZED, steps=10))

    def interrupt(**_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(algo.learner_group, "update", interrupt)
        with pytest.raises(KeyboardInterrupt):
            algo.train()
    algo.train()
    assert ins.replay.to_dataframe()["priority"].nunique() > 1
