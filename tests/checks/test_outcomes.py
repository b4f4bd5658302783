"""The checks of how a run goes, on recordings whose course is chosen."""

from dataclasses import replace

import numpy as np
import pytest

import rlinspect
from rlinspect.checks.run_settings import Facts
from rlinspect.model.columns import from_array
from rlinspect.model.events import Metrics, ModuleSettings, RunSettings, TrainBatches
from tests.checks.records import batch
from tests.support.packets import inspector_of, packet

RLLIB = RunSettings({"own_connectors": False})
GREEDY = RunSettings({"greedy_evaluation": True})
LENGTH = 50


def run(returns, *, first=1, evaluated=None, infos=None, settings=(RLLIB,), noise=5.0, logits=0.1):
    """20 episodes an iteration around each of `returns`, and 10 around each of `evaluated`."""
    random, events = np.random.default_rng(0), list(settings)

    def episode(iteration, mean, phase):
        own = infos and infos(iteration, random)
        reward = (mean + noise * random.normal()) / LENGTH
        steps = packet(
            len(events),
            LENGTH,
            reward=reward,
            iteration=iteration,
            ending=2,
            obs=random.random((LENGTH + 1, 2), np.float32),
            infos=own and (lambda t: own if t == LENGTH else None),
        )
        outputs = logits * random.normal(size=(LENGTH + 1, 2))
        steps.blocks[0].columns["model", "action_dist_inputs"] = from_array(outputs)
        events.append(replace(steps, phase=phase))

    for iteration, mean in enumerate(returns, first):
        for _ in range(20):
            episode(iteration, mean, "train")
        for _ in range(10 if iteration in (evaluated or {}) else 0):
            episode(iteration, evaluated[iteration], "eval")
    ins = inspector_of(events)
    # These actions take turns, whatever the noise that is shown.
    ins.mute("ineffective-actions")
    return ins


def titles(ins):
    return {finding.title: finding.severity for finding in ins.check()}


FLAT, RISING = [20] * 24, np.linspace(20, 100, 24)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: run(FLAT), {"The return does not move": "warning"}),
        (lambda: run(RISING[::-1]), {"The return falls": "warning"}),
        (lambda: run([20] * 6 + [90] * 10 + [19] * 8), {"The return rose and fell back": "note"}),
        (lambda: run(FLAT, settings=()), {"The return does not move": "note"}),
        (
            lambda: run([-20] * 24, noise=0),
            {"Every episode earns the same": "warning", "The return does not move": "warning"},
        ),
        (lambda: run(RISING), {}),
        (lambda: run([20] + [100] * 60), {}),
        (lambda: run(FLAT[:15]), {}),
        (lambda: run(FLAT, first=50), {}),
        (lambda: run(FLAT, logits=1.0), {}),
        (lambda: run([500] * 24, noise=0.5), {}),
    ],
    ids=[
        "flat",
        "falling",
        "collapsed",
        "no learner",
        "constant",
        "rising",
        "quick",
        "young",
        "resumed",
        "fine-tuned",
        "solved",
    ],
)
def test_not_learning(make, expected):
    assert titles(make()) == expected


def test_not_learning_follows_its_cause_and_names_it():
    ins = run(FLAT)
    ins.add_check(lambda steps: steps["t"] == 3, code="stuck-valve")
    cause, symptom = ins.check()
    assert (cause.code, symptom.code) == ("stuck-valve", "not-learning")
    assert "stuck-valve" in symptom.advice


def test_a_muted_finding_is_named_as_no_cause():
    ins = run(FLAT)
    ins.add_check(lambda steps: steps["t"] == 3, code="stuck-valve")
    ins.mute("stuck-valve")
    assert "stuck-valve" not in ins.check()["not-learning"].advice
    ins.unmute("stuck-valve")
    assert "stuck-valve" in ins.check()["not-learning"].advice


def test_some_episodes_say_nothing_of_the_run(tmp_path):
    episodes = run(FLAT).episodes
    assert "not-learning" in episodes.check()
    assert "not-learning" not in episodes[1:].check()
    episodes[1:].save(tmp_path / "some")
    assert "not-learning" not in rlinspect.load(tmp_path / "some").check()


def test_each_trial_is_judged_alone():
    ins, other = run(RISING), run(FLAT)
    for number, episode in enumerate(other.episodes, 10_000):
        steps = packet(
            number, LENGTH, reward=episode.rewards[0], iteration=episode.iteration, ending=2
        )
        ins._store.take(replace(steps, trial="flat"))
    assert ins.check()["not-learning"].title == "The return does not move in trial flat"


def succeeding(share, key="is_success"):
    return lambda iteration, random: {key: bool(random.random() < share(iteration))}


def test_reward_hacking():
    hacked = run(RISING, infos=succeeding(lambda iteration: 0.8 - iteration / 30))
    finding = hacked.check()["reward-hacking"]
    assert finding.severity == "warning"
    assert not finding.steps["info.is_success"].iloc[0]
    assert [trace.name for trace in finding.plot().data] == ["return", "max.info.is_success"]
    assert titles(run(RISING, infos=succeeding(lambda iteration: iteration / 30))) == {}
    assert titles(run(RISING, infos=succeeding(lambda _: 0.5))) == {}


def test_the_user_names_what_success_is(tmp_path):
    ins = run(RISING, infos=succeeding(lambda iteration: 0.8 - iteration / 30, "docked"))
    assert titles(ins) == {}
    with pytest.raises(rlinspect.ArgumentError, match=r"Did you mean 'last\.info\.docked'"):
        ins.set_success("info.dockd")
    ins.set_success("info.docked")
    assert "last.info.docked" in ins.check()["reward-hacking"].seen
    ins.save(tmp_path / "run")
    assert "reward-hacking" in rlinspect.load(tmp_path / "run").episodes.check()
    ins.set_success(None)
    assert titles(ins) == {}


@pytest.mark.parametrize(
    ("evaluated", "severity"),
    [
        ({8: 25, 16: 25}, "warning"),
        ({16: 25}, "warning"),
        ({8: 45, 16: 25}, "note"),
        ({8: 25, 16: 72}, None),
        ({8: 90, 16: 120}, None),
    ],
    ids=["twice", "wide", "once", "over", "better"],
)
def test_evaluation_gap(evaluated, severity):
    found = titles(run(RISING[:16], evaluated=evaluated))
    assert found == ({"Evaluation is well below training": severity} if severity else {})


@pytest.mark.parametrize(
    ("returns", "severity"),
    [([100] * 8, "note"), (RISING, "note"), ([20] + [100] * 23, "warning")],
    ids=["young", "rising", "settled"],
)
def test_greedy_evaluation_may_lag_until_training_has_settled(returns, severity):
    evaluated = dict.fromkeys([len(returns) - 1, len(returns)], 25)
    greedy = run(returns, evaluated=evaluated, settings=[RLLIB, GREEDY])
    assert greedy.check()["evaluation-gap"].severity == severity
    assert run(returns, evaluated=evaluated).check()["evaluation-gap"].severity == "warning"


def test_each_trial_has_its_own_way_to_evaluate():
    trials = [RunSettings({"greedy_evaluation": trial == "b"}, trial) for trial in "ab"]
    facts = Facts(inspector_of(trials)._store)
    assert [facts.evaluates_greedily(trial) for trial in "ab"] == [False, True]


def test_a_slight_gap_on_a_solved_task_is_no_finding():
    assert titles(run([20] + [100] * 15, evaluated={8: 97, 16: 97}, noise=0.1)) == {}


def measured(returns, **series):
    ins = run(returns)
    for name, values in series.items():
        for iteration, value in enumerate(values, 1):
            ins._store.take(Metrics(iteration, {name: value}))
    return ins


@pytest.mark.parametrize("name", ["learners/p/mean_kl_loss", "info/learner/p/learner_stats/kl"])
def test_a_policy_jump_is_a_note_if_the_return_rose_all_the_same(name):
    jumped = {name: [0.01, 0.02, 4.0, 0.01]}
    (finding,) = measured(FLAT[:4], **jumped).check()
    assert (finding.code, finding.severity, finding.iteration) == ("policy-jump", "warning", 3)
    assert measured(RISING[:4], **jumped).check()["policy-jump"].severity == "note"
    assert measured(FLAT[:4], **{name: [0.01, 0.2]}).check() == []


@pytest.mark.parametrize(
    ("changes", "still"),
    [
        ([0.0] * 5, True),
        ([1e-7] * 4, False),
        ([1e-3] * 6, False),
        ([1e-6 * n for n in range(1, 7)], False),
    ],
    ids=["still", "young", "slow", "warming up"],
)
def test_a_policy_that_does_not_move(changes, still):
    ins = measured(FLAT[:6], **{"rlinspect/p/weight_change": changes})
    assert list(titles(ins)) == ["The policy of p does not move"] * still


@pytest.mark.parametrize(
    ("value", "alpha", "found"),
    [(500.0, 0, True), (-500.0, 0, True), (120.0, 0, False), (500.0, 1, False)],
)
def test_values_beyond_any_return(value, alpha, found):
    ins = inspector_of([ModuleSettings({"default_policy": {"gamma": 0.99}}), packet(0, 9)])
    ins._store.take(TrainBatches((batch([0], 9, 1.0, value=np.full(9, value)),)))
    ins._store.take(Metrics(1, {"learners/default_policy/alpha_value": alpha}))
    assert [finding.code for finding in ins.check()] == ["value-divergence"] * found


def test_the_last_listed_finding_of_a_code_says_that_there_are_more():
    ins, flat = run(RISING), run(FLAT).episodes
    for trial in range(6):
        for number, episode in enumerate(flat, 10_000 * (trial + 1)):
            own = packet(
                number, LENGTH, reward=episode.rewards[0], iteration=episode.iteration, ending=2
            )
            ins._store.take(replace(own, trial=f"flat{trial}"))
        found = [f.seen for f in ins.check() if f.code == "not-learning"]
        assert len(found) == min(trial + 1, 5)
        assert ["only the first 5" in seen for seen in found].count(True) == (trial == 5)
