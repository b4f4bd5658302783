"""Train batches as the user sees them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..errors import ArgumentError, NotFoundError, UnsupportedError, suggestion
from ..figures.batch_figures import (
    distribution_figure,
    history_figure,
    values_figure,
    why_no_distribution,
)
from ..figures.style import as_plotly
from ..model.batch import ModuleBatch, StoredBatch
from ..store.store import Store
from ..tables.batch_table import (
    batch_table,
    describe,
    explained_variance,
    statistics_table,
    value_columns,
)
from ..tables.steps import column_names

if TYPE_CHECKING:
    import plotly.graph_objects as go


class Batch:
    """What one update of one learner trained on, after all connectors and before any shuffling.

    Where a call takes `module_id`, a batch with one module needs none.
    """

    def __init__(self, stored: StoredBatch) -> None:
        self._stored = stored

    @property
    def iteration(self) -> int:
        """The iteration in which the loss first saw it."""
        return self._stored.iteration

    @property
    def module_ids(self) -> list[Hashable]:
        """The modules that it trained."""
        return [module.module_id for module in self._stored.modules]

    def __len__(self) -> int:
        return sum(module.block.rows for module in self._stored.modules)

    def to_dataframe(self, columns: Iterable[str] | None = None) -> pd.DataFrame:
        """Make a table of what the loss saw.

        Args:
            columns: Groups or single columns. Images come only when they are named.

        Returns:
            One row for each batch row, with RLlib's tensors, the `episode_id` and `t` that it came
            from, and its `kind`: step, bootstrap or padding.

        Examples:
            >>> rows = ins.batches[-1].to_dataframe()
            >>> rows.query("kind == 'step'").nlargest(5, "advantages")
        """
        names = None if columns is None else column_names(columns)
        tables = [batch_table(module, names) for module in self._stored.modules]
        return pd.concat(tables, ignore_index=True)

    def describe(self, module_id: Hashable = None) -> pd.DataFrame:
        """Sum up each column of the batch.

        Args:
            module_id: Which module's part, if there are several.

        Returns:
            A row for each column, with its shape, type and spread. `in_batch` is false for what
            RLlib computed and did not put in the batch.

        Examples:
            >>> ins.batches[-1].describe()
        """
        return describe(self._module(module_id))

    def explained_variance(self, module_id: Hashable = None) -> float | None:
        """Measure how well the value estimates fit their targets.

        Args:
            module_id: Which module's part, if there are several.

        Returns:
            1 for a perfect fit, and 0 for one no better than the mean. None if the batch has no
            targets.

        Examples:
            >>> ins.batches[-1].explained_variance()
        """
        return explained_variance(self._module(module_id))

    def plot(self, column: str, module_id: Hashable = None) -> go.Figure:
        """Draw a histogram of one column, over the rows that are steps.

        Args:
            column: A numeric column, as `describe` lists it.
            module_id: Which module's part, if there are several.

        Returns:
            A plotly figure.

        Raises:
            ArgumentError: The batch has no such column.

        Examples:
            >>> ins.batches[-1].plot("advantages")
        """
        module = self._module(module_id)
        if (figure := distribution_figure(module, column)) is None:
            if column in module.tensors:
                raise ArgumentError(
                    f"The column {column!r} {why_no_distribution(module, column)}, so it has no "
                    "histogram. describe() gives what is known of it."
                )
            raise _no_column(column, value_columns(module))
        return as_plotly(figure)

    def plot_values(self, module_id: Hashable = None) -> go.Figure:
        """Draw the value estimates against their targets.

        Args:
            module_id: Which module's part, if there are several.

        Returns:
            A plotly figure.

        Raises:
            UnsupportedError: The batch has no value targets, as with DQN and SAC.

        Examples:
            >>> ins.batches[-1].plot_values()
        """
        if (figure := values_figure(self._module(module_id))) is None:
            raise UnsupportedError(
                "This batch has no value targets. For DQN and SAC, plot('td_error')."
            )
        return as_plotly(figure)

    def __repr__(self) -> str:
        return f"<Batch of iteration {self.iteration}: {len(self):,} rows for {self.module_ids}>"

    def _module(self, module_id: Hashable) -> ModuleBatch:
        return self._stored.modules[self.module_ids.index(_chosen(module_id, self.module_ids))]


class Batches(Sequence[Batch]):
    """The recent train batches, oldest first."""

    def __init__(self, store: Store, held: Sequence[StoredBatch] | None = None) -> None:
        self._store = store
        with store.lock:
            self._held = list(store.batches.held if held is None else held)

    def __len__(self) -> int:
        return len(self._held)

    def __iter__(self) -> Iterator[Batch]:
        return map(Batch, self._held)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Batches(self._store, self._held[key])
        if not hasattr(key, "__index__"):
            raise ArgumentError(
                f"Batches takes an index or a slice, such as -1 for the newest, not {key!r}."
            )
        if not -len(self) <= key < len(self):
            cure = (
                f"Use 0 to {len(self) - 1}."
                if self._held
                else "Train until the learner has updated."
            )
            raise NotFoundError(f"There is no batch {key} among {len(self)} batches. {cure}")
        return Batch(self._held[key])

    def statistics(self) -> pd.DataFrame:
        """Sum up the batches since attaching, also those that are no longer held.

        Returns:
            Each column's mean, spread and extremes, by iteration and module.

        Examples:
            >>> ins.batches.statistics().query("column == 'advantages'")
        """
        with self._store.lock:
            return statistics_table(self._store.batches)

    def plot(self, column: str, module_id: Hashable = None) -> go.Figure:
        """Draw how one column moved over training.

        Args:
            column: A numeric column, as `statistics` lists it.
            module_id: Which module's, if there are several.

        Returns:
            A plotly figure.

        Raises:
            ArgumentError: The batches have no such column.

        Examples:
            >>> ins.batches.plot("value_targets")
        """
        table = self.statistics()
        if column not in set(table["column"]):
            raise _no_column(column, table["column"].unique())
        table = table[table["module_id"] == _chosen(module_id, list(table["module_id"].unique()))]
        return as_plotly(history_figure(table[table["column"] == column], column))

    def __repr__(self) -> str:
        if not self._held:
            return "<Batches: none>"
        first, last = self._held[0].iteration, self._held[-1].iteration
        return f"<Batches: {len(self)} from iterations {first} to {last}>"


def _chosen(module_id: Hashable, known: list[Hashable]) -> Hashable:
    if module_id is None and len(known) == 1:
        return known[0]
    if module_id not in known:
        raise ArgumentError(f"module_id={module_id!r} names no module here. Give one of {known}.")
    return module_id


def _no_column(name: str, known: Iterable[str]) -> ArgumentError:
    known = list(known)
    return ArgumentError(
        f"The batches have no numeric column {name!r}.{suggestion(name, known)} They have {known}."
    )
