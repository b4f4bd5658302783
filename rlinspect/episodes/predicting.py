"""Lays what a policy says about an episode beside its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..model.columns import Array, Column, Dense, Path, concat
from ..model.packet import ACTION, ENV_T, MODEL, MODEL_ACTION, MODEL_OBS, OBS, under
from ..model.values import to_values
from ..store.snapshot import Rows
from ..tables.cells import add_named, to_pandas
from ..tables.steps import key_columns
from .episode import AgentEpisode, Episode
from .plain import PlainEpisode, PlainTrack

# From an episode in the modules' units and its phase, to each agent's arrays with one row a step.
Policy = Callable[[PlainEpisode, str], list[dict[str, Array]]]


def predicted_columns(episode: Episode, policy: Policy) -> dict[str, Column]:
    """Columns for the rows of the episode's `decisions()`."""
    agents: list[Episode | AgentEpisode] = [*episode.agents.values()] or [episode]
    records = [record for record in agents if len(record._steps)]
    tracks = [_model_track(record) for record in records]
    if not tracks:
        return {}
    parts: list[dict[str, Column]] = []
    processed = any(record._steps.before.columns(MODEL_OBS) for record in records)
    for outputs in policy(PlainEpisode(episode.id, tracks, processed=processed), episode.phase):
        parts.append({})
        for name, values in outputs.items():
            add_named(parts[-1], (name,), Dense(values))
    return {
        name: concat([named.get(name, len(track)) for track, named in zip(tracks, parts)])
        for name in dict.fromkeys(name for named in parts for name in named)
    }


def prediction_table(episode: Episode, policy: Policy) -> pd.DataFrame:
    table = key_columns(episode._snapshot.decisions())
    del table["iteration"], table["phase"]
    table.update(
        (name, to_pandas(column)) for name, column in predicted_columns(episode, policy).items()
    )
    order = np.argsort(table.get("env_t", table["t"]), kind="stable")
    return pd.DataFrame(table).take(order).reset_index(drop=True)


def _model_track(record: Episode | AgentEpisode) -> PlainTrack:
    """The steps as a runner left them in its episode, with lists for batches."""
    before, after = record._steps.before, record._steps.after
    observations = _model_view(before, MODEL_OBS, OBS)
    names = dict.fromkeys(path[1] for path in after.paths if under(path, MODEL))
    outputs = {
        name: _values(after, (*MODEL, name))
        for name in names
        if (*MODEL, name) not in (MODEL_OBS, MODEL_ACTION)
    }
    track = PlainTrack(
        # No module saw the last observation, so it has no model view. No row needs it either.
        [*observations, observations[-1]],
        _model_view(after, MODEL_ACTION, ACTION),
        record.rewards,
        record.infos,
        terminated=record.status == "terminated",
        truncated=record.status == "truncated",
        t=int(record._steps.t()[0]),
        model_outputs={
            str(name): values
            for name, values in outputs.items()
            if all(value is not None for value in values)
        },
    )
    if isinstance(record, AgentEpisode):
        track.agent, track.module = record.agent_id, record.module_id
        track.env_t = np.array(_values(before, ENV_T)) if ENV_T in before.paths else None
    return track


def _model_view(rows: Rows, model: Path, env: Path) -> list[Any]:
    return _values(rows, model if rows.columns(model) else env)


def _values(rows: Rows, root: Path) -> list[Any]:
    return to_values(rows.columns(root), root, len(rows))
