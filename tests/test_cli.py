import subprocess
import sys
import zipfile

import nbformat
import pytest

from rlinspect import cli
from tests.support.local_ray import ROOT
from tests.support.packets import inspector_of, packet


@pytest.fixture
def opened(monkeypatch):
    """Each notebook that JupyterLab would have opened, with the flags that it would have got."""
    calls = []
    monkeypatch.setattr(
        cli, "_open_lab", lambda path, flags: calls.append((path, nbformat.read(path, 4), flags))
    )
    return calls


def test_lab_copies_the_tutorials_but_never_over_an_edited_one(tmp_path, opened):
    folder = tmp_path / "new" / "place"
    cli.main(["lab", str(folder), "--no-browser"])
    names = sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))
    assert (opened[0][0], opened[0][2]) == (folder / "01_first_look.ipynb", ["--no-browser"])
    (folder / names[1]).write_text("mine")
    (folder / names[2]).unlink()
    cli.main(["lab", str(folder)])
    assert sorted(path.name for path in folder.iterdir()) == names
    assert (folder / names[1]).read_text() == "mine"


@pytest.mark.parametrize("kind", ["recording", "dataset"])
def test_view_opens_either_kind(tmp_path, opened, kind):
    ins, path = inspector_of([packet(0, 5)]), tmp_path / 'it\'s {a} "name"'
    (ins.save if kind == "recording" else ins.episodes.write)(path)
    cli.main(["view", str(path)])
    namespace = {}
    exec(opened[0][1].cells[0].source, namespace)
    assert namespace["ins"].episodes.to_dataframe()["obs[1]"].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("command", "message"), [("view", "does not exist"), ("lab", "Not a directory")]
)
def test_bad_paths(tmp_path, capsys, command, message):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit):
        cli.main([command, str(tmp_path / "file" / "below")])
    assert message in capsys.readouterr().err


def test_the_wheel_has_all_that_the_package_reads(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    needed = [*ROOT.glob("rlinspect/widgets/static/*"), ROOT / "rlinspect/py.typed"]
    assert {path.relative_to(ROOT).as_posix() for path in needed} <= names
    assert {f"rlinspect/notebooks/{path.name}" for path in ROOT.glob("notebooks/*.ipynb")} <= names
