"""One episode, and one agent's part in it."""

from __future__ import annotations

import hashlib
import operator
import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError, NotFoundError, UnsupportedError
from ..figures.episode import channels, default_channels, episode_figure
from ..figures.style import as_plotly
from ..formats.video import write_video
from ..model.columns import Array, Columns, Dense, Path
from ..model.packet import ACTION, ENV_T, FRAME, INFO, OBS, REWARD, STATE, TERMINATED, TRUNCATED
from ..model.rows import to_values
from ..model.sequences import as_sequence
from ..store.crashes import Crash, crash_of
from ..store.index import ENV_CLOCK, PHASES, STATUSES
from ..store.snapshot import Rows, Snapshot, Steps
from ..tables.steps import step_table
from ..tables.timeline import Timeline
from .step import Step
from .videos import video_frames

if TYPE_CHECKING:
    import plotly.graph_objects as go


class _Record:
    """The steps on one clock, frozen when the record was made."""

    def __init__(self, snapshot: Snapshot, clock: int) -> None:
        self._snapshot, self._clock = snapshot, clock

    @property
    def id(self) -> str:
        """RLlib's id of the episode."""
        return self._snapshot.episodes["id"][0].decode()

    @cached_property
    def observations(self) -> Any:
        """The T + 1 observations, the first from the reset."""
        return self._read(self._arrivals, OBS)

    @cached_property
    def actions(self) -> Any:
        """The T actions that the env received."""
        return self._read(self._steps.after, ACTION)

    @cached_property
    def rewards(self) -> Array:
        """The T rewards that the env paid."""
        return self._read(self._steps.after, REWARD) if len(self._steps) else np.zeros(0)

    @cached_property
    def infos(self) -> list[Any]:
        """The T + 1 infos. `infos[t + 1]` came back from action t."""
        rows = self._arrivals
        return [info or {} for info in to_values(rows.columns(INFO), INFO, len(rows))]

    @cached_property
    def states(self) -> Any:
        """The T + 1 results of `attach`'s `state` function, or None if there are none."""
        return self._optional(self._arrivals.columns(STATE), STATE)

    @cached_property
    def frames(self) -> Any:
        """The T + 1 rendered frames, or None if the episode was not rendered."""
        return self._optional(self._frame_columns(), FRAME)

    def to_dataframe(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """Make the episode's step table.

        Args:
            columns: Groups or single columns. By default it has all but the images.

        Returns:
            One row for each step, or with several agents for each decision.

        Examples:
            >>> ins.episodes[0].to_dataframe(["obs", "reward"])
        """
        return step_table(self._steps.snapshot, columns)

    def __getitem__(self, t: int) -> Any:
        """The `Step` at this place in `actions`. With several agents, a dict of those who decide."""
        count = len(self._steps)
        if isinstance(t, bool) or not hasattr(t, "__index__"):
            raise ArgumentError(
                f"An episode takes the number of a step, not {t!r}. to_dataframe() gives several."
            )
        if not -count <= t < count:
            raise NotFoundError(f"There is no step {t} in an episode of {count:,} steps.")
        return self._step(operator.index(t) % count)

    def plot(self, columns: Iterable[str] | None = None) -> go.Figure:
        """Draw observations, actions, rewards, infos and states on one time axis.

        Args:
            columns: Groups or single columns. By default it draws a few of each kind.

        Returns:
            A plotly figure.

        Examples:
            >>> ins.episodes[0].plot(["obs[2]", "action"])
        """
        timeline = Timeline.of(self._steps.snapshot, columns)
        shown = default_channels(timeline) if columns is None else list(channels(timeline))
        return as_plotly(episode_figure(timeline, shown, self._agents_shown()))

    @cached_property
    def _steps(self) -> Steps:
        if self._snapshot.gaps:
            raise NotFoundError(
                f"The folder has only the summary of episode {self.id}: its steps were thinned out "
                "or are damaged. episodes.filter('missing_steps == 0') gives the whole ones."
            )
        return self._snapshot.on_clock(self._clock)

    @cached_property
    def _arrivals(self) -> Rows:
        if len(self._steps):
            return self._steps.arrivals()
        own = np.flatnonzero(self._snapshot.segments["agent"] == self._clock)
        return self._snapshot.first_rows(own[:1])

    @cached_property
    def _ends(self) -> list[Array]:
        return [self._steps.ends_with(bit) for bit in (TERMINATED, TRUNCATED)]

    @cached_property
    def _times(self) -> Array:
        """The env step of each of an agent's observations, or -1 for one that has not come yet."""
        clock = self._arrivals.column(ENV_T)
        assert isinstance(clock, Dense)
        return np.where(clock.mask(), clock.values, -1)

    def _step(self, place: int) -> Any:
        return Step(
            int(self._steps.segments["t"][0]) + place,
            self.observations[place],
            self.actions[place],
            float(self.rewards[place]),
            self.observations[place + 1],
            bool(self._ends[0][place]),
            bool(self._ends[1][place]),
            self.infos[place + 1],
            *(None if values is None else values[place] for values in (self.states, self.frames)),
        )

    def _agents_shown(self) -> list[Hashable] | None:
        return None if self._clock == ENV_CLOCK else [self._snapshot.agents[self._clock]]

    def _frame_columns(self) -> Columns:
        return self._arrivals.columns(FRAME)

    def _read(self, rows: Rows, root: Path) -> Any:
        return as_sequence(rows.columns(root), root, len(rows))

    def _optional(self, columns: Columns, root: Path) -> Any:
        if not any(column.mask().any() for column in columns.values()):
            return None
        return as_sequence(columns, root, len(self._arrivals))


class AgentEpisode(_Record):
    """One agent's decisions in a multi-agent episode. T counts those decisions."""

    @property
    def agent_id(self) -> Hashable:
        """The env's name for the agent."""
        return self._snapshot.agents[self._clock]

    @property
    def module_id(self) -> Hashable:
        """The module that chose its actions."""
        return self._snapshot.modules[self._own("module")[np.argmax(self._own("length") > 0)]]

    @property
    def episode_return(self) -> float:
        """All that the agent was paid in the held steps."""
        return float(self._own("reward").sum())

    @property
    def status(self) -> str:
        """How the agent's part ended; until it has, the episode's status."""
        ending = int(np.bitwise_or.reduce(self._own("ending")))
        if ending & (TERMINATED | TRUNCATED):
            return "terminated" if ending & TERMINATED else "truncated"
        return STATUSES[self._snapshot.episodes["status"][0]]

    def __len__(self) -> int:
        return len(self._steps)

    def to_dataframe(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """Make the agent's step table.

        Args:
            columns: Groups or single columns. By default it has all but the images.

        Returns:
            One row for each of the agent's decisions.

        Examples:
            >>> for agent in ins.episodes[0].agents.values():
            ...     print(agent.to_dataframe(["action", "reward"]))
        """
        table = super().to_dataframe(columns)
        return table[table["agent_id"] == self.agent_id].reset_index(drop=True)

    def __repr__(self) -> str:
        return (
            f"<AgentEpisode {self.agent_id!r}: {len(self)} decisions, "
            f"return {self.episode_return:g}, {self.status}>"
        )

    def _own(self, field: str) -> Array:
        segments = self._snapshot.segments
        return segments[field][segments["agent"] == self._clock]

    def _frame_columns(self) -> Columns:
        # Frames are kept once, on the env's clock.
        if ENV_T not in self._arrivals.paths:
            return {}
        env, clock = self._snapshot.on_clock(ENV_CLOCK), self._arrivals.column(ENV_T)
        assert isinstance(clock, Dense)
        rows = np.where(clock.mask(), clock.values - env.segments["t"][0], len(env)).clip(0)
        return {path: c.take(rows) for path, c in env.arrivals().columns(FRAME).items()}


class Episode(_Record):
    """An episode of T env steps, as it was when it was taken from the recording."""

    def __init__(self, snapshot: Snapshot) -> None:
        # One that has none of its steps keeps its summary.
        super().__init__(snapshot.consecutive() or snapshot, ENV_CLOCK)

    @property
    def missing_steps(self) -> int:
        """How many of its steps this lacks, because its folder was thinned or is damaged."""
        return self._field("missing") if "missing" in self._snapshot.episodes else 0

    @property
    def status(self) -> str:
        """`running`, `terminated`, `truncated`, or `abandoned` if RLlib dropped it unfinished."""
        return STATUSES[self._field("status")]

    @cached_property
    def crash(self) -> Crash | None:
        """The `action`, `error` and `traceback` of the exception that ended it, if the env raised."""
        return crash_of(self._snapshot)

    @property
    def episode_return(self) -> float:
        """The sum of the rewards of the held steps, over all agents."""
        return self._field("return")

    @property
    def iteration(self) -> int:
        """The iteration that sampled its first step."""
        return self._field("iteration")

    @property
    def phase(self) -> str:
        """`train`, `eval`, `offline` or `branch`."""
        return PHASES[self._field("phase")]

    @property
    def from_start(self) -> bool:
        """False if its first steps came before `attach`, or were evicted."""
        return self._field("from_start")

    @property
    def t_started(self) -> int:
        """The number of its first held step, which is 0 if it is held `from_start`."""
        starts = self._snapshot.segments["t"]
        return int(starts[0]) if len(starts) else 0

    @cached_property
    def agents(self) -> Mapping[Hashable, AgentEpisode]:
        """Each agent's record. Empty for a single-agent episode."""
        snapshot = self._snapshot
        codes = [c for c in np.unique(snapshot.segments["agent"]).tolist() if c != ENV_CLOCK]
        return MappingProxyType({snapshot.agents[c]: AgentEpisode(snapshot, c) for c in codes})

    def to_video(
        self, path: str | os.PathLike[str], *, fps: float | None = None, env: Any = None
    ) -> None:
        """Write a video with a frame for each step.

        It shows the recorded frames, or else the image observations, or else a replay as
        `Inspector.render` makes one.

        Args:
            path: A file that ends in .gif, or in .mp4, which needs the extra `video`.
            fps: Frames a second, by default 20.
            env: As `rollout` takes it. With it, the video is always a replay in that env.

        Examples:
            >>> ins.episodes.worst()[0].to_video("worst.gif", fps=10)
        """
        write_video(self._video_frames(env), len(self) + 1, path, fps)

    def _video_frames(self, env: Any) -> Iterator[Array]:
        yield from video_frames(self, Timeline.of(self._snapshot), env)

    def __len__(self) -> int:
        return self._field("length")

    def __eq__(self, other: object) -> bool:
        # Files may number their episodes 0, 1, 2, so an id alone says little.
        return (
            isinstance(other, Episode)
            and (self.id, len(self)) == (other.id, len(other))
            and self._snapshot.gaps == other._snapshot.gaps
            and (self._snapshot.gaps or self._has_steps_of(other))
        )

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        agents = f", agents {list(self.agents)}" if self.agents else ""
        return (
            f"<Episode {self.id}: {len(self)} steps, return {self.episode_return:g}, "
            f"{self.status}, {self.phase} iteration {self.iteration}{agents}>"
        )

    def _step(self, place: int) -> Any:
        if not self.agents:
            return super()._step(place)
        acting = ((name, agent) for name, agent in self.agents.items() if len(agent))
        return {
            name: agent._step(int(own))
            for name, agent in acting
            for own in np.flatnonzero(agent._times[:-1] == self.t_started + place)
        }

    def _has_steps_of(self, other: Episode) -> bool:
        paid_alike = np.array_equal(self.rewards, other.rewards, equal_nan=True)
        return paid_alike and self._digest == other._digest

    @cached_property
    def _digest(self) -> bytes:
        """Of its observations and actions. Their dtype does not count, and NaN equals NaN."""
        digest = hashlib.sha256()
        table = self.to_dataframe(["obs", "action"]).filter(regex="^(obs|action)")
        for value in table.to_numpy(object).flat:
            cell = np.asarray(value)
            numeric = cell.dtype.kind in "biuf"
            digest.update(cell.astype(float).tobytes() if numeric else repr(value).encode())
        return digest.digest()

    def _field(self, name: str) -> Any:
        return self._snapshot.episodes[name][0].item()

    def _read(self, rows: Rows, root: Path) -> Any:
        if root != REWARD and self.agents:
            raise UnsupportedError(
                "In a multi-agent episode, observations and actions belong to the agents. "
                f"Take one from episode.agents, which has {list(self.agents)}."
            )
        return super()._read(rows, root)
