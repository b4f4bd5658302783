"""The tutorials and the docs' examples run."""

import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import nbformat
import numpy as np
import pandas as pd
import pytest
import ray
from ray import tune
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.ppo import PPO

import rlinspect
from rlinspect.checks import checker, rewards
from rlinspect.formats import parquet_files, reading
from rlinspect.widgets import dashboard, episodes_view
from tests.offline.marked import old_stack, write_json
from tests.support import readers_runs
from tests.support.local_ray import ROOT
from tests.support.packets import inspector_of, packet
from tests.support.pages import examples
from tests.support.tutorials import execute


@pytest.mark.usefixtures("ray_cluster", "forking_in_subprocesses")
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    """A tutorial asserts what it claims, so running it is the test."""
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear the outputs."
    assert any("assert " in cell.source for cell in notebook.cells if cell.cell_type == "code")
    # Joining this Ray is quicker than starting one, as RLlib would.
    if not any("ray.init(" in cell.source for cell in notebook.cells):
        monkeypatch.setenv("RAY_ADDRESS", ray.get_runtime_context().gcs_address)
    execute(notebook, tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if "rlinspect failed" in output.get("text", "")]


def test_any_env_needs_no_more_than_it_says(tmp_path):
    check = "assert df['episode_id'].nunique() == 5 and 'obs[3]' in df"
    script = "\n".join(examples("docs/any-env.md")) + check
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def run_examples(page, names, but=()):
    """`but` has a piece of each example that cannot run here."""
    blocks = examples(f"docs/{page}.md")
    wanted = [block for block in blocks if not any(piece in block for piece in but)]
    assert 0 < len(wanted) == len(blocks) - len(but)
    for block in wanted:
        exec(compile(block, page, "exec"), names)


def test_the_pages_on_a_live_run(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    algo = build(readers_runs.on_policy(tmp_path))
    ins = rlinspect.attach(algo, state=lambda env: {"x": env.state[0], "y": env.state[2]})
    for name in ("early", "late"):
        ins.train(3)
        algo.save(str(tmp_path / "checkpoints" / name))
    ins.episodes.write("output")
    cannot_run = {
        "checks": ["cumulative-reward", "until="],
        "tables": ["snapshot_3"],
        "what-if": ["cloneState"],
    }
    pages = ["not-learning", "worse-checkpoint", "batches", "comparing", "formats", "sharing"]
    for page in [*pages, *cannot_run]:
        names = {"rlinspect": rlinspect, "algo": algo, "ins": ins, "BCConfig": BCConfig}
        run_examples(page, names, cannot_run.get(page, ()))


def test_the_page_on_replay(build, tmp_path):
    ins = rlinspect.attach(build(readers_runs.off_policy(tmp_path)))
    ins.train(3)
    before = len(ins.replay)
    run_examples("replay", {"ins": ins, "pd": pd, "demonstrations": ins.episodes.best(1)})
    assert len(ins.replay) == before - 70 + 2


def test_the_page_on_training(build, tmp_path):
    ins = rlinspect.attach(build(readers_runs.off_policy(tmp_path, steps=4)))
    names = {"ins": ins}
    run_examples("training", names, ["num_episodes_per_train_batch", "algo.replay_buffer"])
    names["run"].stop()
    assert names["run"].reason == "stopped"
    for loop in ("on_policy", "off_policy"):
        assert next(names[loop]())["training_iteration"] > 40


def test_the_page_on_offline_data(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = [write_json(tmp_path / f"{name}.json", mark) for mark, name in enumerate("abcd")]
    algo, restored = (build(old_stack(files[:3])) for _ in range(2))
    run_examples("offline", {"rlinspect": rlinspect, "algo": algo, "restored": restored})
    datasets = rlinspect.attach(restored).offline.datasets
    assert [str(file) for dataset in datasets for file in dataset.files] == files[1:]


def test_the_page_on_recording(build, tmp_path):
    algo = build(readers_runs.on_policy(tmp_path))
    run_examples("recording", names := {"rlinspect": rlinspect, "algo": algo}, ["episode.crash"])
    algo.train()
    assert "state[3]" in names["ins"].episodes.to_dataframe()


def test_the_page_on_tune(ray_cluster, tmp_path):
    run_config = partial(tune.RunConfig, storage_path=tmp_path, verbose=0)
    names = {"tune": SimpleNamespace(Tuner=tune.Tuner, RunConfig=run_config), "PPO": PPO}
    names |= {"rlinspect": rlinspect, "config": readers_runs.on_policy(tmp_path)}
    run_examples("setups", names)
    assert 0 < names["callback"].inspector.status.recorded_steps < 10 * 200


def test_the_pages_on_a_crash_and_its_folder(tmp_path, monkeypatch, capsys):
    class Breaking(gym.Wrapper):
        def step(self, action):
            if action:
                raise RuntimeError("a fuse blew")
            return super().step(action)

    monkeypatch.chdir(tmp_path)
    env = rlinspect.record(Breaking(gym.make("CartPole-v1")), path="runs/first")
    env.reset()
    env.step(0)
    with pytest.raises(RuntimeError):
        env.step(1)
    env.close()
    run_examples("crashed", {"rlinspect": rlinspect})
    assert "a fuse blew" in capsys.readouterr().out
    assert (tmp_path / "crash.html").exists()
    run_examples("recording", {"ins": env.inspector}, ["attach"])
    inspector_of([packet(0, 3)]).save("old.rlinspect")
    run_examples("folders", names := {"rlinspect": rlinspect}, ["s3://"])
    names["ins"].detach()
    assert len(names["both"].episodes) == 2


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
