"""Random adds, edits, undos, evictions and samples on each real buffer, beside a plain model."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import rlinspect
from rlinspect.errors import ArgumentError
from tests.replay import buffers
from tests.replay.buffers import GAMMA, demonstration, draw, drawable, parts
from tests.support.configs import OLD_RAY
from tests.support.envs import TOGETHER, TURNS

pytestmark = pytest.mark.filterwarnings("ignore:The replay buffer had nothing")
SEEDS = st.integers(0, 1000)


@dataclasses.dataclass
class Step:
    stop: int
    action: int
    reward: float
    terminated: bool
    priority: float
    removed: bool = False
    pinned: bool = False
    sampled: int = 0


def key_of(part, offset):
    """(uid, episode, agent, env step), read from the observation."""
    uid, episode, clock = map(int, part.get_observations(offset))
    return uid, episode, part.agent_id, clock


def keys_of(table):
    agents = table["agent_id"] if "agent_id" in table else itertools.repeat(None)
    uid, episode, clock = (table[f"obs[{i}]"].astype(int) for i in range(3))
    return list(zip(uid, episode, agents, clock))


class Machine(RuleBasedStateMachine):
    """The model is a dict of steps. It takes from the buffer only which steps were evicted."""

    algo = folder = ins = None

    @initialize(capacity=st.sampled_from([20, 45]), steps=st.integers(5, 18))
    def start(self, capacity, steps):
        algo = self.algo
        self.buffer = algo.local_replay_buffer = type(algo.local_replay_buffer)(capacity, alpha=0.6)
        self.buffer.rng = np.random.default_rng(0)
        algo.env_runner._needs_initial_reset = True
        self.ins = rlinspect.attach(algo)
        self.ins.foreach_env(lambda env: setattr(env, "episode", -1))
        self.replay, self.multi = self.ins.replay, algo.config.is_multi_agent
        self.prioritized = self.replay.alpha is not None
        self.steps, self.undos, self.uids, self.seen = {}, [], itertools.count(1), None
        self.run(steps, through_replay=False)

    def teardown(self):
        if self.ins is None:
            return
        listed = {key for key, step in self.steps.items() if not step.removed}
        self.ins.detach()
        # With no wrapper left, the buffer holds the listed steps, and samples only them.
        assert set(itertools.chain(*self.stored())) == listed
        if (
            any(offset + 1 <= len(part) for part, offset in drawable(self.buffer))
            and not self.multi
        ):
            self.check(draw(self.algo, 30, 1), 1)
        buffers.fill(self.algo, 3)
        drawable(self.buffer)

    def stored(self):
        return [
            [key_of(part, i) for part in parts(episode).values() for i in range(len(part))]
            for episode in self.buffer.episodes
        ]

    def evict(self, wanted):
        """Drop what the buffer dropped, which it may do only if `wanted` steps would not fit."""
        held = set(itertools.chain(*self.stored()))
        gone = {key: self.steps.pop(key) for key in set(self.steps) - held}
        assert not any(step.pinned for step in gone.values())
        assert not gone or wanted > self.buffer.capacity
        return gone

    def highest(self, agent):
        if not self.prioritized:
            return 1.0
        by_module = getattr(self.buffer, "_module_to_max_priority", None)
        return self.buffer._max_priority if by_module is None else by_module[f"module_{agent}"]

    def some(self, seed, table=None):
        table = self.replay.to_dataframe(["obs"]) if table is None else table
        return table.sample(min(len(table), 1 + seed % 4), random_state=seed)

    def listed(self):
        return self.ins is not None and any(not step.removed for step in self.steps.values())

    def assign(self, keys, **values):
        steps = [self.steps[key] for key in keys]
        before = [{name: getattr(step, name) for name in values} for step in steps]
        for step in steps:
            vars(step).update(values)
        self.undos.append(lambda: [vars(step).update(old) for step, old in zip(steps, before)])

    def swapped(self, out, came=()):
        size, came = self.buffer._num_timesteps, list(came)

        def undo():
            for key in came:
                self.steps.pop(key, None)
            self.steps.update(out)
            self.evict(self.before_undo + size + len(out))

        self.undos.append(undo)

    @rule(steps=st.integers(1, 12), through_replay=st.booleans())
    def run(self, steps, through_replay):
        chunks = self.algo.env_runner.sample(num_timesteps=steps)
        for chunk in chunks:
            chunk.custom_data["rlinspect_sampled"] = True
            for agent, part in parts(chunk).items():
                for i in range(len(part)):
                    self.steps[key_of(part, i)] = Step(
                        key_of(part, i + 1)[-1],
                        int(part.get_actions(i)),
                        float(part.get_rewards(i)),
                        bool(part.is_terminated) and i == len(part) - 1,
                        self.highest(agent),
                    )
        wanted = self.buffer._num_timesteps + sum(map(len, chunks))
        (self.replay if through_replay else self.buffer).add(chunks)
        self.evict(wanted)
        pinned = sum(step.pinned for step in self.steps.values())
        assert self.buffer._num_timesteps <= max(self.buffer.capacity, pinned + steps + 1)

    @rule(length=st.integers(1, 9), pin=st.booleans(), priority=st.sampled_from([None, 3.0]))
    def demonstrate(self, length, pin, priority):
        table = demonstration(next(self.uids), length, "ab" if self.multi else (None,))
        priority, wanted = (
            priority if self.prioritized else None,
            self.buffer._num_timesteps + length,
        )
        try:
            edit = self.replay.add(table, priority=priority, pin=pin)
        except ArgumentError:
            assert sum(s.pinned for s in self.steps.values()) + length > self.buffer.capacity
            return
        assert edit.changed == len(table)
        for key, row in zip(keys_of(table), table.itertuples()):
            own = priority or self.highest(key[2])
            self.steps[key] = Step(
                key[3] + 1, row.action, row.reward, row.terminated, own, pinned=pin
            )
        self.swapped(self.evict(wanted), keys_of(table))

    @precondition(listed)
    @rule(seed=SEEDS)
    def remove(self, seed):
        rows = self.some(seed)
        assert self.replay.remove(rows).changed == len(rows)
        self.assign(keys_of(rows), removed=True)

    @precondition(listed)
    @rule(seed=SEEDS, name=st.sampled_from(["reward", "action", "terminated", "priority"]))
    def update(self, seed, name):
        name = "reward" if name == "priority" and not self.prioritized else name
        values = {"reward": seed / 8, "action": seed % 3, "terminated": seed % 3 > 0}
        value, rows = {name: values.get(name, float(seed % 5))}, self.some(seed)
        assert self.replay.update(rows, **value).changed == len(rows)
        self.assign(keys_of(rows), **value)

    @precondition(listed)
    @rule()
    def look(self):
        self.seen = self.replay.to_dataframe(["obs"])

    @precondition(lambda self: self.ins is not None and self.seen is not None)
    @rule(seed=SEEDS)
    def edit_what_was_seen_earlier(self, seed):
        rows = self.some(seed, self.seen)
        alive = [k for k in keys_of(rows) if k in self.steps and not self.steps[k].removed]
        edit = self.replay.update(rows, reward=-1.0)
        assert (edit.changed, edit.stale) == (len(alive), len(rows) - len(alive))
        self.assign(alive, reward=-1.0)

    @precondition(lambda self: self.ins is not None and self.prioritized)
    @rule(alpha=st.sampled_from([0, 0.6, 1]))
    def prioritize(self, alpha):
        self.replay.set_prioritization(alpha)
        self.undos.append(lambda: None)

    @rule(capacity=st.sampled_from([0, 14, 30, 70]))
    def resize_or_clear(self, capacity):
        if not capacity:
            self.replay.clear()
            out, self.steps = self.steps, {}
            self.swapped(out)
        elif sum(step.pinned for step in self.steps.values()) <= capacity:
            wanted = self.buffer._num_timesteps
            self.replay.resize(capacity)
            assert self.buffer._num_timesteps <= capacity == self.buffer.capacity
            self.swapped(self.evict(wanted))

    @rule()
    def save_and_load(self):
        self.replay.save(self.folder / "buffer.zip")
        self.replay.load(self.folder / "buffer.zip")
        out, self.steps = self.steps, {k: dataclasses.replace(s) for k, s in self.steps.items()}
        self.swapped(out, self.steps)

    @precondition(lambda self: self.ins is not None and self.replay.history)
    @rule()
    def undo(self):
        self.before_undo = self.buffer._num_timesteps
        self.replay.undo()
        self.undos.pop()()

    @rule(n_step=st.sampled_from([1, 2, 3, 5, (1, 4)]), seed=SEEDS)
    def sample(self, n_step, seed):
        draws = draw(self.algo, 25, n_step, keep=True)
        self.check(draws, n_step)
        starts = {key_of(part, offset) for part, offset in drawable(self.buffer)}
        longest = n_step if isinstance(n_step, int) else n_step[1] - 1
        for key, step in self.steps.items():
            ahead = self.window(key, longest)
            clean = not any(s.removed for s in ahead) and not any(s.terminated for s in ahead[:-1])
            assert key in starts or not clean or not step.priority
        for each in draws:
            self.steps[each[:4]].sampled += 1
        for agent in {each.agent for each in draws} if self.prioritized else ():
            own = [each for each in draws if each.agent == agent]
            errors = np.random.default_rng(seed).uniform(0.5, 4, len(own))
            self.buffer.update_priorities(errors, agent and f"module_{agent}")
            for each, error in zip(own, errors):
                self.steps[each[:4]].priority = error

    def window(self, key, length):
        steps = []
        while key in self.steps and len(steps) < length:
            steps.append(self.steps[key])
            key = (*key[:3], steps[-1].stop)
        return steps

    def check(self, draws, n_step):
        for each in draws:
            steps = [s for s in self.window(each[:4], 9) if s.stop <= each.stop]
            assert steps[-1].stop == each.stop
            assert not any(step.removed for step in steps)
            assert not any(step.terminated for step in steps[:-1])
            assert each.action == steps[0].action
            assert each.reward == pytest.approx(
                sum(s.reward * GAMMA**i for i, s in enumerate(steps))
            )
            assert 0 < each.weight <= 1.001
            # RLlib's uniform buffer loses the flag of a window that an episode's end cut short.
            if self.multi or self.prioritized or len(steps) == n_step or each.terminated:
                assert each.terminated == steps[-1].terminated

    @invariant()
    def agrees(self):
        if self.ins is None:
            return
        assert not any(self.steps[key_of(*start)].removed for start in drawable(self.buffer))
        assert sorted(itertools.chain(*self.stored()), key=str) == sorted(self.steps, key=str)
        columns = ["action", "reward", "terminated", "priority", "pinned", "times_sampled"]
        table = self.replay.to_dataframe(["obs", *columns])
        listed = {key: step for key, step in self.steps.items() if not step.removed}
        assert len(self.replay) == len(table) == len(listed)
        if listed:
            steps = [listed[key] for key in keys_of(table)]
            expected = [
                [s.action, s.reward, s.terminated, s.priority, s.pinned, s.sampled] for s in steps
            ]
            np.testing.assert_allclose(table[columns].to_numpy(float), expected, rtol=1e-9)


@pytest.mark.parametrize("kind", buffers.ALL)
def test_a_buffer_agrees_with_the_model(build, tmp_path, kind):
    # Ray 2.50's own buffer cannot sample a turn-based episode that came in several chunks.
    script = TURNS if kind == buffers.MULTI_UNIFORM and not OLD_RAY else TOGETHER
    # Unedited, RLlib's uniform buffer raises when its oldest episode is also its latest chunk's.
    envs = 1 if kind == buffers.UNIFORM else 2
    algo = build(buffers.dqn(kind, script=script, num_envs_per_env_runner=envs))
    machine = type("OnThisBuffer", (Machine,), {"algo": algo, "folder": tmp_path})
    run_state_machine_as_test(
        machine,
        settings=settings(max_examples=12, stateful_step_count=40),
    )
