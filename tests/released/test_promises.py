"""Files that a release wrote open whole, and its names keep working. See `__main__.py`."""

import json
from pathlib import Path

import pytest

import rlinspect
from rlinspect.checks.checker import CODES
from tests.released import uses

RELEASES = [Path(__file__).with_name(name) for name in ["f544fcc"]]
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def assert_as_released(release, name, tables):
    """Each released column has the same values. Later columns may have joined them."""
    for part, table in tables.items():
        text = (release / f"{name}.{part}.csv").read_text("utf-8")
        columns = text.partition("\n")[0].split(",")
        assert table[columns].to_csv(index=False, lineterminator="\n") == text, part


@pytest.mark.parametrize("name", uses.RECORDED)
def test_recordings(release, name):
    ins = rlinspect.load(release / f"{name}.rlinspect")
    assert_as_released(release, name, uses.recording_tables(ins))


@pytest.mark.parametrize("name", uses.WITH_A_BUFFER)
def test_replay_files(build, release, name):
    ins = rlinspect.attach(build(uses.WITH_A_BUFFER[name]()))
    ins.replay.load(release / f"{name}.replay")
    assert_as_released(release, name, {"replay": ins.replay.to_dataframe()})
    assert ins.train(1).reason == "iterations"


def test_saved_datasets(build, release, tmp_path):
    ins = rlinspect.attach(build(uses.offline_config(tmp_path)))
    assert_as_released(
        release, "datasets", uses.dataset_tables(ins.offline.load(release / "datasets"))
    )
    ins.train(1)
    assert set(ins.batches[-1].to_dataframe()["obs[0]"]) == {1, 4}


def test_names_and_arguments(release):
    released, today = json.loads((release / "names.json").read_bytes()), uses.signatures()
    assert set(released.pop("codes")) <= set(CODES)
    assert set(released) <= set(today)
    # Its first argument has two names now, and tests/rllib/test_predict.py calls it by both.
    assert [name for name, *_ in released.pop("Inspector.predict")] == ["self", "episode"]
    for name, parameters in released.items():
        if parameters is None:
            continue
        positional = [each for each in parameters if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert today[name][: len(positional)] == positional, name
        assert [each for each in parameters if each not in today[name]] == [], name
        added = [each for each in today[name] if each not in parameters]
        assert all(default or kind.startswith("VAR_") for _, kind, default in added), name
