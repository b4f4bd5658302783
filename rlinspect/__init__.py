"""See the episodes and batches of a live RLlib run in Jupyter.

>>> ins = rlinspect.attach(algo)
>>> algo.train()
>>> ins.episodes.best(5).to_dataframe()
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from .namespace import running_shell as _running_shell

if TYPE_CHECKING:
    from .attaching import attach
    from .checks import Finding, Findings
    from .episodes import AgentEpisode, Episode, Episodes
    from .episodes.batches import Batch, Batches
    from .episodes.comparison import Comparison
    from .episodes.step import Step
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
    from .offline import Dataset, Datasets, Offline
    from .opening import browse, load, read
    from .recording import record
    from .replay import Edit, Replay
    from .rolling_out import rollout
    from .status import Status
    from .store.crashes import Crash
    from .training import Run
    from .tuning import TuneCallback
    from .whatif import Branches

__all__ = [
    "AgentEpisode",
    "ArgumentError",
    "Batch",
    "Batches",
    "Branches",
    "Comparison",
    "Crash",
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
    "Step",
    "TuneCallback",
    "UnsupportedError",
    "UserFunctionError",
    "attach",
    "browse",
    "load",
    "load_ipython_extension",
    "read",
    "record",
    "rollout",
]

# A name's module is loaded on first use, so that importing rlinspect loads no other library.
_NAMES_BY_MODULE = {
    "attaching": "attach",
    "checks": "Finding Findings",
    "episodes": "AgentEpisode Episode Episodes",
    "episodes.batches": "Batch Batches",
    "episodes.comparison": "Comparison",
    "episodes.step": "Step",
    "errors": "ArgumentError DetachedError NotFoundError RLInspectError RLInspectWarning "
    "UnsupportedError UserFunctionError",
    "formats.errors": "FileError MissingFileError",
    "inspector": "Inspector",
    "magic": "load_ipython_extension",
    "offline": "Dataset Datasets Offline",
    "opening": "browse load read",
    "recording": "record",
    "replay": "Edit Replay",
    "rolling_out": "rollout",
    "status": "Status",
    "store.crashes": "Crash",
    "training": "Run",
    "tuning": "TuneCallback",
    "whatif": "Branches",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names.split():
                globals()[name] = getattr(_import_module(f".{module}", __name__), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]


if (_shell := _running_shell()) is not None:
    _shell.magics_manager.register_lazy("rlinspect", __name__)
