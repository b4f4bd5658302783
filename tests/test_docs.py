"""The tutorials and the README's example run."""

import re
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.local_ray import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path):
    """A tutorial asserts what it claims, so running it is the test."""
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear the outputs."
    assert any("assert " in cell.source for cell in notebook.cells if cell.cell_type == "code")
    NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if "rlinspect failed" in output.get("text", "")]


def test_readme_example(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[
        1
    ]
    check = "assert df['episode_id'].nunique() == 5 and 'obs[3]' in df"
    subprocess.run([sys.executable, "-c", example + check], cwd=tmp_path, check=True)
