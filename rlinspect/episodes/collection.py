"""A sequence of episodes that narrows into others."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from ..checks import Checker, Findings
from ..checks.own import OwnCheck
from ..errors import ArgumentError, NotFoundError, RLInspectWarning
from ..figures.states import states_figure
from ..figures.style import as_plotly
from ..formats import save_recording, write_episodes
from ..formats.minari_datasets import write_minari
from ..formats.step_file import write_step_file
from ..formats.video import write_video
from ..model.columns import Array
from ..progress import progress_bar
from ..store.store import Store
from ..tables.alignment import FINGERPRINT, as_mask, fingerprint, is_mask
from ..tables.cells import SHORT_ID
from ..tables.episode_set import EpisodeSet
from ..tables.query import callers_variables
from ..tables.state_map import passing_through
from ..tables.steps import column_names, step_table
from . import outer
from .comparison import Comparison
from .episode import Episode
from .sides import Sides

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Episodes(Sequence[Episode]):
    """A read-only sequence of episodes, taking an index, a slice, an id, or a list of either.

    Episodes recorded later do not join it, and evicted ones leave it.
    """

    def __init__(self, members: EpisodeSet | Store) -> None:
        self._set = members if isinstance(members, EpisodeSet) else EpisodeSet(members)
        self._store = self._set.store

    def __len__(self) -> int:
        return len(self._set)

    def __iter__(self) -> Iterator[Episode]:
        return map(Episode, self._set.snapshots())

    def __contains__(self, item: object) -> bool:
        episode_id = item.id if isinstance(item, Episode) else item
        return isinstance(episode_id, str) and self._set.index(episode_id) is not None

    @overload
    def __getitem__(self, key: int | str) -> Episode: ...
    @overload
    def __getitem__(self, key: slice | Iterable[Any]) -> Episodes: ...
    def __getitem__(self, key: Any) -> Episode | Episodes:
        with self._store.lock:
            serials = self._set.serials
            if isinstance(key, slice):
                return self._narrowed(key)
            if isinstance(key, str) or not isinstance(key, Iterable):
                return Episode(self._store.snapshot_with_gaps(serials[[self._index(key)]]))
            if is_mask(key):
                return self._narrowed(self._mask(key))
            keys = list(key)
            if len(keys) == len(serials) and all(isinstance(k, (bool, np.bool_)) for k in keys):
                return self._narrowed(np.array(keys, bool))
            return self._narrowed(np.array(list(dict.fromkeys(self._indexes(keys))), np.intp))

    def summary(self, extra: Iterable[str] | None = None) -> pd.DataFrame:
        """Make a table of the episodes.

        Args:
            extra: More columns, each `sum.`, `mean.`, `min.`, `max.`, `first.` or `last.` and then
                a numeric column of the step table.

        Returns:
            One row for each episode, with its length, its return and the last value of each scalar
            info.

        Examples:
            >>> ins.episodes.summary(["sum.info.cost", "max.obs[0]"])
        """
        with self._store.lock:
            summary = self._set.summary(() if extra is None else column_names(extra, "extra"))
            summary.attrs[FINGERPRINT] = fingerprint(self._set.serials)
            return summary

    def to_dataframe(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """Make the step table of these episodes.

        Args:
            columns: Groups or single columns. By default it has all but the images.

        Returns:
            One row for each step: the env showed `obs`, received `action`, and answered with
            `reward`, `next_obs`, `terminated`, `truncated` and `info.*`.

        Examples:
            >>> ins.episodes.best(5).to_dataframe(["obs", "info.cost"])
        """
        snapshot = self._store.snapshot_with_gaps(self._set.serials)
        self._warn_of_missing_steps()
        return step_table(snapshot, columns)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write the step table without its images, and without holding all of it in memory.

        Args:
            path: The Parquet file, which `rlinspect.read` and pandas open.

        Raises:
            FileError: The file cannot be written.

        Examples:
            >>> ins.episodes.to_parquet("steps.parquet")
        """
        left = int(self._set.column("length").sum())
        with progress_bar("Writing") as advance:

            def written(steps: int) -> None:
                nonlocal left
                advance(steps, left := left - steps)

            write_step_file(self._set.parts(), path, written)
        self._warn_of_missing_steps()

    def filter(self, query_or_function: str | Callable[[Episode], object]) -> Episodes:
        """Narrow the episodes down.

        Args:
            query_or_function: A pandas query over the summary, in which figures such as
                `sum.info.cost` work too and `@name` reads a variable. Or a function of an
                `Episode`.

        Returns:
            The episodes that satisfy it, in their order.

        Raises:
            ArgumentError: The query is not understood, or names no column.

        Examples:
            >>> ins.episodes.filter("length > 20 and sum.info.cost > 1")
            >>> ins.episodes.filter(lambda episode: episode.actions.mean() > 0.5)
        """
        if isinstance(query_or_function, str):
            return Episodes(self._set.matching(query_or_function, callers_variables()))
        if not callable(query_or_function):
            raise ArgumentError(
                "filter() takes a query such as 'length > 100', or a function of an Episode, and "
                f"was given a {type(query_or_function).__name__}."
            )
        chosen = [episode._field("serial") for episode in self if query_or_function(episode)]
        return Episodes(EpisodeSet(self._store, np.array(chosen, np.int64)))

    def best(self, n: int = 1, by: str = "episode_return") -> Episodes:
        """Find the whole, finished episodes with the highest value.

        Args:
            n: How many.
            by: A numeric column of the summary, or a figure such as "sum.info.cost". Episodes that
                have no such value are left out.

        Returns:
            Up to `n` episodes, the highest first.

        Examples:
            >>> ins.episodes.best(5, by="max.obs[0]")
        """
        return Episodes(self._set.ranked(_name(by)).narrowed(slice(_count(n))))

    def worst(self, n: int = 1, by: str = "episode_return") -> Episodes:
        """Find the whole, finished episodes with the lowest value.

        Args:
            n: How many.
            by: As in `best`.

        Returns:
            Up to `n` episodes, the lowest first.

        Examples:
            >>> ins.episodes.worst()[0].plot()
        """
        # One order for both ends, so that they do not overlap where values tie.
        return Episodes(self._set.ranked(_name(by)).narrowed(slice(None, -_count(n) - 1, -1)))

    def matchups(self) -> pd.DataFrame:
        """Count who beat whom in self-play.

        A module wins a whole, finished episode if its agents' returns add up to more than its
        opponent's.

        Returns:
            A row for each `module` and `opponent` that met, with `episodes`, `wins`, `draws` and
            `losses`. Each pair has two rows, one from each side.

        Examples:
            >>> ins.episodes.matchups()
        """
        return self._set.matchups()

    def between(self, module: Hashable, opponent: Hashable) -> Episodes:
        """Find the games behind one row of `matchups()`.

        Args:
            module: One module's id.
            opponent: The other's.

        Returns:
            The whole, finished episodes in which both played.

        Examples:
            >>> ins.episodes.between("main", "random").worst(5, by="module_return.main")
        """
        return Episodes(self._set.between(module, opponent))

    def check(self, *own: Callable[[pd.DataFrame], Any]) -> Findings:
        """Run the checks of env data on just these episodes.

        Args:
            *own: More checks for this call, as `Inspector.add_check` takes them.

        Returns:
            The findings, the worst first.

        Examples:
            >>> ins.episodes.filter("iteration > 1").check()
        """
        checker = Checker(self._store, self._set.serials)
        for function in own:
            checker.add(OwnCheck(function))
        with progress_bar("Checking") as advance:
            return checker.run(advance)

    def compare(self, other: Episodes, names: tuple[str, str] = ("A", "B")) -> Comparison:
        """Put these episodes beside others, to see what differs.

        Args:
            other: The other side, which may be of another recording.
            names: What the two sides are called in tables and plots.

        Returns:
            The comparison. For two rollouts, it also pairs the episodes by their seeds.

        Examples:
            >>> best, worst = ins.episodes.best(5), ins.episodes.worst(5)
            >>> best.compare(worst, ("best", "worst")).differences
        """
        if not isinstance(other, Episodes):
            raise ArgumentError(
                f"compare() takes other Episodes, and was given a {type(other).__name__}. "
                "For example: ins.episodes.best(10).compare(ins.episodes.worst(10))."
            )
        snapshots = self._set.sample(), other._set.sample()
        return Comparison(Sides(*snapshots, names), snapshots, (self._store, other._store))

    def plot_states(
        self,
        x: str,
        y: str,
        *,
        color: str = "visits",
        iteration: int | tuple[int, int] | None = None,
        agent: Hashable = None,
    ) -> go.Figure:
        """Map where the agent goes.

        Args:
            x: The numeric column of the step table that runs across.
            y: The one that runs up.
            color: "visits", "action", "value", or a numeric column whose mean each cell shows.
            iteration: Count only this iteration's steps, or those from the first to the last of a
                pair.
            agent: Count only this agent's steps.

        Returns:
            A plotly heatmap.

        Examples:
            >>> ins.episodes.plot_states("obs[0]", "obs[2]", color="action")
        """
        return as_plotly(
            states_figure(
                self._set.sample(),
                x,
                y,
                color=color,
                iteration=iteration,
                agent=agent,
                store=self._store,
            )
        )

    def passing_through(
        self,
        box: Mapping[str, tuple[float, float]],
        *,
        iteration: int | tuple[int, int] | None = None,
        agent: Hashable = None,
    ) -> Episodes:
        """Find the episodes that visit a region.

        Args:
            box: The lowest and the highest value, for any number of the step table's columns.
            iteration: Count only this iteration's steps, or those from the first to the last of a
                pair.
            agent: Count only this agent's steps.

        Returns:
            The episodes with a step or their final state in the box, edges included.

        Examples:
            >>> ins.episodes.passing_through({"obs[0]": (-1, 0), "obs[2]": (0.1, 0.3)})
        """
        serials = passing_through(self._set.parts(), box, iteration=iteration, agent=agent)
        return Episodes(EpisodeSet(self._store, serials))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write RLlib's episode Parquet, which its offline algorithms train on.

        Args:
            path: The folder for it.

        Raises:
            FileError: It cannot be written.

        Examples:
            >>> ins.episodes.best(50).write("best")
        """
        write_episodes(self._set.snapshot(), path)
        self._warn_of_missing_steps()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write just these episodes as a recording, with no batches.

        Args:
            path: The file, which `rlinspect.load` opens.

        Raises:
            FileError: The file cannot be written.

        Examples:
            >>> ins.episodes.worst(5).save("worst.rlinspect")
        """
        with self._store.lock:
            serials, last = self._set.serials, self._set.column("iteration").max(initial=0)
        title = f"{len(serials):,} episodes"
        save_recording(self._store, path, title=title, iteration=int(last), serials=serials)
        self._warn_of_missing_steps()

    def to_html(self, path: str | os.PathLike[str], *, limit: int | str = "25MB") -> None:
        """Write one file that shows these episodes in a browser, with no Python and no network.

        It has their findings and the run's curves too.

        Args:
            path: The file.
            limit: The most that it may take: bytes, or a size such as "5MB". What does not fit is
                left out, and both the page and a warning say so.

        Examples:
            >>> ins.episodes.best(3).to_html("best.html")
        """
        outer.write_page(self._set, path, limit)

    def to_video(
        self, path: str | os.PathLike[str], *, fps: float | None = None, env: Any = None
    ) -> None:
        """Write these episodes one after another, as `Episode.to_video` writes one.

        Args:
            path: A file that ends in .mp4 or .gif.
            fps: Frames a second, by default 20.
            env: As `rollout` takes it, to draw a replay in that env.

        Raises:
            ArgumentError: There is no episode, or the ending is another.

        Examples:
            >>> ins.episodes.worst(2).to_video("worst.gif")
        """
        if not len(self):
            raise ArgumentError("There is no episode to make a video of. Widen the filter.")
        left = count = int(self._set.column("length").sum()) + len(self)
        with progress_bar("Writing", "frames") as advance:

            def pictures() -> Iterator[Array]:
                nonlocal left
                for episode in self:
                    yield from episode._video_frames(env)
                    advance(len(episode) + 1, left := left - len(episode) - 1)

            write_video(pictures(), count, path, fps)

    def to_minari(self, dataset_id: str) -> Any:
        """Write a dataset to Minari's local folder. This needs the extra `minari`.

        Each agent's part of a multi-agent episode becomes an episode.

        Args:
            dataset_id: An id that is not taken, such as "cartpole/best-v0".

        Returns:
            The `MinariDataset`.

        Examples:
            >>> ins.episodes.best(10).to_minari("cartpole/best-v0")
        """
        dataset = write_minari(self._set.snapshot(), self._store.facts, dataset_id)
        self._warn_of_missing_steps()
        return dataset

    def pin(self) -> Episodes:
        """Keep these episodes from eviction. Pinned ones may take 60% of `memory`.

        Returns:
            These episodes.

        Examples:
            >>> ins.episodes.worst(3).pin()
        """
        self._store.set_pinned(self._set.serials, pinned=True)
        return self

    def unpin(self) -> Episodes:
        """Let these episodes be evicted again.

        Returns:
            These episodes.

        Examples:
            >>> ins.episodes.filter("pinned").unpin()
        """
        self._store.set_pinned(self._set.serials, pinned=False)
        return self

    def __repr__(self) -> str:
        with self._store.lock:
            lengths, returns = self._set.column("length"), self._set.column("episode_return")
            if not len(lengths):
                return "<Episodes: none>"
            return (
                f"<Episodes: {len(lengths):,} with {lengths.sum():,} steps, "
                f"returns {returns.min():g} to {returns.max():g}>"
            )

    def _repr_html_(self) -> str:
        with self._store.lock:
            more = f"<p>The first 10 of {len(self):,} episodes.</p>" if len(self) > 10 else ""
            return self[:10].summary().to_html(max_cols=20) + more

    def _warn_of_missing_steps(self) -> None:
        if self._store.on_disk and (missing := int(self._set.column("missing_steps").sum())):
            warnings.warn(
                f"The result lacks {missing:,} steps of these episodes, which their folder no longer "
                "has. The summary's column missing_steps says whose they are.",
                RLInspectWarning,
                stacklevel=3,
            )

    def _narrowed(self, picks: Array | slice) -> Episodes:
        return Episodes(self._set.narrowed(picks))

    def _mask(self, flags: pd.Series) -> Array:
        if flags.index.name == "episode_id":
            return as_mask(flags, pd.Index(self._set.column("episode_id")), "The mask")
        return as_mask(
            flags, pd.RangeIndex(len(self)), "The mask", table=fingerprint(self._set.serials)
        )

    def _indexes(self, keys: list[Any]) -> list[int]:
        keys = [key.id if isinstance(key, Episode) else key for key in keys]
        by_id = self._set.indexes({key for key in keys if isinstance(key, str)})
        return [by_id[k] if isinstance(k, str) and k in by_id else self._index(k) for k in keys]

    def _index(self, key: Any) -> int:
        count = len(self)
        if isinstance(key, str):
            if (found := self._set.index(key)) is not None:
                return found
            if len(key) >= SHORT_ID and len(alike := self._set.starting_with(key)) == 1:
                return int(alike[0])
            evicted = " It may have been evicted; pin() prevents that." * bool(
                self._store.evictions
            )
            raise NotFoundError(
                f"None of these {count:,} episodes has the id {key!r}. "
                f"summary() lists their ids.{evicted}"
            )
        if isinstance(key, (bool, np.bool_)) or not hasattr(key, "__index__"):
            raise ArgumentError(
                f"Episodes takes an index, a slice, an episode id or a list of them, not {key!r}."
            )
        index = operator.index(key)
        if not -count <= index < count:
            cure = (
                f"Use 0 to {count - 1}."
                if count
                else "Train or evaluate first, or widen the filter."
            )
            raise NotFoundError(f"There is no episode {index} among {count:,} episodes. {cure}")
        return index % count


def _count(n: Any) -> int:
    if isinstance(n, bool) or not isinstance(n, (int, np.integer)) or n < 0:
        raise ArgumentError(f"n={n!r} is not a number of episodes. Give 0 or more, such as 5.")
    return int(n)


def _name(by: Any) -> str:
    if not isinstance(by, str):
        raise ArgumentError(
            f"by={by!r} is not a column's name, such as 'length' or 'sum.info.cost'."
        )
    return by
