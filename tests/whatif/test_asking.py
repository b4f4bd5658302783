"""`predict` on any steps, `explain` on modules whose dependence is known, and `episode[t]`."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule

import rlinspect
from tests.support.configs import old_ppo, per_agent, ppo
from tests.support.envs import Spaces
from tests.support.simulators import Drift, Tug, drift_state

PUSH = {"action_space": gym.spaces.Box(-1, 1, (1,))}


class Known(TorchRLModule, ValueFunctionAPI):
    """The policy reads only input 0, and the value is 3 x[1] + x[2]^2, of the flattened input."""

    def _forward(self, batch, **_):
        first = batch["obs"].flatten(1)[:, :1].float()
        second = torch.full_like(first, -0.5)
        return {"action_dist_inputs": torch.cat([0.2 * first, second], 1)}

    def compute_values(self, batch, embeddings=None):
        obs = batch["obs"].flatten(1)
        return 3 * obs[:, 1] + obs[:, 2] ** 2


def known(env):
    module = Known(observation_space=env().observation_space, action_space=env().action_space)
    played = rlinspect.rollout(module, seeds=[0], env=env)
    return rlinspect.browse(played), played[0]


def test_shares_are_the_true_ones():
    ins, episode = known(lambda: Drift(PUSH))
    x = episode[5].obs
    assert ins.explain(episode, 5, target="value") == pytest.approx([0, 3 * x[1], x[2] ** 2], 1e-5)
    assert ins.explain(episode, 5) == pytest.approx([0.2 * x[0], 0, 0], 1e-5)
    assert ins.predict(episode)["std[0]"].tolist() == pytest.approx([np.exp(-0.5)] * 12)

    ins, episode = known(lambda: Drift({"action_space": gym.spaces.Discrete(2)}))
    step = episode[5]
    logp = [torch.tensor([0.2 * x, -0.5]).log_softmax(0)[step.action] for x in (step.obs[0], 0)]
    assert ins.explain(episode, 5) == pytest.approx([float(logp[0] - logp[1]), 0, 0], 1e-4)


def test_a_block_without_gradients_is_no_obstacle_or_is_named():
    ins, episode = known(lambda: Drift(PUSH))
    with torch.no_grad():
        assert ins.explain(episode, 5)[0] == pytest.approx(0.2 * episode[5].obs[0], 1e-5)
    with torch.inference_mode(), pytest.raises(rlinspect.UnsupportedError, match="inference_mode"):
        ins.explain(episode, 5)


def test_an_images_shares_have_its_shape():
    image = gym.spaces.Box(1, 9, (10, 12, 3), np.uint8)
    ins, episode = known(lambda: Spaces({"observation_space": image, **PUSH}))
    shares, pixel = ins.explain(episode, 2, target="value"), episode[2].obs[0, 0].astype(float)
    assert shares.shape == (10, 12, 3)
    assert np.count_nonzero(shares) == 2
    assert shares[0, 0] == pytest.approx([0, 3 * pixel[1], pixel[2] ** 2], 1e-5)


@pytest.mark.parametrize("old", [False, True])
def test_flattened_shares_go_back_to_their_keys_and_add_up(build, device, old):
    # The old stack's own network fails on a Discrete inside a Dict.
    three = gym.spaces.Box(-1, 1, (3,)) if old else gym.spaces.Discrete(3)
    space = gym.spaces.Dict(a=three, z=gym.spaces.Box(-1, 1, (2, 2)))
    spaces = {"observation_space": space, "action_space": gym.spaces.Discrete(2)}
    flattening = {"env_to_module_connector": lambda *_: FlattenObservations()}
    ins = rlinspect.attach(
        algo := build(old_ppo(Spaces, spaces) if old else ppo(Spaces, spaces, **flattening))
    )
    algo.train()
    episode = ins.episodes[0]
    shares = ins.explain(episode, 1, target="value")
    assert (shares["z"].shape, np.shape(shares["a"])) == ((2, 2), three.shape)
    with torch.no_grad():
        zeros = {"obs": torch.zeros(1, 7, device=device)}
        if old:
            (model := algo.get_policy().model)(zeros)
        module = None if old else algo.learner_group._learner.module["default_policy"]
        start = float(model.value_function() if old else module.compute_values(zeros))
    value = ins.predict(episode)["value"][1]
    assert shares["z"].sum() + shares["a"].sum() == pytest.approx(value - start, abs=1e-4)
    assert shares["a"].all()


@pytest.mark.parametrize("make", [ppo, old_ppo])
def test_an_edited_table_is_answered_row_for_row(build, tmp_path, make):
    ins = rlinspect.attach(algo := build(make(Drift, PUSH)))
    algo.train()
    algo.save(str(tmp_path))
    episodes = ins.episodes[:3]
    steps, plain = episodes.to_dataframe(), ins.predict(episodes)
    assert list(plain) == ["episode_id", "t", "value", "mean[0]", "std[0]"]
    outputs = ["value", "mean[0]", "std[0]"]
    # Row 20 gets row 3's observation, and then all are shuffled.
    observed = ["obs[0]", "obs[1]", "obs[2]"]
    steps.loc[20, observed] = steps.loc[3, observed].to_numpy(np.float32)
    shuffled = steps.sample(frac=1, random_state=0)
    expected = plain[outputs].take(np.where(shuffled.index == 20, 3, shuffled.index))
    for table in (shuffled, shuffled[observed]):
        for policy in (None, tmp_path):
            answered = ins.predict(table, policy=policy)
            assert answered.index.equals(shuffled.index)
            assert answered[outputs].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-5)
    assert ins.predict(steps.iloc[3])["value"].item() == pytest.approx(plain["value"][3], abs=1e-5)
    assert ins.predict(steps[:0]).empty
    assert ins.predict(episodes[:0]).empty
    with pytest.raises(rlinspect.ArgumentError, match=r"no column obs\[2\]"):
        ins.predict(steps.drop(columns="obs[2]"))


def test_a_box_of_whole_numbers_is_explained_by_its_probability(build):
    spaces = {
        "observation_space": gym.spaces.Box(-1, 1, (3,)),
        "action_space": gym.spaces.Box(0, 3, (2,), np.int32),
    }
    ins = rlinspect.attach(algo := build(old_ppo(Spaces, spaces)))
    ins.sample(5)
    step, policy = ins.episodes[0][1], algo.get_policy()
    ends = np.stack([np.zeros(3, np.float32), step.obs])
    logp = policy.compute_log_likelihoods(np.stack([step.action] * 2), ends)
    change = float(logp[1] - logp[0])
    assert ins.explain(ins.episodes[0], 1).sum() == pytest.approx(change, rel=1e-2)


def test_a_table_goes_through_the_filter(build):
    config = ppo(Drift, batch=600, env_to_module_connector=lambda *_: MeanStdFilter())
    ins = rlinspect.attach(algo := build(config))
    algo.train()
    last = ins.episodes[-1]
    recorded, anew = ins.predict(last)["value"], ins.predict(last.to_dataframe(["obs"]))["value"]
    assert anew.tolist() == pytest.approx(recorded.tolist(), abs=0.02)


def test_one_agents_record_and_a_table_of_several(build):
    ins = rlinspect.attach(algo := build(per_agent(ppo(Tug, {"turns": True}), "ab")))
    algo.train()
    episode = ins.episodes[0]
    whole = ins.predict(episode)
    assert ins.predict(episode.agents["b"])["value"].tolist() == whole["value"][1::2].tolist()
    for policy in (None, algo):
        from_table = ins.predict(episode.to_dataframe(), policy=policy)
        assert from_table["value"].tolist() == pytest.approx(whole["value"].tolist(), abs=1e-5)
    assert ins.explain(episode.agents["b"], 1).tolist() == ins.explain(episode, 3)["b"].tolist()


def test_a_function_has_nothing_to_explain():
    played = rlinspect.rollout(lambda _: 0, seeds=[0], env=Drift)
    ins = rlinspect.browse(played)
    with pytest.raises(rlinspect.UnsupportedError, match="only gives actions"):
        ins.explain(played[0], 0)
    with pytest.raises(rlinspect.ArgumentError, match="'action' or 'value'"):
        ins.explain(played[0], 0, target="reward")


def test_a_step_is_its_row_of_the_step_table():
    (episode,) = rlinspect.rollout(lambda o: int(o[0] < 0), seeds=[0], env=Drift, state=drift_state)
    rows = [
        (s.t, s.obs[0], s.action, s.reward, s.next_obs[0], s.terminated, s.info["x"], s.state["t"])
        for s in episode
    ]
    names = ["t", "obs[0]", "action", "reward", "next_obs[0]", "terminated", "info.x", "state.t"]
    table = episode.to_dataframe()[names]
    pd.testing.assert_frame_equal(pd.DataFrame(rows, columns=names), table, check_dtype=False)
    assert episode[-1].t == 11
    with pytest.raises(IndexError, match="no step 12"):
        episode[12]
    with pytest.raises(rlinspect.ArgumentError, match="to_dataframe"):
        episode[2:4]
