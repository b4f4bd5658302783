"""Adding and removing paths that overlap. No algorithm is needed."""

import gzip
import random
from pathlib import Path

import pytest

from rlinspect import FileError
from rlinspect.offline import saving, sources
from tests.formats.batches import line, steps


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()


def write(name, *numbers, **columns):
    Path(name).write_text("".join(line(steps(n, 0, 2), **columns) for n in numbers))


def configured(*paths):
    return [sources.from_files(p, sources.files_of(p), {}, origin="config") for p in paths]


def add(datasets, path, name=None, units=None, notify=lambda *told: pytest.fail(told[1])):
    return sources.with_path(datasets, path, {}, name, units, notify)


def described(datasets):
    """The first observed number says which episode it is."""
    return [
        (d.name, d.origin, d.units, sorted(int(e.observations[0][0]) for e in d.episodes))
        for d in datasets
    ]


def test_removing_what_was_added_brings_back_what_there_was():
    rng = random.Random(0)
    for number in range(6):
        write(f"data/{number}.json", 2 * number, 2 * number + 1)
    for _ in range(10):
        first, second, third = rng.sample(range(6), 3)
        before = configured(f"data/{first}.json", f"data/{second}.json")
        before = add(before, f"data/{third}.json", "mine", "env")
        before = sources.without(before, rng.choice(before).episodes[0], {})
        path = rng.choice(["data", "data/*.json"])
        after = add(before, path)
        rest = [n for n in range(12) if n // 2 not in (first, second, third)]
        assert described(after) == [*described(before), (path, "added", None, rest)]
        assert described(sources.without(after, path, {})) == described(before)


def test_the_configs_own_folder_with_a_new_file():
    write("data/a.json", 1)
    before = configured("data")
    assert described(add(before, "data")) == described(before)
    write("data/b.json", 2)
    assert described(add(before, "data")) == [*described(before), ("data 2", "added", None, [2])]


def test_an_added_folder_follows_its_files():
    write("a.json", 1)
    write("data/b.json", 2)
    write("data/c.json", 3)
    datasets = add(configured("a.json"), "data", units="env")
    Path("data/b.json").unlink()
    write("data/d.json", 4)
    assert described(add(datasets, "data"))[1:] == [("data", "added", "env", [3, 4])]


def test_a_file_in_use_takes_a_name_and_units_only_when_it_is_named_itself():
    write("data/a.json", 1)
    write("data/b.json", 2)
    assert described(add(configured("data"), "data/b.json", "b", "env")) == [
        ("data", "config", None, [1]),
        ("b", "config", "env", [2]),
    ]
    before, told = configured("data/a.json", "data/b.json"), []
    write("data/a.json", 1, 3)
    after = add(before, "data", units="env", notify=lambda _, message: told.append(message))
    assert described(after) == [("data/a.json", "config", None, [1, 3]), described(before)[1]]
    assert "keep their datasets' name and units" in told[0]


@pytest.mark.parametrize("used", ["data/a.json", "data/a.json.gz"])
def test_a_packed_or_unpacked_copy_is_no_new_data(used):
    write("data/a.json", 1)
    Path("data/a.json.gz").write_bytes(gzip.compress(Path("data/a.json").read_bytes()))
    write("data/b.json", 2)
    assert described(add(configured(used), "data"))[1:] == [("data", "added", None, [2])]


def test_removed_episodes_stay_removed_when_their_ids_change():
    for name, numbers in {"a": (1, 2), "b": (3, 4)}.items():
        lines = (line(steps(n, 0, 2), eps_id=[i] * 2) for i, n in enumerate(numbers))
        Path(f"data/{name}.json").write_text("".join(lines))
    datasets = configured("data")
    for item in (datasets[0].episodes["0"], datasets[0].episodes["1~2"], "data/a.json"):
        datasets = sources.without(datasets, item, {})
    assert described(datasets) == [("data", "config", None, [3])]


def test_an_episode_with_nan_can_be_removed():
    write("data/a.json", 1)
    write("data/b.json", 2, actions=[0.5, float("nan")])
    datasets = configured("data")
    left = sources.without(datasets, datasets[0].episodes["2"], {})
    assert described(left) == [("data", "config", None, [1])]


def test_misspelled_units_in_a_saved_list_are_refused():
    write("data/a.json", 1)
    saving.save_datasets(add([], "data", units="env"), "saved")
    listing = Path("saved/datasets.json")
    listing.write_text(listing.read_text().replace('"env"', '"Env"'))
    with pytest.raises(FileError, match="units is 'Env'"):
        saving.load_datasets("saved", {})
