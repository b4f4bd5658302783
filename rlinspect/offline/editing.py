"""`ins.offline`: adds and removes the datasets of a built offline algorithm."""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..errors import ArgumentError, DetachedError, UnsupportedError
from ..formats.errors import MissingFileError
from ..rllib.data_argument import listed
from . import sources
from .dataset import Dataset, Datasets
from .saving import load_datasets, save_datasets

if TYPE_CHECKING:
    from ..rllib.connection import Connection
    from ..rllib.datasets.feeding import Feed

# By algorithm, since a change outlives the inspector that made it.
_CHANGED: weakref.WeakKeyDictionary[Any, list[Dataset]] = weakref.WeakKeyDictionary()


class Offline:
    """The datasets that a BC, MARWIL or CQL trains on.

    A change is all or nothing, and holds from the next `train()`. Weights, optimizer state and the
    iteration count carry on.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: list[Dataset] | None = _CHANGED.get(connection.algo)

    @property
    def datasets(self) -> Datasets:
        """Each dataset with its size and returns. The config's files are read on first use."""
        if self._known is None:
            self._known = self._configured()
        return Datasets(self._known)

    def add(self, data: Any, *, name: str | None = None, units: str | None = None) -> Datasets:
        """Train on more data. Every step is drawn equally often, whichever dataset it is in.

        Args:
            data: A file, folder or glob in any of RLlib's formats, `Episodes`, RLlib episodes, a
                step table, a Minari dataset, or a list of these. A file that is in use already is
                read again, and adding a folder leaves such files in the datasets that have them.
            name: What `datasets` and `remove` call it. By default, its path.
            units: "env" if its actions are as the env received them, "module" if they are as the
                module chose them. By default a file is taken as the config's own files are, and all
                else as the env's.

        Returns:
            The datasets as they now are.

        Raises:
            ArgumentError: The data has no steps, or does not fit the spaces. Nothing is changed.

        Examples:
            >>> ins.offline.add("d.json")
        """
        if units not in (None, "env", "module"):
            raise ArgumentError(f"units={units!r} is not understood. Give 'env' or 'module'.")
        items = listed(data)
        with self._connection.gap:
            datasets = list(self._require().datasets)
            example = datasets[0].episodes[0]
            for path in filter(sources.is_path, items):
                notify = self._connection.store.report.notice
                datasets = sources.with_path(
                    datasets, path, self._feed.column_names, name, units, notify
                )
            rest = [item for item in items if not sources.is_path(item)]
            found = sources.from_memory(rest, lambda some: self._feed.read(some, example), units)
            for episodes, known in found:
                if episodes._set.column("length").any():
                    added = Dataset(str(name or "episodes"), episodes, units=known)
                    datasets = sources.with_added(datasets, added)
            if datasets == self._known:
                raise ArgumentError(
                    "The data has no steps to add. Sample first, or widen the filter."
                )
            return self._change(datasets)

    def remove(self, data: Any) -> Datasets:
        """Stop training on some data. Its files stay, and so must one dataset.

        Args:
            data: A path, a dataset or its name, some episodes, or a list of these.

        Returns:
            The datasets as they now are.

        Examples:
            >>> ins.offline.remove(ins.offline.datasets[0].episodes.worst(2))
        """
        with self._connection.gap:
            datasets = list(self._require().datasets)
            for item in listed(data):
                datasets = sources.without(datasets, item, self._feed.column_names)
            return self._change(datasets)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Note the datasets, since a checkpoint knows only the config's.

        Args:
            path: The folder for the note, such as one beside the checkpoint.

        Examples:
            >>> ins.offline.save("datasets")
        """
        save_datasets(self.datasets, path)

    def load(self, path: str | os.PathLike[str]) -> Datasets:
        """Train on just the datasets that `save` noted.

        Args:
            path: The folder that `save` was given.

        Returns:
            The datasets as they now are.

        Raises:
            FileError: The folder or one of its datasets is missing or damaged.

        Examples:
            >>> ins.offline.save("datasets")
            >>> ins.offline.load("datasets")
        """
        with self._connection.gap:
            return self._require()._change(load_datasets(path, self._feed.column_names))

    def __repr__(self) -> str:
        return f"Offline data of {self._connection.title}\n{self.datasets!r}"

    def _require(self) -> Offline:
        title = self._connection.title
        if self._connection.closed:
            raise DetachedError("The inspector was detached. Use rlinspect.attach(algo).offline.")
        if not self._connection.trains_offline:
            raise UnsupportedError(
                f"{title} samples its data, and reads none from files. ins.offline is for BC, MARWIL "
                "and CQL; to give data to DQN or SAC, use ins.replay.add."
            )
        if reason := self._feed.unsupported():
            raise UnsupportedError(
                f"The datasets of {title} cannot be changed: {reason}. Build a new algorithm with "
                "all the data, and give it this one's weights."
            )
        return self

    @cached_property
    def _feed(self) -> Feed:
        # Imported here, so that importing rlinspect loads neither Ray nor torch.
        from ..rllib.datasets.feeding import Feed

        return Feed(self._connection)

    def _configured(self) -> list[Dataset]:
        files = {str(path): self._feed.in_use(path) for path in self._feed.inputs}
        if not any(files.values()):
            raise MissingFileError(
                f"The config's input, {', '.join(files)}, no longer holds a file that RLlib would "
                "read. Put its files back."
            )
        return [
            sources.from_files(name, own, self._feed.column_names, origin="config")
            for name, own in files.items()
            if own
        ]

    def _change(self, datasets: Sequence[Dataset]) -> Datasets:
        datasets = [dataset for dataset in datasets if len(dataset.episodes)]
        if not datasets:
            raise ArgumentError(
                "That would leave the algorithm with no data, so nothing was removed. Add the new "
                "data first."
            )
        example = (self._known or datasets)[0].episodes[0]
        for dataset in reversed(datasets):
            try:
                if not dataset._prepared:
                    dataset._prepared.extend(
                        self._feed.prepare(dataset.episodes, dataset.units, example)
                    )
            except ArgumentError as error:
                raise ArgumentError(f"{dataset.name} does not fit the algorithm: {error}") from None
        self._feed.switch_to([dataset._prepared for dataset in datasets])
        self._known = _CHANGED[self._connection.algo] = datasets
        self._connection.store.changed()
        return Datasets(datasets)
