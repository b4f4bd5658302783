"""Shapes the old API stack's trajectories on the worker, where advantages and n-step sums are made.

Each row's `infos` entry gets a note with the info that the row's action returned. A column of its
own would not do: RLlib cannot join batches unless all of them have it, and a worker or a replay
buffer may hold batches from before and after.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import tree
from gymnasium.spaces import unflatten

from ....capture.patches import Patches
from ....model.columns import Array
from ....model.report import Report
from ...remote import wire
from ...remote.rewards import OBSERVATIONS, RewardFunction, asked_for, env_action, new_reward
from .policies import ONLY_AGENT, PolicyHooks

# The keys of the note. Both hold plain values, since Ray's own pickling carries them.
RETURNED = "rlinspect_returned"
REWARD_FAULT = "rlinspect_reward_fault"
_COLUMNS = {"obs": "obs", "next_obs": "new_obs", "action": "actions"}


@contextmanager
def shaping(worker: Any, reward: RewardFunction | None, report: Report) -> Iterator[None]:
    patches = Patches()
    patches.wrap(worker.sampler._env_runner_obj, "_process_observations", partial(_copying, report))
    policies = PolicyHooks(
        worker,
        lambda own, name, policy: own.wrap(
            policy, "postprocess_trajectory", partial(_postprocess, reward, report, (name, policy))
        ),
    )
    try:
        yield
    finally:
        policies.undo()
        patches.undo()


def _copying(report: Report, process: Callable[..., Any], *, infos: Any, **rest: Any) -> Any:
    """RLlib keeps the env's own info objects, which the env may change later."""
    consequence = "An info could not be copied, so your functions see what it later became."
    with report.guarded("true-infos", consequence):
        infos = copy.deepcopy(infos)
    return process(infos=infos, **rest)


def _postprocess(
    reward: RewardFunction | None,
    report: Report,
    owner: tuple[str, Any],
    postprocess: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    noted = None
    # RLlib's sampler passes the batch, the other agents' batches and the episode.
    if len(args) == 3 and args[2] is not None:
        consequence = "rlinspect failed to shape a trajectory, which keeps the env's rewards."
        with report.guarded("shaping", consequence):
            noted = _shape(reward, owner, args[0], args[2])
    done = postprocess(*args, **kwargs)
    if noted is not None and done.count == len(noted):
        done["infos"] = noted
    return done


def _shape(
    reward: RewardFunction | None, owner: tuple[str, Any], batch: Any, episode: Any
) -> Array:
    """Change the batch's rewards, and return its infos with their notes."""
    number = batch["agent_index"][0]
    agent = next(a for a in episode.get_agents() if episode.agent_index(a) == number)
    # RLlib's column is one step early.
    returned = [info or {} for info in (*batch["infos"][1:], episode.last_info_for(agent))]
    steps, note = steps_of(batch), {}
    if reward is not None:
        asked = asked_for(reward)
        more = (_more(asked, owner, agent, batch, row) for row in range(batch.count))
        shaped = [new_reward(reward, *step) for step in zip(batch["rewards"], returned, more)]
        if faults := [result for result in shaped if not isinstance(result, float)]:
            note[REWARD_FAULT] = wire.dumps(faults[0])
        else:
            batch["rewards"] = np.array(shaped, np.float32)
    # Keys of mixed types make RLlib fail, and its own info of a reset has numbers for keys.
    noted = [
        {str(key): value for key, value in (own or {}).items()} | note | {RETURNED: (step, info)}
        for own, step, info in zip(batch["infos"], steps, returned)
    ]
    return np.array(noted)


def _more(
    asked: list[str], owner: tuple[str, Any], agent: Any, batch: Any, row: int
) -> dict[str, Any]:
    """What a reward function asks of a step, in the env's units."""
    (policy_id, policy), found = owner, {}
    for name in asked:
        if name in _COLUMNS:
            found[name] = tree.map_structure(itemgetter(row), batch[_COLUMNS[name]])
        if name == "action":
            found[name] = _env_action(found[name], policy)
        elif name in OBSERVATIONS and hasattr(policy.observation_space, "original_space"):
            flat = not policy.config["_disable_preprocessor_api"]
            found[name] = (
                unflatten(policy.observation_space.original_space, found[name])
                if flat
                else found[name]
            )
    found |= {"module_id": policy_id, "agent_id": None if agent == ONLY_AGENT else agent}
    return {name: found[name] for name in asked}


def _env_action(action: Any, policy: Any) -> Any:
    """By default, a batch holds the parts of a Dict or Tuple action end to end in one array."""
    struct = policy.action_space_struct
    if tree.is_nested(struct) and not tree.is_nested(action):
        spaces = tree.flatten(struct)
        parts = np.split(action, np.cumsum([math.prod(space.shape) for space in spaces])[:-1])
        leaves = [part.astype(s.dtype).reshape(s.shape)[()] for part, s in zip(parts, spaces)]
        action = tree.unflatten_as(struct, leaves)
    return env_action(action, policy.action_space, policy.config)


def steps_of(batch: Any) -> list[tuple[int, ...]]:
    """What tells each row from the others. RLlib shuffles every column but `infos`."""
    columns = (dict.get(batch, name, [0] * batch.count) for name in ("eps_id", "agent_index", "t"))
    return list(zip(*(np.asarray(column).tolist() for column in columns)))
