"""Steps that are held until a cut are stored just as rows would have stored them at once."""

import copy

import numpy as np
import pandas as pd
import pytest
import tree
from hypothesis import given, settings
from hypothesis import strategies as st

from rlinspect.capture.episode_rows import Decision, EpisodeRows
from rlinspect.model.copier import Copier
from rlinspect.model.packet import RESET_SEED, STATE, Packet
from rlinspect.rllib.remote.agent_chunks import Shown
from rlinspect.rllib.remote.agent_steps import AgentSteps
from tests.support.packets import inspector_of

MODULES = {"a": "one", "b": "one", "c": "other", "m": "masked"}
# Each changes one step. The first ones leave it fit for columns.
REGULAR = {
    "infos": lambda step: step["infos"].update(a={"cost": 0.5, "hit": True}, c={}),
    "seen as shown": id,
    "unpaid": lambda step: step["rewards"].pop("b"),
    "filtered": lambda step: step["seen"].update(a=-step["seen"]["a"]),
    "scaled": lambda step: step["outputs"]["actions"].update(b=np.int32(9)),
    "not finite": lambda step: step["shown"]["a"].fill(np.nan),
    "array in info": lambda step: step["infos"].update(b={"mask": np.ones(2), "cost": 1.5}),
    "nested info": lambda step: step["infos"].update(a={"at": (1, {"room": np.ones(2)}), "no": {}}),
    "text in info": lambda step: step["infos"].update(c={"said": "hello"}),
    "text under a known key": lambda step: step["infos"].update(a={"cost": "high", "hit": False}),
    "known key beside text": lambda step: step["infos"].update(b={"cost": 2.5, "said": "hi"}),
    "image in info": lambda step: step["infos"].update(b={"view": np.ones((16, 16, 3), np.uint8)}),
    "info that is no dict": lambda step: step["infos"].update(c=(1, 2.0)),
    "nested output": lambda step: step["outputs"]["logits"].update(a={"h": np.ones(2)}),
    "image seen": lambda step: step["seen"].update(c=np.ones((9, 9), np.uint8)),
    "mask changed": lambda step: step["seen"].update(m={**step["seen"]["m"], "mask": np.zeros(2)}),
    "mask dropped": lambda step: step["seen"].update(m={"at": step["seen"]["m"]["at"]}),
    "flattened": lambda step: step["seen"].update(m=np.ones(5, np.float32)),
}
IRREGULAR = {
    "unobserved": lambda step: step["shown"].pop("b"),
    "replaced": lambda step: step["shown"].update(d=step["shown"].pop("b")),
    "joins": lambda step: step["shown"].update(d=np.ones(2, np.float32)),
    "stranger paid": lambda step: step["rewards"].update(d=3.0),
    "leaves": lambda step: step["terminated"].update(a=True, b=False),
    "common": lambda step: step["infos"].update(__common__={"round": 1}),
    "output of one agent": lambda step: step["outputs"]["logits"].pop("b"),
    "all leave": lambda step: step["terminated"].update(dict.fromkeys(MODULES, True)),
}
CANNOT_BE_HELD = {
    "listed action": lambda step: step["actions"].update(a=[1, 2]),
    "object in info": lambda step: step["infos"].update(b={"seen": {1, 2}}),
    "objects in an array": lambda step: step["infos"].update(
        b={"lists": np.array([[1], None], "O")}
    ),
    "large array": lambda step: step["infos"].update(b={"map": np.ones(130_000)}),
    "state": lambda step: step["extras"].update({STATE: 7}),
}
# These cannot be held after a step without them.
OTHER_OUTPUTS = {
    "more": lambda step: step["outputs"].update(value=dict.fromkeys(MODULES, 1.0)),
    "for one agent": lambda step: step["outputs"].update(value={"a": 1.0}),
    "fewer": lambda step: step["outputs"].pop("logits"),
    "reordered": lambda step: step["outputs"].update(actions=step["outputs"].pop("actions")),
}
CHANGES = REGULAR | IRREGULAR | CANNOT_BE_HELD | OTHER_OUTPUTS


class Both:
    """Gives the same calls to both logs. What `AgentSteps` got is then overwritten."""

    def __init__(self):
        self.rows = EpisodeRows(Copier(pytest.fail), multi_agent=True)
        self.columns = AgentSteps(Copier(pytest.fail))
        self.random, self.packets = np.random.default_rng(0), ([], [])
        self.running, self.count = {}, 0

    def observe(self):
        pair = self.random.random((2, 2), np.float32)
        masked = {"mask": self.random.integers(2, size=2), "at": {"x": self.random.random(3)}}
        return {"a": pair[0], "b": pair[1], "c": int(self.random.integers(5)), "m": masked}

    def start(self, index, t=0):
        self.count += 1
        shown = Shown(self.observe(), {"b": {"cost": 2.0}}, {RESET_SEED: self.count}, t)
        agent_ts = dict.fromkeys(MODULES, t) if t else None
        self.rows.start(index, *copy.deepcopy(shown), agent_ts)
        self.columns.start(index, given := copy.deepcopy(shown), agent_ts)
        overwrite(given[:2])
        self.running[index] = f"episode{self.count}", shown.obs

    def step(self, index, change, end):
        episode_id, obs = self.running[index]
        actions = {"a": np.int32(1), "b": np.int32(2), "c": self.random.random(3)}
        actions["m"] = np.int32(0), {"force": self.random.random(2)}
        logits = {agent: self.random.random(2) for agent in MODULES}
        step = {
            "actions": actions,
            "seen": self.observe() | obs,
            "outputs": {"actions": copy.deepcopy(actions), "logits": logits},
            "shown": self.observe(),
            "rewards": {"a": np.float32(0.1), "b": self.random.random(), "c": 1},
            "terminated": {"__all__": end == "terminated"},
            "truncated": {"__all__": end == "truncated", "c": bool(end)},
            "infos": {},
            "extras": {},
        }
        CHANGES.get(change, id)(step)
        # As in RLlib, an agent acts only after it has been shown something.
        step["actions"] = {agent: own for agent, own in actions.items() if agent in obs}
        actions, seen, outputs, *answer, extras = copy.deepcopy(step).values()
        decisions = {}
        for agent, action in actions.items():
            own = {key: by_agent[agent] for key, by_agent in outputs.items() if agent in by_agent}
            own["weights_seq_no"] = self.count
            decisions[agent] = Decision(action, MODULES[agent], seen[agent], own)
        self.rows.decide(index, episode_id, decisions)
        self.rows.step(index, answer, extras)
        self.rows.end_if_all_are_done(index)

        actions, seen, outputs, *answer, extras = copy.deepcopy(step).values()
        seen = {agent: seen[agent] for agent in actions}
        view = {} if change == "seen as shown" and self.columns.holding else seen
        self.columns.decide(index, episode_id, (outputs, MODULES, self.count, actions, view))
        overwrite([actions, seen])
        self.columns.step(index, answer, extras)
        overwrite(answer)
        self.running[index] = episode_id, step["shown"]

    def leave(self, index):
        self.rows.leave(index)
        self.columns.leave(index)

    def cut(self, last=False):
        for log, packets in zip((self.rows, self.columns), self.packets):
            packets.append(Packet("runner", 0, "train", 1, *log.cut(last=last)))


def overwrite(values):
    for leaf in tree.flatten(values):
        if isinstance(leaf, np.ndarray):
            leaf.fill(99)
    for by_agent in values:
        for own in (*by_agent.values(), by_agent):
            if isinstance(own, dict):
                own.clear()


def assert_stored_alike(calls, first_t=0, last=False):
    both = Both()
    both.start(0), both.start(1, first_t)
    both.step(0, None, None)
    for index, change, end, cut in calls:
        if end != "left":
            both.step(index, change, end)
        if over := end or change == "all leave":
            both.leave(index)
        if cut:
            both.cut()
        if over:
            both.start(index)
    both.cut(last)
    by_rows, by_columns = (inspector_of(packets).episodes for packets in both.packets)
    for table in ("summary", "to_dataframe"):
        pd.testing.assert_frame_equal(
            getattr(by_columns, table)(),
            getattr(by_rows, table)(),
            check_exact=True,
            check_like=True,
        )
    for ours, theirs in zip(*both.packets):
        assert ours.running == theirs.running
        assert sum(block.resets is not None for block in ours.blocks) == sum(
            block.resets is not None for block in theirs.blocks
        )
    for ours, theirs in zip(by_columns, by_rows):
        for agent, own in ours.agents.items():
            np.testing.assert_equal(own.infos, theirs.agents[agent].infos)
    return both.columns


def calls_with(changes):
    ends = st.sampled_from([None, None, None, "terminated", "truncated", "left"])
    call = st.tuples(st.integers(0, 1), st.sampled_from([None, *changes]), ends, st.booleans())
    return st.lists(call, max_size=12)


@settings(max_examples=60)
@given(calls_with(REGULAR), st.integers(0, 3), st.booleans())
def test_regular_steps_need_no_rows(calls, first_t, last):
    log = assert_stored_alike(calls, first_t, last)
    assert log.holding
    assert log.simultaneous


@pytest.mark.parametrize("change", IRREGULAR)
@settings(max_examples=8)
@given(calls_with(REGULAR), st.booleans(), calls_with(REGULAR | IRREGULAR), st.booleans())
def test_irregular_steps_are_still_held_between_cuts(change, before, cut, after, last):
    irregular = [(1, change, None, False), (0, None, "left", cut)]
    log = assert_stored_alike([*before, *irregular, *after], 2, last)
    assert log.holding
    assert not log.simultaneous


@pytest.mark.parametrize("change", CANNOT_BE_HELD)
@settings(max_examples=8)
@given(calls_with(REGULAR | IRREGULAR), st.booleans(), calls_with(REGULAR))
def test_a_value_that_cannot_be_held_hands_all_over_to_rows(change, before, cut, after):
    irregular = [(1, change, None, False), (0, None, "left", cut)]
    assert not assert_stored_alike([*before, *irregular, *after], 2).holding


@pytest.mark.parametrize("change", OTHER_OUTPUTS)
@pytest.mark.parametrize("cut", [False, True])
def test_the_outputs_may_change_at_a_cut(change, cut):
    calls = [(0, None, None, cut), (0, change, None, False), (0, change, None, False)]
    assert assert_stored_alike(calls).holding == cut
