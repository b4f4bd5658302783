"""Reads a checkpoint's config, weights and connector states, and builds no algorithm. It unpickles."""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.utils.checkpoints import try_import_msgpack
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.tune import Checkpoint

from ...errors import RLInspectError, suggestion
from ...formats.errors import FileError, MissingFileError
from ...formats.paths import is_checkpoint, is_remote, local_path
from ...play.policy import Policy
from ...tracebacks import summary
from ..new_stack.player import ModulePolicy
from ..old_stack.player import OldStackPolicy
from ..prediction import sampled_steps
from .live import policy_of_module

_CONSTRUCTOR = "class_and_ctor_args.pkl"


def policy_in(given: Any) -> Policy:
    """`given` is a path, a URI or one of Tune's checkpoints."""
    if isinstance(given, Checkpoint) or is_remote(given):
        checkpoint = given if isinstance(given, Checkpoint) else Checkpoint(given)
        with checkpoint.as_directory() as folder:
            return policy_in(folder)
    path = local_path(given).resolve()
    _require_checkpoint(path)
    try:
        return _new_stack(path) if (path / _CONSTRUCTOR).exists() else _old_stack(path)
    except RLInspectError:
        raise
    except Exception as error:
        lacks_code = isinstance(error, (ImportError, AttributeError))
        cure = (
            "It needs the code that it was trained with, and a close version of Ray."
            if lacks_code
            else "It may be damaged or half copied."
        )
        raise FileError(f"The checkpoint {path} does not open: {summary(error)}. {cure}") from error


def _require_checkpoint(path: Path) -> None:
    if not path.exists():
        beside = [other.name for other in path.parent.glob("*")]
        raise MissingFileError(f"There is no checkpoint {path}.{suggestion(path.name, beside)}")
    if not is_checkpoint(path):
        inside = sorted(file.parent for file in path.glob("*/algorithm_state.*"))
        such_as = f" The last one in it is {inside[-1]}." if inside else ""
        raise FileError(
            f"{path} is not a checkpoint. Give the folder that algo.save() or Tune wrote.{such_as}"
        )


def _load(folder: Path, stem: str) -> Any:
    if (packed := folder / f"{stem}.msgpack").exists():
        return try_import_msgpack(error=True).unpackb(packed.read_bytes(), strict_map_key=False)
    return pickle.loads((folder / f"{stem}.pkl").read_bytes())


def _new_stack(path: Path) -> Policy:
    made = pickle.loads((path / _CONSTRUCTOR).read_bytes())
    if issubclass(made["class"], RLModule):
        return policy_of_module(_module_in(path))
    if not issubclass(made["class"], Algorithm):
        raise FileError(f"{path} is only a part of a checkpoint. Give the algorithm's folder.")
    config = AlgorithmConfig.from_state(made["ctor_args_and_kwargs"][0][0])
    config.algo_class = made["class"]
    # Without a local runner, the algorithm holds the connectors itself.
    runner = next(
        (path / n for n in ("env_runner", "eval_env_runner") if (path / n).exists()), None
    )
    states: dict[str, dict[str, Any]] = {}
    for name in ("env_to_module", "module_to_env"):
        for home in filter(None, (runner, path)):
            for folder in home.glob(f"{name}_connector/*/"):
                if folder.is_dir() and (state := _load(folder, "state")):
                    states[name] = states.get(name, {}) | {folder.name: state}
    state = _load(path, "algorithm_state")
    modules = _module_in(path / "learner_group/learner/rl_module")
    return ModulePolicy(config, state["training_iteration"], modules, states, _steps(state))


def _module_in(folder: Path) -> Any:
    # RLlib's `from_checkpoint` would hide a missing class behind a module with no weights.
    made = pickle.loads((folder / _CONSTRUCTOR).read_bytes())
    args, kwargs = made["ctor_args_and_kwargs"]
    module = made["class"](*args, **kwargs)
    module.restore_from_path(folder)
    return module


def _steps(state: dict[str, Any]) -> int:
    metrics = MetricsLogger(root=True)
    metrics.set_state(state["metrics_logger"])
    return sampled_steps(metrics)


def _old_stack(path: Path) -> Policy:
    state = _load(path, "algorithm_state")
    config = state["algorithm_class"].get_default_config().update_from_dict(state["config"])
    policy_ids = state["worker"]["policy_ids"]
    folders = {name: path / "policies" / name for name in policy_ids}
    states = {name: _load(own, "policy_state") for name, own in folders.items() if own.exists()}
    mapping = state.get("eval_policy_mapping_fn") or state["worker"]["policy_mapping_fn"]
    return OldStackPolicy(config, state["training_iteration"], states, mapping)
