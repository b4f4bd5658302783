"""One source of offline data, and the list of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..episodes import Episodes
from ..errors import NotFoundError, suggestion


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Episodes that an algorithm trains on. `origin` is "config" or "added"."""

    name: str
    episodes: Episodes
    origin: str = "added"
    # Empty for data that came from memory.
    files: tuple[Path, ...] = ()
    # "env" or "module", or None for what `Offline.add` assumes.
    units: str | None = None
    # Ids of the files' episodes that were removed.
    left_out: frozenset[str] = frozenset()
    # The episodes as RLlib takes them, once they have been needed.
    _prepared: list[Any] = field(default_factory=list, init=False)

    @property
    def steps(self) -> int:
        """How many steps it has."""
        return int(self.episodes._set.column("length").sum())

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self.episodes):,} episodes, {self.steps:,} steps>"


class Datasets(Sequence[Dataset]):
    """The datasets at one moment. It takes an index or a name."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._datasets = list(datasets)

    def __len__(self) -> int:
        return len(self._datasets)

    def __iter__(self) -> Iterator[Dataset]:
        return iter(self._datasets)

    def __contains__(self, item: object) -> bool:
        return any(item is dataset or str(item) == dataset.name for dataset in self)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Datasets(self._datasets[key])
        if isinstance(key, (int, np.integer)) and -len(self) <= int(key) < len(self):
            return self._datasets[key]
        named = {dataset.name: dataset for dataset in self}
        if str(key) not in named:
            raise NotFoundError(
                f"There is no dataset {key!r}.{suggestion(key, named)} There are {list(named)}."
            )
        return named[str(key)]

    def to_dataframe(self) -> pd.DataFrame:
        """Make a table of the datasets.

        Returns:
            One row for each. `share` is its part of the steps drawn for training, and the returns
            are those of its whole, finished episodes.

        Examples:
            >>> ins.offline.datasets.to_dataframe()
        """
        total, rows = sum(dataset.steps for dataset in self), []
        for dataset in self:
            episodes = dataset.episodes
            returns = pd.Series(episodes._set.ranked().column("episode_return"))
            rows.append(
                {
                    "name": dataset.name,
                    "origin": dataset.origin,
                    "episodes": len(episodes),
                    "steps": dataset.steps,
                    "share": dataset.steps / total,
                    "return_mean": returns.mean(),
                    "return_min": returns.min(),
                    "return_max": returns.max(),
                }
            )
        return pd.DataFrame(rows)

    def __repr__(self) -> str:
        return self.to_dataframe().to_string(index=False)

    def _repr_html_(self) -> str:
        return self.to_dataframe().to_html(index=False)
