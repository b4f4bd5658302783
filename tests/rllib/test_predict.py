"""With lr=0, predict says what the runner's and the learner's modules said."""

import pickle
import random
import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import (
    FlattenObservations,
    MeanStdFilter,
    PrevActionsPrevRewards,
)
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
from ray.rllib.core.distribution.torch.torch_distribution import TorchCategorical
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.examples._old_api_stack.models.action_mask_model import TorchActionMaskModel
from ray.rllib.examples._old_api_stack.policy.random_policy import RandomPolicy
from ray.rllib.examples.algorithms.classes.vpg import VPGConfig
from ray.rllib.examples.envs.classes.action_mask_env import ActionMaskEnv
from ray.rllib.examples.rl_modules.classes import vpg_using_shared_encoder_rlm as shared
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from ray.rllib.examples.rl_modules.classes.modelv2_to_rlm import ModelV2ToRLModule
from ray.rllib.examples.rl_modules.classes.random_rlm import RandomRLModule
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch import torch_action_dist
from ray.rllib.policy.policy import PolicySpec

import rlinspect
from tests.offline import marked
from tests.support.configs import (
    LSTM,
    OLD_RAY,
    against,
    dqn,
    old_dqn,
    old_ppo,
    old_sac,
    per_agent,
    ppo,
    small,
    train_until,
)
from tests.support.envs import COME_AND_GO, TOGETHER, TURNS, WIDE, Game, Ledger, Spaces

SMALL = {"uid": 1}
IMAGES = {"observation_space": spaces.Box(0, 1, (9, 9, 1)), "action_space": spaces.Discrete(2)}
MASKED = {"action_space": spaces.Discrete(30), "observation_space": spaces.Box(-1, 1, (2,))}


class BatchOnly(ConnectorV2):
    """Gives the module `see(agent's episode, whole episode, t)`, and leaves the episodes alone."""

    def __init__(self, see, *, learner):
        super().__init__()
        self.see, self.learner, self.calls = see, learner, 0

    def __call__(self, *, batch, episodes, **_):
        self.calls += 1
        for whole in episodes:
            for own in self.single_agent_episode_iterator([whole], not self.learner):
                for t in range(len(own)) if self.learner else [len(own)]:
                    self.add_batch_item(batch, "obs", self.see(own, whole, t), own)
        return batch


def seeing(config, see):
    config.env_runners(env_to_module_connector=lambda *_: BatchOnly(see, learner=False))
    return config.training(learner_connector=lambda *_: BatchOnly(see, learner=True))


def with_last_step(own, _, t):
    before = {"indices": t - 1, "neg_index_as_lookback": True, "fill": 0}
    last = [own.get_actions(**before), own.get_rewards(**before), 0]
    return own.get_observations(t) / 10 + np.float32(last)


def with_other_agent(own, whole, t):
    other = whole.agent_episodes["b" if own.agent_id == "a" else "a"]
    return own.get_observations(t) - other.get_observations(t)[::-1] / 3


class NeedsCustomData(ConnectorV2):
    def __call__(self, *, batch, episodes, **_):
        for episode in episodes:
            assert episode.custom_data["seen"]
        return batch


def needing_custom_data(config):
    config.callbacks(on_episode_step=lambda episode, **_: episode.custom_data.update(seen=True))
    return config.training(learner_connector=lambda *_: NeedsCustomData())


class Restless(TorchRLModule, ValueFunctionAPI):
    """Counts its calls, draws from each generator, and cannot be copied whole."""

    def setup(self):
        self.net, self.calls, self.lock = torch.nn.Linear(3, 4), [], threading.Lock()

    def _forward(self, batch, **_):
        self.calls.append((random.random(), np.random.rand(), torch.rand(1).item()))
        self.latest = self.net(batch["obs"])
        return {"action_dist_inputs": self.latest[:, :3]}

    def compute_values(self, batch, embeddings=None):
        return self.model_config.get("value", lambda v: v)(self.net(batch["obs"])[:, 3])


class Biased(RLModule):
    """A scripted opponent that takes one observation at a time, and tells its probabilities."""

    def _forward(self, batch, **_):
        logits = np.float32([[0, 1, batch["obs"][:, 2].item()]])
        return {"actions": np.array([1]), "action_logp": np.zeros(1), "action_dist_inputs": logits}


class OldRandom(RandomPolicy):
    def compute_actions(self, *args, **kwargs):
        actions, *rest = super().compute_actions(*args, **kwargs)
        return np.array(actions), *rest


def own_module(config, kind, **model):
    return config.rl_module(rl_module_spec=RLModuleSpec(kind, model_config=model))


def old_model(config, **model):
    return config.training(model={"fcnet_hiddens": [8], "max_seq_len": 5, **model})


def game(make, script):
    return make(Game, {"script": script, **SMALL}).environment(disable_env_checking=True)


def previous(*_):
    return [PrevActionsPrevRewards(n_prev_actions=2, n_prev_rewards=1), FlattenObservations()]


CONFIGS = {
    "filter": lambda: ppo("CartPole-v1", env_to_module_connector=lambda *_: MeanStdFilter()),
    "lstm": lambda: ppo(Ledger, SMALL, model=LSTM),
    "needs-seq-lens": lambda: own_module(
        ppo(Ledger, SMALL),
        ModelV2ToRLModule,
        old_api_stack_algo_config=old_model(old_ppo(Ledger, SMALL), **LSTM),
        max_seq_len=5,
    ),
    "needs-custom-data": lambda: needing_custom_data(ppo(Ledger, SMALL)),
    "stacked": lambda: ppo(
        Spaces,
        IMAGES,
        model={"conv_filters": [[2, 3, 3]]},
        env_to_module_connector=lambda *_: FrameStackingEnvToModule(num_frames=2),
    ).training(learner_connector=lambda *_: FrameStackingLearner(num_frames=2)),
    "previous-in-episode": lambda: ppo(Ledger, SMALL, env_to_module_connector=previous),
    "previous-in-batch": lambda: seeing(
        ppo(Ledger, SMALL, episodes_to_numpy=False), with_last_step
    ),
    "masked": lambda: own_module(
        ppo(ActionMaskEnv, MASKED, batch=120), ActionMaskingTorchRLModule, fcnet_hiddens=[8]
    ),
    "other-agent": lambda: seeing(per_agent(game(ppo, TOGETHER), "ab"), with_other_agent),
    "one-lstm-for-all": lambda: ppo(Game, {"script": COME_AND_GO, **SMALL}, model=LSTM).multi_agent(
        policies={"all"}, policy_mapping_fn=lambda *_, **__: "all"
    ),
    "old": lambda: old_ppo(Ledger, SMALL, observation_filter="MeanStdFilter"),
    "old-lstm": lambda: old_model(
        old_ppo(Ledger, SMALL).environment(clip_rewards=True),
        use_lstm=True,
        lstm_cell_size=4,
        lstm_use_prev_reward=True,
    ),
    "old-attention": lambda: old_model(
        old_ppo(Ledger, SMALL),
        use_attention=True,
        attention_memory_inference=3,
        attention_memory_training=3,
        attention_use_n_prev_actions=2,
    ),
    "old-masked": lambda: old_model(
        old_ppo(ActionMaskEnv, MASKED), custom_model=TorchActionMaskModel
    ),
}


def assert_probabilities(said, steps):
    logits = torch.tensor(steps.filter(like="model.action_dist_inputs").to_numpy(float))
    np.testing.assert_allclose(said.filter(like="prob["), logits.softmax(-1), atol=1e-5)


def assert_values(said, ins):
    rows = ins.batches[0].to_dataframe().query("kind == 'step'")
    keys = [key for key in ("episode_id", "agent_id", "t") if key in said]
    theirs = said[keys].merge(rows.drop_duplicates(keys), how="left")["value"]
    assert theirs.notna().all()
    np.testing.assert_allclose(said["value"], theirs, atol=1e-5)


@pytest.mark.parametrize("name", CONFIGS)
def test_predict_agrees_with_the_runner_and_the_learner(build, name):
    if OLD_RAY and name == "masked":
        pytest.skip("This Ray cannot build its example of action masking.")
    algo = build(CONFIGS[name]().training(lr=0.0))
    ins = rlinspect.attach(algo)
    algo.train()
    for episode in list(ins.episodes)[:2]:
        said, steps = ins.predict(episode), episode.to_dataframe()
        assert said["t"].tolist() == steps["t"].tolist()
        assert_probabilities(said, steps)
        if name.startswith("old"):
            np.testing.assert_allclose(said["value"], steps["model.vf_preds"], atol=1e-5)
        elif episode.status != "running":
            assert_values(said, ins)


def test_a_learner_connector_that_may_mirror_a_runner_connector_is_not_left_out(build):
    config = seeing(ppo(Ledger, SMALL), lambda own, _, t: own.get_observations(t) / 7)
    ins = rlinspect.attach(build(needing_custom_data(config)))
    ins.sample(10)
    with pytest.raises(rlinspect.UnsupportedError, match="KeyError: 'seen'"):
        ins.predict(ins.episodes[0])


def test_predict_runs_on_a_remote_learner_that_takes_its_values_after_the_forward_pass(build):
    config = small(APPOConfig(), Ledger, SMALL, rollout_fragment_length=20)
    config.training(lr=0.0, train_batch_size_per_learner=20).learners(num_learners=1)
    algo = build(seeing(config, lambda own, _, t: own.get_observations(t) / 7))
    ins = rlinspect.attach(algo)
    train_until(algo, lambda: len(ins.batches))
    episode = ins.episodes[ins.batches[0].to_dataframe().query("t == 0")["episode_id"].iloc[0]]
    said = ins.predict(episode)
    assert_probabilities(said, episode.to_dataframe())
    assert_values(said.head(1), ins)


class Cold(TorchCategorical):
    @classmethod
    def from_logits(cls, logits, **_):
        return cls(logits=logits * 5)


class WithCold(Restless):
    def get_inference_action_dist_cls(self):
        return Cold


class OldCold(torch_action_dist.TorchCategorical):
    def __init__(self, inputs, model=None):
        super().__init__(inputs * 500, model)


PARTS = {
    **SMALL,
    "observation_space": spaces.Box(0, 1, (2,)),
    "action_space": spaces.MultiDiscrete([2, 3]),
}
DISTRIBUTIONS = {
    "own": lambda: own_module(ppo(Ledger, SMALL), WithCold),
    "old-own": lambda: old_model(old_ppo(Ledger, SMALL), custom_action_dist="cold"),
    "parts": lambda: ppo(Spaces, PARTS),
    "old-parts": lambda: old_ppo(Spaces, PARTS),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_probabilities_are_those_that_actions_were_drawn_with(build, name):
    ModelCatalog.register_custom_action_dist("cold", OldCold)
    ins = rlinspect.attach(build(DISTRIBUTIONS[name]()))
    ins.sample(20)
    episode = ins.episodes[0]
    said, chosen = ins.predict(episode), []
    for row, action in enumerate(episode.actions):
        keys = [f"[{j}][{i}]" for j, i in enumerate(action)] if action.ndim else [f"[{action}]"]
        chosen.append(np.prod([said[f"prob{key}"][row] for key in keys]))
    np.testing.assert_allclose(
        np.log(chosen), episode.to_dataframe()["model.action_logp"], atol=1e-4
    )


class Halved(ConnectorV2):
    """Rewrites the episodes: their last observation on a runner, and all of them on a learner."""

    def __init__(self, *, learner):
        super().__init__()
        self.learner = learner

    def __call__(self, *, batch, episodes, **_):
        for own in episodes:
            for t in range(len(own) + 1) if self.learner else [-1]:
                own.set_observations(new_data=own.get_observations(t) / 2, at_indices=t)
        return batch


def test_an_offline_learner_does_not_repeat_what_the_runner_did(build, tmp_path):
    config = marked.new_stack([marked.write_parquet(tmp_path / "a.parquet", 1)], env_config=SMALL)
    config.env_runners(env_to_module_connector=lambda *_: Halved(learner=False))
    config.training(learner_connector=lambda *_: Halved(learner=True))
    algo = build(config.evaluation(evaluation_interval=1, evaluation_duration=1))
    ins = rlinspect.attach(algo)
    algo.evaluate()
    assert_probabilities(ins.predict(ins.episodes[0]), ins.episodes[0].to_dataframe())


def test_an_encoder_that_only_the_multi_module_runs(build):
    config = per_agent(small(VPGConfig(), Game, {"script": TURNS, **SMALL}), "ab")
    sizes = {"embedding_dim": 4, "hidden_dim": 4}
    heads = {
        f"module_{agent}": RLModuleSpec(shared.VPGPolicyAfterSharedEncoder, model_config=sizes)
        for agent in "ab"
    }
    encoder = RLModuleSpec(shared.SharedEncoder, WIDE, spaces.Discrete(3), model_config=sizes)
    spec = MultiRLModuleSpec(
        shared.VPGMultiRLModuleWithSharedEncoder,
        rl_module_specs={shared.SHARED_ENCODER_ID: encoder, **heads},
    )
    ins = rlinspect.attach(build(config.rl_module(rl_module_spec=spec)))
    ins.sample(episodes=1)
    assert_probabilities(ins.predict(ins.episodes[0]), ins.episodes[0].to_dataframe())


OPPONENTS = {
    "random": lambda: against(game(ppo, TURNS), RandomRLModule),
    "biased": lambda: against(game(ppo, TURNS), Biased),
    "removed": lambda: against(game(ppo, TURNS), Biased),
    "old": lambda: per_agent(game(old_ppo, TURNS), "ab").multi_agent(
        policies={"module_a": PolicySpec(), "module_b": PolicySpec(OldRandom)},
        policies_to_train=["module_a"],
    ),
}


@pytest.mark.parametrize("name", OPPONENTS)
def test_a_scripted_opponent_has_only_what_it_tells(build, name):
    algo = build(OPPONENTS[name]())
    ins = rlinspect.attach(algo)
    ins.sample(10)
    if name == "removed":
        algo.learner_group.remove_module("module_b")
    said, steps = ins.predict(ins.episodes[0]), ins.episodes[0].to_dataframe()
    assert said["agent_id"].tolist() == list("ababa")
    assert said["value"].notna().tolist() == [True, False, True, False, True]
    telling = said["agent_id"].isin(["a", "b"] if name == "biased" else ["a"])
    assert_probabilities(said[telling], steps[telling])
    assert said[~telling].filter(like="prob[").isna().all(axis=None)


def not_implemented(_):
    raise NotImplementedError


def test_a_value_head_may_give_no_tensor(build):
    algo = build(own_module(ppo(Ledger, SMALL), Restless))
    ins, module = rlinspect.attach(algo), algo.learner_group._learner.module["default_policy"]
    ins.sample(7)
    whole = ins.predict(ins.episodes[0])
    for head, expected in [
        (lambda values: values.cpu().numpy(), whole),
        (lambda _: None, whole.drop(columns="value")),
        (not_implemented, whole.drop(columns="value")),
    ]:
        module.model_config["value"] = head
        assert ins.predict(ins.episodes[0]).equals(expected)


def generators():
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))


def test_predict_follows_the_weights_and_leaves_no_mark(build):
    config = own_module(ppo(Ledger, SMALL), Restless)
    algo = build(seeing(config, lambda own, _, t: own.get_observations(t) / 7))
    ins, learner = rlinspect.attach(algo), algo.learner_group._learner
    module, connector = learner.module["default_policy"], learner._learner_connector[BatchOnly][0]
    algo.train()

    def marks():
        metrics = pickle.dumps(learner.metrics.get_state())
        return generators(), len(module.calls), module.training, connector.calls, metrics

    before, said = marks(), ins.predict(ins.episodes[0])
    assert marks() == before
    algo.train()
    assert not ins.predict(ins.episodes[0])["prob[0]"].equals(said["prob[0]"])


def test_predict_gives_dqn_its_q_values(build):
    algo = build(dqn("CartPole-v1"))
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_episodes=1, explore=False)
    q = ins.predict(ins.episodes[0])[["q[0]", "q[1]"]]
    assert q.to_numpy().argmax(axis=1).tolist() == ins.episodes[0].actions.tolist()
    with pytest.raises(rlinspect.ArgumentError, match="takes an Episode"):
        ins.predict(7)
    assert ins.predict(episode=ins.episodes[0]).equals(ins.predict(data=ins.episodes[0]))
    other = rlinspect.attach(build(ppo(Ledger)))
    with pytest.raises(rlinspect.UnsupportedError, match="recorded from this algorithm"):
        other.predict(ins.episodes[0])


@pytest.mark.parametrize(
    ("config", "columns"),
    [
        (old_dqn(Ledger), ["q[0]", "q[1]", "q[2]"]),
        (old_sac("Pendulum-v1"), ["q", "mean[0]", "std[0]"]),
    ],
    ids=["dqn", "sac"],
)
def test_an_old_policy_gives_its_q_values_and_keeps_its_clocks(build, config, columns):
    algo = build(config)
    ins, policy = rlinspect.attach(algo), algo.get_policy()
    ins.sample(7)
    before = policy.global_timestep, policy.exploration.get_state(), generators()
    said = ins.predict(ins.episodes[0])
    assert (policy.global_timestep, policy.exploration.get_state(), generators()) == before
    assert list(said.columns[2:]) == columns
    assert said[columns].notna().all(axis=None)
    if "q[1]" in columns:
        recorded = ins.episodes[0].to_dataframe()["model.q_values[1]"]
        np.testing.assert_allclose(said["q[1]"], recorded, rtol=1e-4, atol=1e-6)
