"""Each cell of the table of algorithms in docs/setups.md."""

import pickle
import random

import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.cql import CQLConfig
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.iql import IQLConfig
from ray.rllib.algorithms.marwil import MARWILConfig
from ray.rllib.algorithms.tqc import TQCConfig

import rlinspect
from tests.offline import marked
from tests.support import configs
from tests.support.envs import Ledger
from tests.support.local_ray import ROOT

ENV = {"uid": 1, "action_space": spaces.Box(-1, 1, (1,))}
NOT_OFFERED = object()


def tqc(_):
    config = configs.small(TQCConfig(), Ledger, ENV).reporting(
        min_sample_timesteps_per_iteration=20
    )
    return config.training(
        train_batch_size_per_learner=8, num_steps_sampled_before_learning_starts=16
    )


def offline(kind, stack=marked.new_stack, write=marked.write_parquet, **training):
    name = "a.json" if write is marked.write_json else "a.parquet"

    def make(folder):
        config = stack(
            [write(folder / name, 1, action=[0.5])], kind().training(**training), env_config=ENV
        )
        return config.evaluation(
            evaluation_interval=1, evaluation_duration=1, evaluation_config={"input": "sampler"}
        )

    return make


CONFIGS = {
    "PPO": lambda _: configs.ppo(Ledger, ENV),
    "APPO": lambda _: configs.asynchronous(APPOConfig, Ledger, ENV),
    "IMPALA": lambda _: configs.asynchronous(IMPALAConfig, Ledger, ENV),
    "DQN": lambda _: configs.dqn(Ledger, steps=20),
    "SAC": lambda _: configs.sac(Ledger, ENV, steps=20),
    "TQC": tqc,
    "DreamerV3": lambda _: configs.dreamer(Ledger, {"uid": 1}),
    "BC": offline(BCConfig),
    "MARWIL": offline(MARWILConfig),
    "CQL": offline(CQLConfig, lr=None, replay_buffer_config={"type": "EpisodeReplayBuffer"}),
    "IQL": offline(IQLConfig),
    "PPO, old stack": lambda _: configs.old_ppo(Ledger, ENV),
    "DQN, old stack": lambda _: configs.old_dqn(Ledger, steps=20),
    "SAC, old stack": lambda _: configs.old_sac(Ledger, ENV),
    "BC, old stack": offline(BCConfig, marked.old_stack, marked.write_json),
    "MARWIL, old stack": offline(MARWILConfig, marked.old_stack, marked.write_json),
}


def documented():
    section = (ROOT / "docs/setups.md").read_text("utf-8").split("## ")[1]
    head, _, *rows = (
        [c.strip() for c in line.split("|")[1:-1]]
        for line in section.splitlines()
        if line[:1] == "|"
    )
    return {row[0]: dict(zip(head[1:], row[1:])) for row in rows}


def next_batch(ins):
    iteration = ins.train(1).results[-1]["training_iteration"]
    while not (len(ins.batches) and ins.batches[-1].iteration >= iteration):
        ins.train(1)
    return ins.batches[-1].to_dataframe().query("kind == 'step'")


def episodes(ins, _):
    steps = ins.episodes.to_dataframe()
    assert (steps["obs[2]"] == steps["t"]).all()
    assert (steps["reward"] == steps["obs[1]"] + (steps["t"] + 1) / 8).all()
    return len(steps) > 0


def rows_traced(ins, _):
    rows = next_batch(ins)
    if rows["t"].isna().all():
        return NOT_OFFERED
    recorded = rows["episode_id"].isin(ins.episodes.summary()["episode_id"])
    return recorded.all() and (rows["obs[2]"] == rows["t"]).all()


def columns_and_rewards(ins, _):
    ins.set_reward(lambda reward, info: -info["cost"])
    ins.add_batch_column("cost")
    # Batches that were already queued come first.
    rows = next(rows for rows in (next_batch(ins) for _ in range(50)) if any(rows.get("cost", ())))
    if not ins._workspace.source.new_stack:
        # Its buffer's earlier rows stay as they were.
        rows = rows.query("cost > 0")
    return rows["cost"].tolist() == (-rows["rewards"]).tolist() == (rows["t"] + 1).tolist() != []


def own_loop(ins, _):
    before = configs.weights(ins._workspace.source.algo)
    ins.learn(ins.sample())
    return (configs.weights(ins._workspace.source.algo) != before).any()


def add_offline(ins, folder):
    ins.offline.add(marked.write_json(folder / "b.json", 2, action=[0.5]))
    return 2 in set(next_batch(ins)["obs[0]"])


FEATURES = {
    "Batches": lambda ins, _: len(next_batch(ins)) > 0,
    "Episodes": episodes,
    "Rows traced": rows_traced,
    "Columns and rewards": columns_and_rewards,
    "Predict": lambda ins, _: ins.predict(ins.episodes[0]).iloc[:, 2:].notna().to_numpy().any(),
    "Replay": lambda ins, _: ins.replay.remove("t == 0").changed > 0,
    "Own loop": own_loop,
    "Offline": add_offline,
}


def random_states():
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def test_the_table_has_every_algorithm():
    assert list(documented()) == list(CONFIGS)


@pytest.mark.filterwarnings("ignore:Some rows of a train batch were sampled before")
@pytest.mark.parametrize("name", CONFIGS)
def test_features(build, tmp_path, name):
    algo = build(CONFIGS[name](tmp_path))
    before = random_states()
    ins, found = rlinspect.attach(algo), {}
    assert random_states() == before
    for feature, works in FEATURES.items():
        try:
            result = works(ins, tmp_path)
        except rlinspect.UnsupportedError:
            result = NOT_OFFERED
        found[feature] = "no" if result is NOT_OFFERED else "yes" if result else "wrong"
    assert found == documented()[name]
    if name == "DreamerV3":
        # Its buffer lacks the steps that the loop sampled.
        ins.train(1)
    assert not {"targets-mismatch", "non-finite"} & {finding.code for finding in ins.check()}
    ins.save(tmp_path / "recording")
    assert len(rlinspect.load(tmp_path / "recording").batches) == len(ins.batches)
