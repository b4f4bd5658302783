"""The user replaces a method that rlinspect has hooked, as people do in a notebook."""

from functools import partial

import pytest

import rlinspect
from tests.support.configs import dqn, old_dqn
from tests.support.envs import Ledger, assert_matches_log, env_log

pytestmark = pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")

BOTH_STACKS = ["algo.step", "algo.training_step", "buffer.add", "buffer.sample"]


def find(algo, label):
    """The object and the name of a method such as "buffer.add"."""
    owner, name = label.split(".")
    if owner in ("learner", "metrics"):
        learner = algo.learner_group._learner
        return learner if owner == "learner" else learner.metrics, name
    if owner == "policy":
        return algo.get_policy(), name
    owners = {"algo": algo, "buffer": algo.local_replay_buffer, "runner": algo.env_runner}
    owners["learner_group"] = algo.learner_group
    return owners[owner], name


def noting(method, calls, label):
    def noted(*args, **kwargs):
        calls.add(label)
        return method(*args, **kwargs)

    return noted


@pytest.mark.parametrize(
    ("make", "labels"),
    [
        (dqn, [*BOTH_STACKS, "learner._update", "runner._sample"]),
        (old_dqn, [*BOTH_STACKS, "runner.sample"]),
    ],
)
def test_methods_replaced_on_their_classes_run_and_are_recorded(build, monkeypatch, make, labels):
    ins = rlinspect.attach(algo := build(make(Ledger)))
    algo.train()
    calls = set()
    for label in labels:
        target, name = find(algo, label)
        monkeypatch.setattr(type(target), name, noting(getattr(type(target), name), calls, label))
    algo.train()
    assert calls == set(labels)
    monkeypatch.undo()
    calls.clear()
    algo.train()
    assert not calls

    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, env_log(ins))
    assert set(steps["iteration"]) == {batch.iteration for batch in ins.batches} == {1, 2, 3}
    assert len(ins.replay) == 120
    assert (ins.status.notices, ins.status.errors) == ([], [])


@pytest.mark.parametrize(
    ("make", "labels"),
    [
        (dqn, ["algo.step", "algo.evaluate", "metrics.log_value", "buffer.get_state"]),
        (dqn, ["buffer.add", "buffer.sample", "learner._update"]),
        (dqn, ["algo.log_result", "learner_group.update"]),
        (old_dqn, [*BOTH_STACKS, "algo.log_result", "runner.sample", "policy.learn_on_batch"]),
    ],
)
def test_methods_overwritten_on_their_objects_are_told_of_until_a_new_attach(build, make, labels):
    ins = rlinspect.attach(algo := build(make(Ledger)))
    for label in labels:
        target, name = find(algo, label)
        setattr(target, name, partial(getattr(type(target), name), target))
    algo.train(), algo.train()
    ins.detach()
    told = [notice for notice in ins.status.notices if "overwritten" in notice]
    assert len(told) == len(labels)
    for target, name in (find(algo, label) for label in labels):
        assert any(f"{name}() on the {type(target).__name__} " in notice for notice in told), name

    again = rlinspect.attach(algo)
    algo.train()
    assert set(again.episodes.to_dataframe()["iteration"]) == {3}
    assert {batch.iteration for batch in again.batches} == {3}
    assert not again.status.notices
