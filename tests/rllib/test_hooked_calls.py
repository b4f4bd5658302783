"""A hooked method takes, returns and looks like what it did before."""

import inspect
from functools import partial

import pytest
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.utils.replay_buffers import MultiAgentReplayBuffer

import rlinspect
from rlinspect.capture.patches import _Wrapper
from tests.support.configs import asynchronous, dqn, old_dqn
from tests.support.envs import Ledger

BY_KEYWORD = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY


@pytest.mark.parametrize("make", [dqn, old_dqn, partial(asynchronous, APPOConfig)])
def test_each_hook_takes_the_keywords_of_rllibs_method(build, monkeypatch, make):
    hooks, put = [], _Wrapper.put

    def noted(target, name, around):
        hooks.append((f"{type(target).__name__}.{name}", getattr(target, name), around))
        return put(target, name, around)

    monkeypatch.setattr(_Wrapper, "put", noted)
    ins = rlinspect.attach(build(make(Ledger)))
    ins.set_reward(lambda reward, info: reward)
    ins.learn(ins.sample(40))
    refusing = []
    for label, method, around in hooks:
        named = inspect.signature(method).parameters.values()
        keywords = {each.name: None for each in named if each.kind in BY_KEYWORD}
        # Ray adds it to the signatures of a class that has been an actor's.
        keywords.pop("_ray_trace_ctx", None)
        try:
            inspect.signature(around).bind_partial(method, **keywords)
        except TypeError:
            refusing.append(label)
    assert len(hooks) > 20
    assert refusing == []


class Talkative(DQN):
    def training_step(self, step=0):
        super().training_step()
        self.heard = step

    def log_result(self, result, *, level=0):
        super().log_result(result)
        return level

    def restore_env_runners(self, env_runner_group, patient=False):
        self.heard = patient
        return super().restore_env_runners(env_runner_group)

    def stop(self, reason=None):
        super().stop()
        return reason


def test_a_subclass_may_have_more_parameters_and_other_results(build):
    config = dqn(Ledger)
    config.algo_class = Talkative
    ins = rlinspect.attach(algo := build(config))
    assert algo.log_result(algo.train(), level=2) == 2
    algo.training_step(step=5)
    assert algo.heard == 5
    algo.restore_env_runners(algo.env_runner_group, patient=True)
    assert algo.heard is True
    assert algo.stop("enough") == "enough"
    assert len(ins.episodes.to_dataframe()) == 41


class TakesLists(MultiAgentReplayBuffer):
    def add(self, samples, copies=1, **options):
        for batch in (samples if isinstance(samples, list) else [samples]) * copies:
            super().add(batch, **options)


def test_an_old_stack_buffer_of_the_users_own_is_called_in_its_own_ways(build):
    config = old_dqn(Ledger)
    config.replay_buffer_config = {"type": TakesLists, "capacity": 1000}
    rlinspect.attach(algo := build(config))
    buffer, batch = algo.local_replay_buffer, algo.env_runner.sample()
    buffer.add(batch, 2)
    buffer.add(samples=batch)
    buffer.add([batch] * 3)
    assert len(buffer) == 6 * batch.count


def test_help_and_decorators_see_the_method_itself(build):
    algo = build(dqn(Ledger))

    def looks():
        methods = algo.evaluate, algo.training_step, algo.local_replay_buffer.sample
        return [
            (own.__name__, inspect.getdoc(own), inspect.signature(own), own.__self__, own.__func__)
            for own in methods
        ]

    before = looks()
    rlinspect.attach(algo)
    assert looks() == before
