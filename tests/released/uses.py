"""What a user's program reads. A release and today's code run the same lines of it."""

import inspect

from gymnasium import spaces

import rlinspect
from tests.offline import marked
from tests.support import configs
from tests.support.envs import COME_AND_GO, TOGETHER, Game, Ledger


def _game(make, script, **options):
    agents = sorted({agent for step in script for agent in step.get("shown", ())})
    return configs.per_agent(make(Game, {"script": script, "uid": 1}, **options), agents)


def _dqn(config, buffer):
    return config.training(replay_buffer_config=configs.BUFFERS[buffer])


RECORDED = {
    "single": lambda: configs.ppo(Ledger, {"uid": 1, "action_space": spaces.Box(0, 2, (2,))}, 24),
    "multi": lambda: _game(configs.ppo, COME_AND_GO, batch=16),
}
WITH_A_BUFFER = {
    "prioritized": lambda: _dqn(configs.dqn(Ledger, {"uid": 1}, 24), "prioritized"),
    "multi": lambda: _dqn(_game(configs.dqn, TOGETHER, steps=24), "multi"),
    "old_stack": lambda: configs.old_dqn(Ledger, {"uid": 1}, 24),
}


def offline_config(folder):
    return marked.old_stack([marked.write_json(folder / "configured.json", 9)])


def recording_tables(ins):
    return {
        "steps": ins.episodes.to_dataframe(),
        "summary": ins.episodes.summary(),
        "curve": ins.learning_curve(),
        "batch": ins.batches[-1].to_dataframe(),
        "statistics": ins.batches.statistics(),
    }


def dataset_tables(datasets):
    return {
        "list": datasets.to_dataframe(),
        **{d.name: d.episodes.to_dataframe() for d in datasets},
    }


def signatures():
    """By dotted name, each public call's parameters as (name, kind, default). None if it has none."""
    found = {}
    for name in rlinspect.__all__:
        value = getattr(rlinspect, name)
        # Users make none of the classes but this one.
        made = inspect.isfunction(value) or name == "TuneCallback"
        found[name] = _parameters(value) if made else None
        own = [base for base in getattr(value, "__mro__", ()) if "rlinspect" in base.__module__]
        # A callback's on_* methods are for Tune to call.
        for member in {
            key for base in own for key in vars(base) if not key.startswith(("_", "on_"))
        }:
            method = getattr(value, member)
            found[f"{name}.{member}"] = _parameters(method) if inspect.isfunction(method) else None
    return dict(sorted(found.items()))


def _parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]
