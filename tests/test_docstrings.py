"""Each public call says what it takes and gives, and its example runs."""

import doctest
import inspect
import re

import pytest

import rlinspect
from tests.support import readers_runs

# Only IPython, Tune and rlinspect itself call these.
NOT_FOR_USERS = ("load_ipython_extension", "TuneCallback.", "Status.of")
RUNS = {
    readers_runs.off_policy: ("Replay.",),
    readers_runs.offline: ("Offline.", "Datasets."),
    readers_runs.self_play: (
        "AgentEpisode.",
        "Comparison.for_agent",
        "Episodes.between",
        "Episodes.matchups",
    ),
}


def public_calls():
    calls = {rlinspect.TuneCallback: "TuneCallback"}
    for name in rlinspect.__all__:
        value = getattr(rlinspect, name)
        own = inspect.getmembers(value) if inspect.isclass(value) else [("", value)]
        for key, call in own:
            ours = inspect.isfunction(call) and call.__module__.startswith("rlinspect")
            if ours and not key.startswith("_") and not f"{name}.{key}".startswith(NOT_FOR_USERS):
                calls[call] = call.__qualname__
    return calls


def run_for(name):
    found = (run for run, starts in RUNS.items() if name.startswith(starts))
    return next(found, readers_runs.on_policy)


def test_every_argument_and_result_is_described():
    lacking = []
    for call, name in public_calls().items():
        text, signature = inspect.getdoc(call), inspect.signature(call)
        arguments = re.findall(r"^    \**(\w+): ", text, re.MULTILINE)
        lacking += [
            (name, n) for n in signature.parameters.keys() - {"self", "unknown", *arguments}
        ]
        gives = inspect.isfunction(call) and signature.return_annotation != "None"
        sections = ["Examples:", *["Returns:"] * gives]
        lacking += [(name, section) for section in sections if section not in text]
    assert lacking == []


@pytest.mark.parametrize("run", [readers_runs.on_policy, *RUNS], ids=lambda run: run.__name__)
def test_the_examples_run(build, tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    algo = build(run(tmp_path))
    ins = rlinspect.attach(algo)
    ins.train(3)
    calls = {call: name for call, name in public_calls().items() if run_for(name) is run}
    assert calls
    for call in sorted(calls, key=lambda call: call is rlinspect.Inspector.detach):
        names = {"rlinspect": rlinspect, "algo": algo, "ins": ins}
        for example in doctest.DocTestParser().get_examples(call.__doc__):
            exec(compile(example.source, calls[call], "exec"), names)
