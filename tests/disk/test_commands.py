"""`rlinspect run`, `check`, `export` and `view`."""

import io
import json
import signal
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
import ray

import rlinspect
from rlinspect import cli
from tests.support.folders import Job, wait_for
from tests.support.packets import packet

pytestmark = pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")


def command(capsys, *words):
    try:
        code = cli.main(list(map(str, words)))
    except SystemExit as stop:
        code = stop.code
    return code, *capsys.readouterr()


@pytest.fixture
def folder(tmp_path):
    with Job(tmp_path / "run") as job:
        job.ins.add_check(lambda steps: steps["reward"] < 0, code="fined")
        job.write(packet(0, 3), packet(1, 4, reward=-1.0))
    return tmp_path / "run"


def test_check_exits_by_severity(folder, capsys):
    code, out, _ = command(capsys, "check", folder)
    assert (code, "7 steps in 2 episodes" in out, "warning [fined]" in out) == (0, True, True)
    code, out, _ = command(capsys, "check", folder, "--json", "--fail-on", "warning")
    (finding,) = json.loads(out)
    assert (code, finding["code"], list(finding)) == (1, "fined", ["code", "severity", "message"])
    with Job(folder) as job:
        job.write(packet(2, 3, reward=np.nan))
    assert command(capsys, "check", folder)[0] == 1


def test_names_that_the_output_cannot_encode_are_escaped(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert cli.main(["export", str(folder), "-o", str(tmp_path / "größe-歩.parquet")]) == 0
    out.seek(0)
    assert "größe-\\u6b69.parquet" in out.read()


def test_check_takes_a_file_and_a_dataset_too(folder, tmp_path, capsys):
    rlinspect.load(folder).save(tmp_path / "saved")
    rlinspect.load(folder).episodes.write(tmp_path / "data")
    assert command(capsys, "check", tmp_path / "saved", "--fail-on=warning")[0] == 1
    assert command(capsys, "check", tmp_path / "data")[0] == 0


def test_check_exits_2_if_it_could_not_look(tmp_path, capsys):
    Job(tmp_path / "empty").writer.close()
    (tmp_path / "text").write_text("no recording")
    for name in ("absent", "text", "empty"):
        code, out, err = command(capsys, "check", tmp_path / name, "--json")
        assert (code, out, name in err) == (2, "", True)


def test_export_goes_by_the_ending_and_shows_progress(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("rlinspect.progress.QUIET_SECONDS", 0)
    code, _, err = command(capsys, "export", folder, "-o", tmp_path / "all.parquet")
    assert (code, "Writing: 100%" in err) == (0, True)
    assert pd.read_parquet(tmp_path / "all.parquet")["reward"].tolist() == [1] * 3 + [-1] * 4
    command(capsys, "export", folder, "-o", tmp_path / "some.rlinspect", "--filter", "length > 3")
    assert [episode.id for episode in rlinspect.load(tmp_path / "some.rlinspect").episodes] == [
        "e1"
    ]
    for wrong in (["-o", "out.csv"], ["-o", "out.parquet", "--filter", "lenght > 3"]):
        monkeypatch.chdir(tmp_path)
        assert command(capsys, "export", folder, *wrong)[0] == 2
    assert not list(tmp_path.glob("out.*"))


def test_view_follows_a_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_open_lab", lambda path, *_: nbformat.read(path, 4).cells[0].source)
    exec(cli.main(["view", "run"]), namespace := {})
    with Job(folder) as job:
        job.write(packet(2, 5))
    assert len(namespace["ins"].episodes) == 3


def run(folder, *words):
    return subprocess.Popen(
        ["rlinspect", "run", *words],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


PLAIN = """
import sys, beside
print(__name__, sys.argv[1:], sorted({"numpy", "pyarrow", "ray"} & sys.modules.keys()))
sys.exit(7)
"""


@pytest.mark.parametrize("target", [["train.py"], ["-m", "train"]])
def test_run_passes_on_the_arguments_and_the_exit_code(tmp_path, target):
    (tmp_path / "train.py").write_text(PLAIN)
    (tmp_path / "beside.py").touch()
    arguments = ["--path", "mine", "--render", "-h", "--", "-m"]
    with run(tmp_path, "--path", "out", "--render", *target, *arguments) as job:
        out, err = job.communicate()
    assert (job.returncode, out) == (7, f"__main__ {arguments} []\n")
    assert "recorded nothing" in err


LOOKING_AROUND = """
import atexit, pickle, sys, beside
class Model:
    pass
print(sys.argv, sys.path[0], __file__, __package__, __spec__ and __spec__.name, type(__builtins__))
atexit.register(lambda: print(sys.argv, pickle.loads(pickle.dumps(Model)) is Model))
"""


@pytest.mark.parametrize("target", [["job/__main__.py"], ["job"], ["-m", "job"]])
def test_a_script_finds_what_it_would_under_python_also_at_exit(tmp_path, target):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/__main__.py").write_text(LOOKING_AROUND)
    (tmp_path / ("beside.py" if "-m" in target else "job/beside.py")).touch()
    plain = subprocess.check_output([sys.executable, *target, "x"], cwd=tmp_path, text=True)
    assert plain.endswith(" True\n")
    with run(tmp_path, *target, "x") as job:
        assert job.communicate()[0] == plain


def test_run_refuses_before_the_script_starts(tmp_path, capsys):
    (script := tmp_path / "train.py").write_text("raise SystemExit(7)")
    for words, cause in (
        (["--path", tmp_path, script], "such as train.py"),
        (["--disk", "much", script], "is not a size"),
        (["--dsik=1GB", script], "--dsik"),
        ([tmp_path / "absent.py"], "no script"),
        ([], "needs a script"),
    ):
        code, _, err = command(capsys, "run", *words)
        assert (code, cause in err) == (2, True)


@pytest.fixture
def cluster(ray_cluster, monkeypatch):
    monkeypatch.setenv("CLUSTER", ray.get_runtime_context().gcs_address)


TWO_AND_A_SWEEP = """
import os, ray
from ray import tune
from tests.support.configs import dqn, ppo
from tests.support.crashing import Fragile

ray.init(address=os.environ["CLUSTER"], log_to_driver=False)
ppo(Fragile, batch=20).build_algo().train()
config = ppo(Fragile, batch=30)
run = tune.RunConfig(stop={"training_iteration": 1}, storage_path=os.path.abspath("tune"), verbose=0)
tune.Tuner(config.algo_class, param_space=config, run_config=run).fit()
dqn(Fragile, {"step": 10}).environment(disable_env_checking=True).build_algo().train()
"""


def test_run_records_each_algorithm_and_trial_and_ends_with_the_findings(cluster, tmp_path):
    (tmp_path / "train.py").write_text(TWO_AND_A_SWEEP)
    with run(tmp_path, "--state", "env.t", "train.py") as job:
        _, err = job.communicate()
    (path,) = tmp_path.glob("rlinspect-runs/train-*")
    ending = err[err.index(f"The recording is in {path}") :]
    assert (job.returncode, "of trial DQN-2" in ending.partition("error [crash]")[2]) == (1, True)
    steps = rlinspect.load(path).episodes.to_dataframe()
    counts = steps["trial"].value_counts()
    assert (counts.tolist(), counts.index[1:].tolist()) == ([30, 20, 10], ["PPO-1", "DQN-2"])
    assert (steps["state"] == steps["t"]).all()


FORKS = """
import multiprocessing, os, ray
import torch._dynamo  # each fork would spend seconds on it
from tests.support.configs import ppo
from tests.support.crashing import Fragile

def train(steps):
    ray.init(address=os.environ["CLUSTER"], log_to_driver=False)
    ppo(Fragile, batch=steps).build_algo().train()

for steps in (20, 30):
    (job := multiprocessing.get_context("fork").Process(target=train, args=[steps])).start()
    job.join()
"""


def test_run_tells_apart_the_algorithms_of_forked_processes(cluster, tmp_path):
    (tmp_path / "train.py").write_text(FORKS)
    with run(tmp_path, "--path", "out", "train.py") as job:
        assert "recorded: 50 steps" in job.communicate()[1]
    steps = rlinspect.load(tmp_path / "out").episodes.to_dataframe()
    assert steps["trial"].value_counts().to_dict() == {"PPO-1": 20, "PPO-2": 30}


ENDLESS = """
import os, signal, time, ray
from tests.support.configs import ppo
from tests.support.crashing import Fragile

# Ray replaces the handler with one of its own, which exits.
before = signal.getsignal(signal.SIGTERM)
ray.init(address=os.environ["CLUSTER"], log_to_driver=False)
ppo(Fragile, batch=20).build_algo().train()
signal.signal(signal.SIGTERM, before)
print("trained", flush=True)
time.sleep(600)
"""


def test_a_signal_ends_the_script_once_the_folder_is_whole(cluster, tmp_path):
    (tmp_path / "train.py").write_text(ENDLESS)
    with run(tmp_path, "--path", "out", "train.py") as job:
        wait_for(lambda: job.stdout.readline() == "trained\n")
        job.terminate()
        _, err = job.communicate()
    status = rlinspect.load(tmp_path / "out").status
    assert (job.returncode, status.job, status.recorded_steps) == (-signal.SIGTERM, "dead", 20)
    assert "The recording is in" in err
    assert "SIGTERM" in status.notices[0]


NO_THREADS = """
import signal
from tests.support.threads import no_threads

with no_threads():
    signal.raise_signal(signal.SIGTERM)
"""


def test_a_signal_ends_a_script_that_has_no_thread_to_spare(tmp_path):
    (tmp_path / "train.py").write_text(NO_THREADS)
    with run(tmp_path, "--path", "out", "train.py") as job:
        assert "newest steps may be lost" in job.communicate()[1]
    assert job.returncode == -signal.SIGTERM
