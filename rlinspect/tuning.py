"""`TuneCallback`. Importing this file imports Ray."""

from __future__ import annotations

from typing import Any

from .inspector import Inspector
from .options import checked_options, with_defaults
from .rllib.trials import TrialGatherer
from .store.store import Store


class TuneCallback(TrialGatherer):
    """Records every trial of a Tuner, for `RunConfig(callbacks=[cb])`. It takes `attach`'s options.

    Attributes:
        inspector: All trials, with a `trial` column. It fills while `fit()` runs.
    """

    def __init__(self, **attach_options: Any) -> None:
        self._given = attach_options
        options = with_defaults(checked_options("TuneCallback", **attach_options))
        self.inspector = Inspector(Store(options.memory), title="Tune trials")
        super().__init__(self.inspector._store, options)

    def __deepcopy__(self, _: Any) -> TuneCallback:
        # A Tuner copies its RunConfig, and a copy would fill an inspector that nobody holds.
        return self

    def __getstate__(self) -> dict[str, Any]:
        # A Tuner pickles its callbacks to disk; the recording stays out of that.
        return {"given": self._given}

    def __setstate__(self, state: dict[str, Any]) -> None:
        TuneCallback.__init__(self, **state["given"])

    def __repr__(self) -> str:
        return f"<TuneCallback with {len(self.inspector.episodes):,} episodes>"
