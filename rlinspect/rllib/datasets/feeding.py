"""The two stacks behind one interface."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray import cloudpickle

from ...episodes import Episode, Episodes
from ...model.trajectory import EpisodeData
from ..data_argument import listed
from ..new_stack.offline import NewStack
from ..new_stack.offline_units import OfflineConnectorUnits
from ..old_stack.offline import OldStack
from ..old_stack.offline_units import OfflinePolicyUnits
from . import drawing
from .units import OfflineUnits

if TYPE_CHECKING:
    from ..connection import Connection

cloudpickle.register_pickle_by_value(drawing)


class Feed:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stack = (NewStack if connection.new_stack else OldStack)(connection.algo)
        self._watching = False

    def unsupported(self) -> str | None:
        """Why the algorithm's data cannot be changed, if it cannot."""
        if self._connection.algo.config.is_multi_agent:
            return "it is multi-agent"
        if reason := self._stack.unsupported():
            return reason
        # Setting an attribute that RLlib no longer reads would change nothing, and say nothing.
        for name in self._stack.needs():
            try:
                operator.attrgetter(name)(self._connection.algo)
            except AttributeError:
                return f"this version of RLlib lacks {name}"
        return None

    @property
    def inputs(self) -> list[Any]:
        """The paths in the config."""
        return listed(self._connection.algo.config.input_)

    @property
    def column_names(self) -> Mapping[str, str]:
        """The files' own names for RLlib's columns."""
        return self._connection.algo.config.input_read_schema or {}

    def in_use(self, path: Any) -> tuple[Path, ...]:
        """The files that RLlib reads of a path in the config. A folder may have others."""
        return tuple(dict.fromkeys(file.resolve() for file in self._stack.in_use(path)))

    def read(self, data: Any, example: Episode) -> list[EpisodeData]:
        """Step tables and RLlib episodes, checked against the spaces but not converted."""
        return self._units(example).read(data)

    def prepare(self, episodes: Episodes, units: str | None, example: Episode) -> list[Any]:
        """Check the episodes against the spaces, and make what `switch_to` takes of them."""
        return self._stack.prepare(self._units(example).converted(episodes, units))

    def switch_to(self, datasets: Sequence[Sequence[Any]]) -> None:
        self._stack.feed(datasets)
        if not self._watching:
            self._watching, connection = True, self._connection
            connection.patches.wrap(connection.algo, "training_step", self._around_training_step)
            connection.on_close_if_actors_live(self._stack.rest)

    def _units(self, example: Episode) -> OfflineUnits:
        if self._connection.new_stack:
            return OfflineConnectorUnits(self._connection, example)
        return OfflinePolicyUnits(self._connection)

    def _around_training_step(self, step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._connection.guarded():
            self._stack.keep_feeding()
        return step(*args, **kwargs)
