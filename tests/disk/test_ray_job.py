"""`rlinspect run` under `ray job submit`, on two nodes on loopback."""

import subprocess
import sys

import pytest

import rlinspect
from tests.support.local_ray import ROOT

pytest.importorskip("aiohttp_cors", reason="Ray's job server needs ray[default].")

TRAIN = """
import ray
from tests.support.configs import ppo
from tests.support.crashing import Fragile

ray.init()
config = ppo(Fragile, {"step": 100}, num_env_runners=1, custom_resources_per_env_runner={"far": 1})
algo = config.fault_tolerance(restart_failed_env_runners=False).build_algo()
algo.train()
algo.train()
raise SystemExit(3)
"""
# It needs a Ray of its own, and so a process of its own.
SUBMIT = """
import subprocess, sys
from ray.cluster_utils import Cluster

head = {"num_cpus": 0, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": 0}
# The other tests' Ray may hold the usual port, and then no agent would take the job.
head["dashboard_agent_listen_port"] = 0
cluster = Cluster(initialize_head=True, head_node_args=head)
try:
    cluster.add_node(num_cpus=2, resources={"far": 1})
    submit = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit"]
    # With --working-dir, two nodes on one machine would delete each other's copy of it.
    where = ["--address", f"http://{cluster.webui_url}"]
    run = [sys.executable, "-m", "rlinspect", "run", "--path", sys.argv[2], sys.argv[1]]
    subprocess.run([*submit, *where, "--", *run])
finally:
    cluster.shutdown()
"""


def test_a_job_whose_env_crashes_on_the_other_node(tmp_path):
    (script := tmp_path / "train.py").write_text(TRAIN)
    command = [sys.executable, "-c", SUBMIT, script, tmp_path / "run"]
    done = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True)
    logs = done.stdout + done.stderr
    assert "error [crash]" in logs.partition(f"The recording is in {tmp_path / 'run'}")[2], logs
    assert "failed with exit code" in logs
    ins = rlinspect.load(tmp_path / "run")
    assert (ins.status.job, ins.status.recorded_steps) == ("dead", 100)
    assert set(ins.episodes.summary()["runner"]) == {1}
    assert "no grip" in ins.episodes[-1].crash.traceback
