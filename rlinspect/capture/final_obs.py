"""What a vector env says of an episode's end, when the same call has already reset the env."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..model.packet import INFO, under
from ..model.report import Report
from ..model.rows import Row

# Gymnasium's keys, now and before its version 1.0. Beside them, the info is that of the reset.
_GYMNASIUMS = "final_obs", "final_observation"
# Beside that of Stable-Baselines3 and SuperSuit, it is that of the episode's last step.
_FINAL_OBS = *_GYMNASIUMS, "terminal_observation"
_FINAL_INFO = (*INFO, "final_info")
_OF_THE_END = {_FINAL_INFO, *((*INFO, key) for key in _FINAL_OBS)}


class Ending(NamedTuple):
    obs: Any
    # The info of the episode's last step, and all that is known of the reset.
    last: Row
    first: Row


def final_observations(info: Mapping[str, Any] | None) -> dict[str, Any]:
    """By the key that each is under."""
    return {key: obs for key in _FINAL_OBS if (obs := (info or {}).get(key)) is not None}


def split_ending(info: Mapping[str, Any] | None, extras: Row, shown: Any, report: Report) -> Ending:
    """The arguments are one env's parts of the call. `extras` has a copy of `info`."""
    found = final_observations(info)
    if not found:
        report.notice(
            "final-obs",
            "The vector env resets in the step that ends an episode, and does not give that "
            "episode's last observation. So the last next_obs of each episode is the first "
            "observation of the next. To record the true one, put it in info['final_obs'].",
        )
    obs = next(iter(found.values()), shown)
    rest = {path: value for path, value in extras.items() if path[:2] not in _OF_THE_END}
    if found.keys().isdisjoint(_GYMNASIUMS) and "final_info" not in (info or {}):
        last = {path: rest.pop(path) for path in list(rest) if under(path, INFO)}
    else:
        last = {(*INFO, *p[2:]): value for p, value in extras.items() if under(p[:-1], _FINAL_INFO)}
    return Ending(obs, last, rest)
