import zipfile

import nbformat
import pytest

from rlinspect import cli
from tests.formats.batches import line, steps
from tests.support.local_ray import ROOT
from tests.support.packets import inspector_of, packet


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """Each notebook that JupyterLab would have opened, with the flags that it would have got."""
    calls = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        cli,
        "_open_lab",
        lambda path, flags, *_: calls.append((path, nbformat.read(path, 4), flags)),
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


@pytest.mark.parametrize("kind", ["recording", "dataset", "zip"])
def test_view_opens_either_kind(tmp_path, opened, kind):
    ins, path = inspector_of([packet(0, 5)]), tmp_path / 'it\'s {a} "name"'
    if kind == "zip":
        with zipfile.ZipFile(path := tmp_path / "data.zip", "w") as archive:
            archive.writestr("data.json", line(steps(0, 0, 5)))
    else:
        (ins.save if kind == "recording" else ins.episodes.write)(path)
    cli.main(["view", path.as_uri()])
    namespace = {}
    exec(opened[0][1].cells[0].source, namespace)
    assert namespace["ins"].episodes.to_dataframe()["obs[1]"].tolist() == [0, 1, 2, 3, 4]


def test_view_works_in_the_users_folder_and_keeps_what_was_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inspector_of([packet(0, 5)]).save("run")
    (tmp_path / "view-run.ipynb").write_text("mine")

    def view(edit):
        def lab(path, *_):
            assert path.resolve().parent == tmp_path.resolve()
            if edit:
                notebook = nbformat.read(path, 4)
                notebook.cells.append(nbformat.v4.new_code_cell(edit))
                nbformat.write(notebook, path)

        monkeypatch.setattr(cli, "_open_lab", lab)
        cli.main(["view", "run"])
        return {path.name for path in tmp_path.glob("*.ipynb")}

    assert view(None) == {"view-run.ipynb"}
    assert view("one") == view(None) == view("two") == {"view-run.ipynb", "view-run-2.ipynb"}
    assert [c.source for c in nbformat.read("view-run-2.ipynb", 4).cells[1:]] == ["one", "two"]
    assert (tmp_path / "view-run.ipynb").read_text() == "mine"


def test_view_works_in_a_folder_that_it_cannot_write_to(tmp_path, monkeypatch, opened):
    inspector_of([packet(0, 5)]).save("run")
    with monkeypatch.context() as patch:
        # Permissions would not stop root.
        patch.setattr(cli.os, "access", lambda *_: False)
        cli.main(["view", "run"])
    path, notebook, _ = opened[0]
    assert path.parent != tmp_path
    monkeypatch.chdir(tmp_path.parent)
    exec(notebook.cells[0].source, {})
    assert tmp_path.samefile(".")


def test_lab_refuses_a_remote_path(tmp_path, capsys, opened):
    with pytest.raises(SystemExit):
        cli.main(["lab", "s3://bucket/run"])
    assert "s3://bucket/run is not a local path" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "message"), [("view", "does not exist"), ("lab", "Not a directory")]
)
def test_bad_paths(tmp_path, capsys, command, message):
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit):
        cli.main([command, str(tmp_path / "file" / "below")])
    assert message in capsys.readouterr().err
