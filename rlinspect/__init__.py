"""See the episodes and batches of a live RLlib run in Jupyter.

>>> ins = rlinspect.attach(algo)
>>> algo.train()
>>> ins.episodes.best(5).to_dataframe()
"""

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
from .opening import browse, load, read
from .status import Status
from .training import Run

__all__ = [
    "AgentEpisode",
    "ArgumentError",
    "Batch",
    "Batches",
    "Comparison",
    "DetachedError",
    "Episode",
    "Episodes",
    "FileError",
    "Finding",
    "Findings",
    "Inspector",
    "MissingFileError",
    "NotFoundError",
    "RLInspectError",
    "RLInspectWarning",
    "Run",
    "Status",
    "UnsupportedError",
    "UserFunctionError",
    "attach",
    "browse",
    "load",
    "load_ipython_extension",
    "read",
]

if (_shell := _running_shell()) is not None:
    load_ipython_extension(_shell)
