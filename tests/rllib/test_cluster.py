"""Two nodes on loopback, whose workers cannot import rlinspect."""

import subprocess
import sys

from tests.support.local_ray import ROOT

# It needs a Ray of its own, and so a process of its own.
SCRIPT = """
import os, sys
import ray, rlinspect
from ray.cluster_utils import Cluster
from tests.support.configs import ppo, train_until
from tests.support.envs import Ledger, assert_matches_log, env_log

os.environ["PYTHONPATH"] = os.pathsep.join([sys.argv[1], os.environ["PYTHONPATH"]])
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
try:
    # Before there is a second node, so that the driver is on the first.
    ray.init(address=cluster.address, log_to_driver=False)
    node = cluster.add_node(num_cpus=2)
    config = ppo(Ledger, num_env_runners=1)
    algo = config.fault_tolerance(delay_between_env_runner_restarts_s=0).build_algo()
    ins = rlinspect.attach(algo, state=lambda env: env.t)
    try:
        ins.foreach_env(lambda env: __import__("rlinspect"))
        raise AssertionError("The worker can import rlinspect.")
    except ImportError:
        pass
    assert ins.foreach_env(lambda env: ray.get_runtime_context().get_node_id()) == [node.node_id]
    algo.train()
    assert_matches_log(ins.episodes.to_dataframe(), env_log(ins))

    cluster.add_node(num_cpus=2)
    cluster.remove_node(node)
    train_until(algo, lambda: ins.status.recorded_steps >= 120)
    steps = ins.episodes.to_dataframe()
    assert (steps["iteration"] == 1).sum() == 60
    assert_matches_log(steps[steps["iteration"] > 1], env_log(ins))
    assert "gap" in ins.status.notices[0] and not ins.status.errors, ins.status

    ray.shutdown()
    told = ins.status.notices
    ins.detach()
    assert not ray.is_initialized()
    assert len(ins.episodes.to_dataframe()) == len(steps)
    assert (ins.status.notices, ins.status.errors) == (told, []), ins.status
finally:
    ray.shutdown()
    cluster.shutdown()
"""


def test_a_cluster_that_loses_a_node(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['rlinspect'] = None\n")
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], cwd=ROOT, check=True)
