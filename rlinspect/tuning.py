"""`TuneCallback`. Importing this file imports Ray."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from .checks import Checker
from .disk.folder import Folder, address_of, claimed
from .disk.writer import Writer
from .inspector import Inspector
from .opening import load
from .options import DEFAULTS, UNSEEN_MEMORY, checked_options, with_defaults
from .rllib.trials import TrialGatherer
from .store.store import Store

_TITLE = "Tune trials"


class TuneCallback(TrialGatherer):
    """Records every trial of a Tuner. Its `inspector` has them all, with a `trial` column.

    Args:
        **attach_options: Those of `attach`. With `path`, each trial writes its own folder there from
            its own process.

    Examples:
        >>> from ray import tune
        >>> callback = rlinspect.TuneCallback(sample_rate=0.2)
        >>> run_config = tune.RunConfig(callbacks=[callback])
    """

    _writer: Writer | None

    def __init__(self, **attach_options: Any) -> None:
        self.__setstate__({"given": attach_options})
        claimed(self._given.get("path"))

    @cached_property
    def inspector(self) -> Inspector:
        """All trials, with a `trial` column. It fills while `fit()` runs."""
        memory = self._given.get("memory", DEFAULTS["memory"])
        inspector = load(self._address, follow=True, memory=memory)
        inspector._workspace.title = _TITLE
        return inspector

    def setup(self, **_: Any) -> None:
        if not self._address:
            self._tell("recording")
            return
        (root := Folder.at(self._address)).claim()
        # This one tells readers that the sweep is live between two trials too.
        self._writer = Writer(
            root, self._store, Checker(self._store), disk=self._disk, title=_TITLE
        )

    def on_experiment_end(self, **info: Any) -> None:
        super().on_experiment_end(**info)
        if self._writer is not None:
            self._writer.close()
        if not self._address:
            self._tell("")

    def _tell(self, state: str) -> None:
        self.inspector._workspace.sweep = state
        self._store.changed()

    def __deepcopy__(self, _: Any) -> TuneCallback:
        # A Tuner copies its RunConfig, and a copy would fill an inspector that nobody holds.
        return self

    def __getstate__(self) -> dict[str, Any]:
        # A Tuner pickles its callbacks to disk; the recording stays out of that.
        return {"given": self._given}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._given: dict[str, Any] = dict(state["given"])
        options = checked_options("TuneCallback", **self._given)
        address = ""
        if options.get("path") is not None:
            address = self._given["path"] = address_of(options["path"])
            options = checked_options("", memory=UNSEEN_MEMORY, disk=DEFAULTS["disk"]) | options
        first = with_defaults(options)
        self._store = Store(first.memory)
        self._writer = None
        super().__init__(self._store, first, address, options.get("disk", 0))
        if not address:
            self.inspector = Inspector(self._store, title=_TITLE)
            self._tell("waiting")

    def __repr__(self) -> str:
        if self._address:
            return f"<TuneCallback that writes to {Folder.at(self._address)}>"
        return f"<TuneCallback with {len(self.inspector.episodes):,} episodes>"
