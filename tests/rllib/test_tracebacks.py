"""Faults on workers, as the user reads them."""

import warnings

import pytest
import ray

import rlinspect
from rlinspect.tracebacks import summary, traceback_text
from tests.support.configs import ppo
from tests.support.envs import Ledger


@pytest.mark.faulty
def test_each_different_fault_is_told_once_with_its_source_and_cause(build):
    def state(env):
        try:
            return {}["fuel" if env.t < 2 else "speed"]
        except KeyError as error:
            raise ValueError(f"no {error} at step {env.t}") from error

    algo = build(ppo(Ledger, num_env_runners=1))
    ins = rlinspect.attach(algo, state=state)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        algo.train()
        algo.train()
    fuel, speed = ins.status.errors
    assert "ValueError: no 'fuel' at step 0" in fuel
    assert "KeyError: 'speed'" in speed
    assert 'return {}["fuel" if env.t < 2 else "speed"]' in speed
    assert "return function(argument)" in speed


def test_an_exception_that_ray_passes_on(ray_cluster):
    def crash():
        raise RuntimeError("the env crashed")

    with pytest.raises(RuntimeError) as raised:
        ray.get(ray.remote(crash).remote())
    assert "\x1b[" in str(raised.value)
    text = traceback_text(raised.value)
    assert "\x1b[" not in text
    assert 'raise RuntimeError("the env crashed")' in text
    assert summary(raised.value) == "RuntimeError: the env crashed"
