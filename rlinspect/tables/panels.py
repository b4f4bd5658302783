"""Which numbers the Training view draws together. Callers hold the store's lock."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from ..model.measurements import LEARNER_METRIC
from ..model.recording import Line
from ..store.info_totals import COUNT
from ..store.store import Store
from .history import column_curve

RETURN = "return"
# By panel, RLlib's names for it in its algorithms and on both API stacks. The first that exists counts.
_LEARNER_PANELS = {
    "entropy": ("entropy",),
    "KL divergence": ("mean_kl_loss", "kl"),
    "policy loss": ("policy_loss", "pi_loss", "actor_loss"),
    "value loss": ("vf_loss", "qf_loss", "critic_loss", "mean_td_error"),
    "explained variance": ("vf_explained_var",),
    "mean Q": ("qf_mean", "mean_q"),
}
# Where users' callbacks log, less what RLlib logs there itself.
_USERS_METRIC = re.compile(
    r"(env_runners/)?(custom_metrics/.+|(?!num_|episodes?_|env_to_module|env_(reset|step)_|module_to_env"
    r"|rlmodule_|time(stamp|steps_|_)|agent_timesteps|weights_seq_no|sample$|done$|pid$"
    r"|training_iteration|iterations_since|mean_num_|last_target_update|offline_)[^/]+)"
)
_OWN_SHOWN = 3
_MAX_LINES = 16


def choices(store: Store) -> list[str]:
    """The learner's usual numbers, users' own, the infos' totals, and then all other metrics."""
    metrics = _metric_names(store)
    totals = (name for series in store.info_totals for name in store.info_totals.names(series))
    infos = sorted({name for name in totals if not name.startswith(COUNT)})
    own = filter(_USERS_METRIC.fullmatch, metrics)
    return list(
        dict.fromkeys([RETURN, "length", *_learner_panels(metrics), *own, *infos, *metrics])
    )


def usual(store: Store) -> list[str]:
    metrics = _metric_names(store)
    own = [name for name in metrics if _USERS_METRIC.fullmatch(name)]
    return [RETURN, *_learner_panels(metrics), *own[:_OWN_SHOWN]]


def lines_of(store: Store, panel: str) -> list[Line]:
    """`panel` is one of `choices`, or any column that `learning_curve` takes."""
    metrics = _metric_names(store)
    modules = _learner_panels(metrics).get(panel) or ({panel: ""} if panel in metrics else None)
    if modules is None:
        table = column_curve(store, "episode_return" if panel == RETURN else panel)
        names = table["phase"] + " " + table["trial"] if "trial" in table else table["phase"]
        groups = table.groupby(names, sort=False)
        return [Line(str(n), g["iteration"].to_numpy(), g["mean"].to_numpy()) for n, g in groups][
            :_MAX_LINES
        ]
    lines = []
    for trial in store.metrics:
        iterations, found, columns = store.metrics.get(trial, list(modules))
        for name, values in zip(found, columns.T):
            whose = [modules[name]] * (len(modules) > 1) + [trial] * bool(trial)
            known = ~np.isnan(values)
            lines.append(Line(" ".join(whose), iterations[known], values[known]))
    return lines[:_MAX_LINES]


def _metric_names(store: Store) -> list[str]:
    return sorted({name for trial in store.metrics for name in store.metrics.names(trial)})


def _learner_panels(metrics: Iterable[str]) -> dict[str, dict[str, str]]:
    """By panel, its metrics with the module of each."""
    by_kind: dict[str, dict[str, str]] = {}
    for match in filter(None, map(re.compile(f"{LEARNER_METRIC}([^/]+)").fullmatch, metrics)):
        by_kind.setdefault(match[2], {})[match[0]] = match[1]
    return {
        panel: by_kind[found[0]]
        for panel, kinds in _LEARNER_PANELS.items()
        if (found := [kind for kind in kinds if kind in by_kind])
    }
