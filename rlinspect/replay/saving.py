"""A buffer's contents as the parts of a replay file."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..formats.replay_file import Part, write_replay
from ..model.columns import Array, Columns, Dense, Path
from ..model.packet import ACTION, ENV_T, MODEL, OBS, REWARD
from ..model.values import leaves
from ..store.store import Store
from .recorded import Recorded, info_columns
from .rows import Rows

if TYPE_CHECKING:
    from ..rllib.buffers.contents import AnyContents
    from ..rllib.buffers.tracks import Held, Track
    from ..rllib.conversion import Units

_STEPS_PER_PART = 10_000


def save(path: str | os.PathLike[str], contents: AnyContents, store: Store, units: Units) -> None:
    helds = [held for held in contents.helds() if any(t.size for t in held.tracks.values())]
    header = {
        "buffer": type(contents.buffer).__name__,
        "capacity": contents.capacity,
        "alpha": contents.alpha,
        "episodes": [
            {
                "id": next(iter(held.tracks.values())).episode_id,
                "copy": held.copy,
                "phase": held.phase,
                "pinned": held.pinned,
            }
            for held in helds
        ],
    }

    def as_text(column: str, kind: str) -> None:
        store.report.notice(
            f"replay-text:{column}",
            f"{column} holds a {kind}, which a replay file keeps as text, since it holds no pickles.",
        )

    contents.locate(contents.tracks())
    numbers = {held: number for number, held in enumerate(helds)}
    parts = (_part(tracks, numbers, contents, store, units) for tracks in _alike(helds))
    write_replay(path, header, parts, as_text)


def _alike(helds: Sequence[Held]) -> Iterator[list[Track]]:
    """Tracks that have the same columns, a few at a time."""
    waiting: dict[Any, list[Track]] = defaultdict(list)
    steps: dict[Any, int] = defaultdict(int)
    for held in helds:
        for track in (track for track in held.tracks.values() if track.size):
            kind = (track.agent, track.module, track.output_names)
            waiting[kind].append(track)
            steps[kind] += track.size
            if steps[kind] >= _STEPS_PER_PART:
                del steps[kind]
                yield waiting.pop(kind)
    yield from waiting.values()


def _part(
    tracks: list[Track], numbers: dict[Held, int], contents: AnyContents, store: Store, units: Units
) -> Part:
    plains = [track.plain(track.evicted, len(track)) for track in tracks]
    steps: dict[Path, list[Array]] = defaultdict(list)
    arrivals: dict[Path, list[Array]] = defaultdict(list)
    for plain in plains:
        own = {
            REWARD: plain.rewards,
            **({} if plain.env_t is None else {ENV_T: plain.env_t}),
            **dict(leaves(plain.actions, ACTION)),
            **dict(leaves(plain.model_outputs, MODEL)),
        }
        for path, values in own.items():
            steps[path].append(values)
        for path, values in leaves(plain.observations, OBS):
            arrivals[path].append(values)
    rows = Rows.of(tracks)
    marks = {
        "removed": rows.per_step(lambda track: track.removed, bool),
        "made_terminal": rows.per_step(lambda track: track.made_terminal(), bool),
        "times_sampled": rows.per_step(lambda track: track.counts, np.int32),
        "iteration": rows.per_step(lambda track: track.iterations(), int),
        "priority": rows.pick(contents.priorities(tracks)),
    }
    steps |= {(name,): [values] for name, values in marks.items()}
    lengths = np.array([track.size for track in tracks])
    return Part(
        [
            {
                "episode": numbers[track.held],
                "agent": track.agent,
                "module": track.module,
                "t": plain.t,
                "length": len(plain),
                "terminated": plain.terminated,
                "truncated": plain.truncated,
            }
            for track, plain in zip(tracks, plains)
        ],
        _joined(steps),
        _joined(arrivals) | info_columns([info for plain in plains for info in plain.infos]),
        Recorded(rows, store).arrivals(lengths, with_observations=units.changes_observations),
    )


def _joined(pieces: dict[Path, list[Array]]) -> Columns:
    """Model outputs that are not numbers are left out; no learner reads them."""
    return {
        path: Dense(np.concatenate(arrays))
        for path, arrays in pieces.items()
        if path[:1] != MODEL or all(array.dtype.kind in "biuf" for array in arrays)
    }
