"""See the episodes and batches of a live RLlib run in Jupyter.

>>> ins = rlinspect.attach(algo)
>>> algo.train()
>>> ins.episodes.best(5).to_dataframe()
"""

from typing import TYPE_CHECKING, Any

from .attaching import attach
from .checks import Finding, Findings
from .episodes import AgentEpisode, Episode, Episodes
from .episodes.batches import Batch, Batches
from .episodes.comparison import Comparison
from .errors import (
    ArgumentError,
    DetachedError,
    NotFoundError,
    RLInspectError,
    RLInspectWarning,
    UnsupportedError,
    UserFunctionError,
)
from .formats.errors import FileError, MissingFileError
from .inspector import Inspector
from .magic import load_ipython_extension
from .namespace import running_shell as _running_shell
from .offline import Dataset, Datasets, Offline
from .opening import browse, load, read
from .replay import Edit, Replay
from .status import Status
from .training import Run

if TYPE_CHECKING:
    from .tuning import TuneCallback

__all__ = [
    "AgentEpisode",
    "ArgumentError",
    "Batch",
    "Batches",
    "Comparison",
    "Dataset",
    "Datasets",
    "DetachedError",
    "Edit",
    "Episode",
    "Episodes",
    "FileError",
    "Finding",
    "Findings",
    "Inspector",
    "MissingFileError",
    "NotFoundError",
    "Offline",
    "RLInspectError",
    "RLInspectWarning",
    "Replay",
    "Run",
    "Status",
    "TuneCallback",
    "UnsupportedError",
    "UserFunctionError",
    "attach",
    "browse",
    "load",
    "load_ipython_extension",
    "read",
]


def __getattr__(name: str) -> Any:
    # Its base class is Ray's, so it is loaded only when it is asked for.
    if name == "TuneCallback":
        from .tuning import TuneCallback

        return TuneCallback
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if (_shell := _running_shell()) is not None:
    load_ipython_extension(_shell)
