"""What is tried on an attached algorithm that has trained. Each function raises if it finds a fault."""

import numpy as np
from ray.rllib.algorithms.impala import IMPALA

from tests.support.configs import weights
from tests.test_algorithms import documented


def counts(algo, ins):
    status, summary = ins.status, ins.episodes.summary()
    assert status.recorded_steps == status.held_steps == summary["length"].sum() > 0, status
    assert (status.dropped_steps, status.held_episodes) == (0, len(summary)), status
    recorded = summary.query("phase == 'train'")["length"].sum()
    key = "num_env_steps_sampled_lifetime"
    if algo.config.enable_env_runner_and_connector_v2:
        sampled, ahead = algo.metrics.peek(("env_runners", key)), 0
    else:
        # Each env is a step ahead of the batches.
        sampled, ahead = (
            algo._counters["num_env_steps_sampled"],
            algo.config.num_envs_per_env_runner,
        )
    if isinstance(algo, IMPALA):
        # Its runners go on sampling.
        ahead = np.inf
    assert 0 < sampled <= recorded <= sampled + ahead, f"{recorded} steps, and RLlib has {sampled}"


def tables(algo, ins):
    steps, summary = ins.episodes.to_dataframe(), ins.episodes.summary().set_index("episode_id")
    episodes = steps.groupby("episode_id", observed=True)
    returns = episodes["reward"].sum()
    np.testing.assert_allclose(returns, summary.loc[returns.index, "episode_return"], atol=1e-3)
    if "agent_id" not in steps:
        assert episodes.size().to_dict() == summary.query("length > 0")["length"].to_dict()
    ins.learning_curve()


def batches(algo, ins):
    assert len(ins.batches), "no batch was captured"
    rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
    assert len(rows), "the last batch has no steps"
    ins.batches.statistics()
    if not is_limit(algo, "Rows traced"):
        steps = ins.episodes.to_dataframe()
        key = [name for name in ("episode_id", "agent_id", "t") if name in steps]
        unknown = set(map(tuple, rows[key].to_numpy())) - set(map(tuple, steps[key].to_numpy()))
        assert not unknown, f"{len(unknown)} rows are no recorded step, such as {unknown.pop()}"


def predict(algo, ins):
    episodes = ins.episodes.filter("length > 0")
    trained = ins.batches[-1].to_dataframe().query("kind == 'step'")["episode_id"].iloc[0]
    for episode in (episodes[0], episodes[-1], ins.episodes[trained]):
        table = ins.predict(episode)
        assert len(table) == len(episode.to_dataframe()), "predict has no row for some steps"
    # In the others, it may be that only scripted modules acted.
    outputs = table.filter(regex=r"^(value|q|prob|mean)\b")
    assert outputs.notna().any(axis=None), "predict gave no output"


def own_loop(algo, ins):
    _learn(algo, ins, ins.sample())
    # Only now do the runners of an asynchronous algorithm have the learner's weights.
    known = len(ins.episodes)
    sampled = ins.sample()
    for episode in list(ins.episodes[known:].filter("length > 0"))[:3]:
        _predict_repeats_the_policy(ins, episode)
    # One example asserts that its learning rate has taken a step in every iteration.
    _learn(algo, ins, sampled)
    algo.train()


def _learn(algo, ins, sampled):
    before = weights(algo)
    if algo.local_replay_buffer is None:
        ins.learn(sampled)
    else:
        ins.replay.add(sampled)
        ins.learn()
    assert not np.array_equal(weights(algo), before), "learn changed no weight"


def _predict_repeats_the_policy(ins, episode):
    """Until the next update, each action is as likely as it was when it was sampled."""
    steps, table = episode.to_dataframe(), ins.predict(episode)
    if "prob[0]" in table and {"action", "model.action_logp"} <= set(steps):
        key = [name for name in ("agent_id", "t") if name in steps]
        steps = steps.merge(table, on=key).dropna(subset=["prob[0]", "model.action_logp"])
        predicted = [row[f"prob[{int(row['action'])}]"] for _, row in steps.iterrows()]
        sampled = np.exp(steps["model.action_logp"].astype(float))
        np.testing.assert_allclose(
            predicted, sampled, atol=1e-4, err_msg="predict is not the policy"
        )


def check(algo, ins):
    codes = {finding.code for finding in ins.check()}
    wrong = codes & {"non-finite", "targets-mismatch"}
    assert not wrong, f"RLlib's own examples should not have {wrong}"


def no_errors(algo, ins):
    """A check that fails is reported here too."""
    assert not ins.status.errors, "\n".join(ins.status.errors)


# The names that are capitalised are columns of the table of algorithms in docs/setups.md.
FEATURES = {
    "counts": counts,
    "Episodes": tables,
    "Batches": batches,
    "Predict": predict,
    "Own loop": own_loop,
    "counts after the own loop": counts,
    "check": check,
    "status": no_errors,
}


def is_limit(algo, feature):
    """Whether the docs say that this algorithm, or the one that it extends, lacks the feature."""
    stack = "" if algo.config.enable_rl_module_and_learner else ", old stack"
    table = documented()
    rows = (table.get(kind.__name__ + stack) for kind in type(algo).__mro__)
    return next(filter(None, rows), {}).get(feature) == "no"
