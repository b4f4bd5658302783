"""Agents that join, or that are answered, in a later chunk than the episode's first."""

import itertools

import pytest

import rlinspect
from rlinspect.errors import RLInspectWarning
from rlinspect.rllib.new_stack.buffer.contents import EpisodeContents
from tests.replay import buffers
from tests.replay.buffers import dqn, draw, drawable, fill
from tests.support.configs import OLD_RAY, per_agent
from tests.support.envs import COME_AND_GO

MULTI = [buffers.MULTI_UNIFORM, buffers.MULTI_PRIORITIZED]
ALONE, BOTH = {"shown": ["a"], "paid": {"a": 1}}, {"shown": ["a", "b"], "paid": {"a": 2, "b": 3}}
# b first observes at env step 4.
JOINS = [{"shown": ["a"]}, *[ALONE] * 3, {"shown": ["a", "b"]}, *[BOTH] * 5]
# And here b is also done six env steps before a.
VISITS = [*JOINS[:7], {**BOTH, "done": ["b"]}, *[ALONE] * 6]
# b waits several env steps for each answer.
WAITS = [{"shown": ["a", "b"]}, *[ALONE] * 3, BOTH, ALONE, ALONE, BOTH, ALONE, BOTH]


@pytest.mark.skipif(OLD_RAY, reason="This Ray's own buffers cannot sample such an agent.")
@pytest.mark.parametrize("kind", MULTI)
@pytest.mark.parametrize("attached_first", [True, False])
def test_a_late_agents_steps_are_listed_and_edited(build, kind, attached_first):
    algo = build(dqn(kind, script=JOINS))
    if attached_first:
        rlinspect.attach(algo)
    for _ in range(6):
        fill(algo, 3)
    ins = rlinspect.attach(algo)
    late = ins.replay.to_dataframe().query("agent_id == 'b'")
    assert late["obs[2]"].tolist() == [4, 5, 6, 7, 8] * 2
    assert set(late["module_id"]) == {"module_b"}
    ins.replay.update(late, reward=7)
    assert {each.reward for each in draw(algo) if each.agent == "b"} == {7}


@pytest.mark.parametrize("kind", MULTI)
def test_evicting_a_late_agent_does_not_ask_for_its_module_again(attached, kind):
    turns = itertools.cycle(["module_b", "module_a"])
    config = dqn(kind, script=JOINS).multi_agent(
        policy_mapping_fn=lambda agent, *_, **__: "module_a" if agent == "a" else next(turns)
    )
    algo, ins = attached(config, steps=0)
    ins.replay.resize(12)
    for _ in range(9):
        fill(algo, 3)
        # This compares each module's count with the steps that it holds.
        drawable(algo.local_replay_buffer)
    assert algo.local_replay_buffer.get_num_episodes_evicted() == 2


@pytest.mark.parametrize("script", [JOINS, WAITS, COME_AND_GO], ids=["joins", "waits", "leaves"])
def test_added_chunks_have_their_env_steps(build, script):
    agents = sorted({agent for step in script for agent in step["shown"]})
    algo = build(per_agent(dqn(buffers.MULTI_UNIFORM, script=script), agents))
    chunks = [
        chunk
        for steps in [2] * 9 + [3] * 6 + [5] * 4
        for chunk in algo.env_runner.sample(num_timesteps=steps)
        if chunk.agent_steps()
    ]
    ins = rlinspect.attach(algo)
    ins.replay.add(chunks)
    table = ins.replay.to_dataframe(["obs"])
    assert set(table["agent_id"]) == set(agents)
    assert table["env_t"].tolist() == table["obs[2]"].tolist()


@pytest.mark.skipif(OLD_RAY, reason="This Ray's own buffers cannot sample such an agent.")
def test_an_episode_that_a_buffer_joined_has_its_env_steps(build):
    algo = build(dqn(buffers.MULTI_UNIFORM, script=VISITS))
    for _ in range(5):
        fill(algo, 3)
    ins = rlinspect.attach(algo)
    ins.replay.add(algo.local_replay_buffer.episodes[0])
    added = ins.replay.to_dataframe(["obs"]).dropna(subset="env_t")
    assert added.query("agent_id == 'b'")["env_t"].tolist() == [4, 5, 6]
    assert added["env_t"].tolist() == added["obs[2]"].tolist()


@pytest.mark.faulty
def test_a_fault_in_following_the_buffer_leaves_out_no_module(attached, monkeypatch):
    algo, _ = attached(dqn(buffers.MULTI_UNIFORM, script=JOINS), steps=3)
    monkeypatch.setattr(EpisodeContents, "take_in", lambda *_: 1 / 0)
    with pytest.warns(RLInspectWarning):  # noqa: PT031 - counting the samples fails too
        fill(algo, 3)
        assert {each.agent for each in draw(algo)} == {"a", "b"}
