"""The rows of episode Parquet: MessagePack of `SingleAgentEpisode.get_state()`."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import msgpack
import numpy as np

from ..model.trajectory import Trajectory
from . import limits
from .errors import ContentError, located
from .pickles import Pickles
from .plain import data_dtype
from .records import add_together
from .transitions import Transitions

# The key in `custom_data` under which `write` keeps the actions that the env received.
_ENV_ACTIONS = "env_actions"
# RLlib's reader wants these, and takes None for each.
_EMPTY_FIELDS = (
    "agent_id",
    "module_id",
    "multi_agent_episode_id",
    "_observation_space",
    "_action_space",
    "_start_time",
    "_last_step_time",
)

_dtype = functools.lru_cache(64)(data_dtype)


def state_of(episode_id: str, trajectory: Trajectory) -> dict[str, Any]:
    """RLlib trains on a file's actions as they are, so the module's own take the env's place."""
    outputs = {name: _buffer(values) for name, values in trajectory.model_outputs.items()}
    chosen, received = outputs.pop("action", None), _buffer(trajectory.actions)
    return {
        "id_": episode_id,
        "observations": _buffer(trajectory.observations),
        "actions": chosen or received,
        "rewards": _buffer(trajectory.rewards),
        "infos": _buffer(trajectory.infos, finalized=False),
        "extra_model_outputs": outputs or None,
        "is_terminated": trajectory.terminated,
        "is_truncated": trajectory.truncated,
        "t_started": trajectory.t,
        "t": trajectory.t + len(trajectory),
        "custom_data": {_ENV_ACTIONS: received} if chosen else {},
    } | dict.fromkeys(_EMPTY_FIELDS)


def _buffer(data: Any, finalized: bool = True) -> dict[str, Any]:
    return {"data": data, "lookback": 0, "finalized": finalized, "space": None}


def add_states(packed: Sequence[bytes], into: Transitions, where: Callable[[int], str]) -> None:
    def add(episodes: Sequence[dict[str, list[Any]]]) -> None:
        batch: dict[str, list[Any]] = defaultdict(list)
        for episode in episodes:
            for name, values in episode.items():
                batch[name] += values
        into.add(batch)

    numbered = []
    for index, item in enumerate(packed):
        with located(where(index)):
            episode = _unpack(item, into.pickles)
        if episode["rewards"]:
            numbered.append((where(index), episode))
    for _, alike in itertools.groupby(numbered, lambda pair: _layout(pair[1])):
        places, episodes = zip(*alike)
        add_together(episodes, add, places.__getitem__)


def _layout(episode: dict[str, list[Any]]) -> Hashable:
    return (tuple(episode), *(getattr(episode[k][0], "shape", ()) for k in ("obs", "actions")))


def _unpack(item: bytes, pickles: Pickles) -> dict[str, list[Any]]:
    try:
        hook = functools.partial(_from_msgpack_numpy, pickles)
        state = msgpack.unpackb(item, object_hook=hook, strict_map_key=False)
        if "agent_episodes" in state:
            raise ContentError("it is a MultiAgentEpisode, which RLlib's offline data cannot hold.")
        return _as_batch(state)
    except ContentError:
        raise
    except (msgpack.StackError, RecursionError):
        raise limits.too_deep() from None
    except KeyError as error:
        raise ContentError(f"the episode has no {error}.") from error
    except (ValueError, TypeError, IndexError, AttributeError) as error:
        raise ContentError(f"it is not an episode that RLlib packed ({error!r:.200}).") from error


def _from_msgpack_numpy(pickles: Pickles, found: dict[Any, Any]) -> Any:
    """What `msgpack_numpy.decode` does, but that would unpickle an array of objects."""
    if b"nd" not in found:
        return complex(found[b"data"]) if b"complex" in found else found
    if found.get(b"kind") == b"O":
        return pickles.loads(found[b"data"])
    values = np.frombuffer(found[b"data"], _dtype(found[b"type"]))
    return values.reshape(found[b"shape"]) if found[b"nd"] else values[0]


def _as_batch(state: dict[str, Any]) -> dict[str, list[Any]]:
    rewards, actions = _rows(state["rewards"]), _rows(state["actions"])
    observations, steps = _rows(state["observations"]), len(rewards)
    infos = _rows(state["infos"]) or [None] * (steps + 1)
    outputs = {k: _rows(v) for k, v in (state.get("extra_model_outputs") or {}).items() if v}
    received = (state.get("custom_data") or {}).get(_ENV_ACTIONS)
    if received is not None:
        outputs["action"], actions = actions, _rows(received)
    if not steps:
        return {"rewards": []}
    for name, values, extra in (
        ("observations", observations, 1),
        ("infos", infos, 1),
        ("actions", actions, 0),
        *((key, values, 0) for key, values in outputs.items()),
    ):
        if len(values) != steps + extra:
            raise ContentError(
                f"the episode has {steps:,} rewards, so it needs {steps + extra:,} {name}, "
                f"but has {len(values):,}."
            )
    start, quiet = state.get("t_started") or 0, [False] * (steps - 1)
    return {str(key): values for key, values in outputs.items()} | {
        "obs": observations[:-1],
        "new_obs": observations[1:],
        "actions": actions,
        "rewards": rewards,
        "infos": infos[1:],
        "infos_before": infos[:1] + [None] * (steps - 1),
        "terminateds": [*quiet, bool(state["is_terminated"])],
        "truncateds": [*quiet, bool(state["is_truncated"])],
        "t": list(range(start, start + steps)),
        "eps_id": [state["id_"]] * steps,
    }


def _rows(buffer: Any) -> list[Any]:
    """The values in a lookback buffer, less those that repeat the chunk before."""
    if not isinstance(buffer, dict) or "lookback" not in buffer:
        return list(buffer)
    data = buffer["data"]
    rows = _unbatched(data) if buffer.get("finalized") else data
    space = buffer.get("space")
    if space and space.get("space") in ("tuple", "dict"):
        rows = [_with_tuples(row, space) for row in rows]
    return list(rows[buffer["lookback"] :])


def _unbatched(data: Any) -> list[Any]:
    if isinstance(data, dict):
        return [dict(zip(data, row)) for row in zip(*map(_unbatched, data.values()), strict=True)]
    if isinstance(data, list):
        return list(zip(*map(_unbatched, data), strict=True))
    limits.require_size(len(data) * 100)
    return list(data)


def _with_tuples(value: Any, space: dict[str, Any]) -> Any:
    """MessagePack turns a Tuple space's values into lists."""
    if space["space"] == "tuple" and isinstance(value, list):
        return tuple(map(_with_tuples, value, space["spaces"]))
    if space["space"] == "dict" and isinstance(value, dict):
        return {key: _with_tuples(item, space["spaces"][key]) for key, item in value.items()}
    return value
