"""The wheel works outside the checkout."""

import os
import subprocess
import sys

import pytest

from tests.support.local_ray import ROOT
from tests.support.pages import examples


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder that pip has put the wheel's package in. Its dependencies are this Python's."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target"]
    subprocess.run([*install, folder / "site", *folder.glob("*.whl")], check=True)
    return folder / "site"


def command(installed, folder, *arguments):
    settings = os.environ | {"PYTHONPATH": str(installed)}
    subprocess.run([installed / "bin/rlinspect", *arguments], cwd=folder, env=settings, check=True)


def test_it_has_all_that_the_package_reads(installed):
    needed = [*ROOT.glob("rlinspect/widgets/static/*"), ROOT / "rlinspect/py.typed"]
    assert [path for path in needed if not (installed / path.relative_to(ROOT)).exists()] == []


def test_the_readmes_example_runs_under_the_command(installed, tmp_path):
    checks = f"""
assert rlinspect.__file__.startswith({str(installed)!r})
assert df["episode_id"].nunique() == 5 and "obs[3]" in df
assert "dashboard.js" in ins.dashboard.modules
"""
    (tmp_path / "train.py").write_text(examples("README.md")[0] + checks)
    command(installed, tmp_path, "run", "--path", "runs/first", "train.py")
    command(installed, tmp_path, "export", "runs/first", "-o", "run.html")
    assert "<title>PPO on CartPole-v1" in (tmp_path / "run.html").read_text("utf-8")


def test_lab_has_the_tutorials(installed, tmp_path):
    # With this flag, JupyterLab starts and ends at once.
    command(installed, tmp_path, "lab", "--version")
    names = {path.name for path in (tmp_path / "rlinspect-tutorials").iterdir()}
    assert names == {path.name for path in ROOT.glob("notebooks/*.ipynb")}
