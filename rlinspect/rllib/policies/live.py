"""Copies of what an algorithm or a module holds now. The originals are left as they are."""

from __future__ import annotations

import copy
from typing import Any

from ...errors import UnsupportedError
from ...play.policy import Policy
from ...tracebacks import Failure
from ..mailbox import Mailbox
from ..new_stack.player import ModulePolicy
from ..old_stack.player import OldStackPolicy
from ..prediction import sampled_steps
from ..remote import prediction
from ..remote.internals import actor_manager, local_learner, pipelines_of
from ..remote.runner_envs import vector_of
from .bare_modules import BareModules
from .configured import ConfiguredPolicy


def policy_of_algorithm(algo: Any) -> Policy:
    policy = _copied(algo)
    policy.envs_in_use = envs_in_use(algo)
    return policy


def envs_in_use(algo: Any) -> set[int]:
    """The ids of the unwrapped envs that the algorithm steps in this process."""
    runners = [r for r in (algo.env_runner, algo.eval_env_runner) if getattr(r, "env", None)]
    return {id(env.unwrapped) for r in runners for env in getattr(vector_of(r), "envs", ())}


def _copied(algo: Any) -> ConfiguredPolicy:
    if not algo.config.enable_env_runner_and_connector_v2:
        worker = algo.env_runner
        # The worker's own `get_state` would empty its filters' buffers.
        states = {
            name: copy.deepcopy(worker.policy_map[name].get_state()) for name in worker.policy_map
        }
        mapping = (algo.eval_env_runner or worker).policy_mapping_fn
        return OldStackPolicy(algo.config, algo.iteration, states, mapping)
    states = copy.deepcopy({name: own.get_state() for name, own in pipelines_of(algo).items()})
    modules = _built(*_learners_modules(algo))
    return ModulePolicy(algo.config, algo.iteration, modules, states, sampled_steps(algo.metrics))


def policy_of_module(module: Any) -> Policy:
    return BareModules(_built(*prediction.described(module.unwrapped())))


def _learners_modules(algo: Any) -> Any:
    if (learner := local_learner(algo)) is not None:
        return prediction.described_modules(learner)
    mailbox = Mailbox(actor_manager(algo.learner_group))
    answers = mailbox.call(mailbox.indexes()[:1], prediction.described_modules)
    if not answers or isinstance(answers[0], Failure):
        reason = answers[0] if answers else "No learner is alive."
        raise UnsupportedError(f"The weights could not be copied, so give a checkpoint. {reason}")
    return answers[0]


def _built(kind: Any, arguments: Any, state: Any) -> Any:
    module = kind(*arguments[0], **arguments[1])
    module.set_state(state)
    return module
