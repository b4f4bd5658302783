"""The tutorials and the docs' examples run."""

import re
import subprocess
import sys
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

import rlinspect
from rlinspect.checks import checker, rewards
from rlinspect.formats import parquet_files, reading
from rlinspect.widgets import dashboard, episodes_view
from tests.support.lab import kernel_sockets
from tests.support.local_ray import ROOT
from tests.support.packets import inspector_of, packet


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    """A tutorial asserts what it claims, so running it is the test."""
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear the outputs."
    assert any("assert " in cell.source for cell in notebook.cells if cell.cell_type == "code")
    with kernel_sockets() as sockets:
        config = Config(KernelManager={"transport": "ipc", "ip": str(sockets / "kernel")})
        resources = {"metadata": {"path": tmp_path}}
        NotebookClient(notebook, timeout=500, resources=resources, config=config).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if "rlinspect failed" in output.get("text", "")]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/any-env.md"])
def test_first_example(page, tmp_path):
    check = "assert df['episode_id'].nunique() == 5 and 'obs[3]' in df"
    subprocess.run([sys.executable, "-c", examples(page)[0] + check], cwd=tmp_path, check=True)


def test_contributings_check_view_and_reader(monkeypatch, tmp_path):
    modules = checker, rewards, dashboard, episodes_view, parquet_files
    made = {name: value for module in modules for name, value in vars(module).items()}
    exec("\n".join(examples("CONTRIBUTING.md")), made)

    monkeypatch.setattr(checker, "_BUILT_IN", (made["HugeReward"],))
    ins = inspector_of([packet(0, 3), packet(1, 3, reward=2e6)])
    assert ins.check()["huge-reward"].steps["episode_id"].tolist() == ["e1"] * 3

    ins.episodes[:1].pin()
    view = made["PinsView"](widget := SimpleNamespace(), ins._workspace)
    view.refresh()
    assert widget.pins_count == 1
    view.on_unpin()
    assert widget.pins_count == 0

    obs = np.arange(3.0)
    np.savez(
        tmp_path / "a.npz",
        obs=obs[:-1],
        new_obs=obs[1:],
        actions=[1, 0],
        rewards=[4, 5],
        dones=[0, 1],
    )
    monkeypatch.setattr(reading, "read_json", made["read_npz"])
    assert rlinspect.read(tmp_path / "a.npz")[0].rewards.tolist() == [4, 5]
