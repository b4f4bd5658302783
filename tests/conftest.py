import gc
import json
import os
import threading
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadFileScheduling

from tests.support.forked_workers import forked_workers
from tests.support.local_ray import keep_ray_local, local_ray
from tests.support.quick_stacks import speed_up_stacks

_LONGEST = "tests/browser/", "tests/test_docs.py", "tests/test_wheel.py", "tests/whatif/"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="put the algorithms' learners on a GPU")


def pytest_configure(config):
    keep_ray_local()
    speed_up_stacks()
    if config.getoption("gpu"):
        import torch

        # cuDNN would round to TF32, and the tests compare with what a CPU computes.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        if not torch.cuda.is_available():
            raise pytest.UsageError("--gpu needs a GPU, and a build of torch that has CUDA.")


def pytest_collection_finish():
    # Otherwise each full collection walks through all of torch and Ray.
    gc.freeze()


def pytest_collection_modifyitems(items):
    # A long file that came last would leave the other processes idle.
    items.sort(key=lambda item: not item.nodeid.startswith(_LONGEST))


class _BrowserTogether(LoadFileScheduling):
    """Another file's tests between two browser files would end their shared JupyterLab."""

    def _split_scope(self, nodeid):
        return "browser" if nodeid.startswith("tests/browser/") else super()._split_scope(nodeid)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return _BrowserTogether(config, log) if config.getvalue("dist") == "loadfile" else None


def _close_dataset(algo):
    """A Ray Data pass that is still open when Python exits can hang it."""
    from rlinspect.rllib.datasets.drawing import stop_reading

    if getattr(algo, "offline_data", None) is not None:
        if algo.learner_group.is_local:
            stop_reading(algo.learner_group._learner)
        algo.offline_data.batch_iterators = None


@pytest.fixture(scope="session")
def forking_runtime_env():
    with forked_workers() as runtime_env:
        yield runtime_env


@pytest.fixture(scope="session")
def ray_cluster(forking_runtime_env):
    with local_ray(runtime_env=forking_runtime_env):
        yield


@pytest.fixture
def forking_in_subprocesses(forking_runtime_env, monkeypatch):
    """A Ray that a subprocess starts forks its workers too."""
    if forking_runtime_env:
        job = json.dumps({"runtime_env": forking_runtime_env})
        monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", job)


@pytest.fixture
def device(pytestconfig):
    """Where `build` puts a learner."""
    return "cuda" if pytestconfig.getoption("gpu") else "cpu"


@pytest.fixture
def build(ray_cluster, device):
    """Builds algorithms from configs, and stops them after the test."""
    from tests.support.configs import on_gpu

    with ExitStack() as stack:

        def build(config):
            algo = (on_gpu(config) if device == "cuda" else config).build_algo()
            stack.callback(algo.stop)
            stack.callback(_close_dataset, algo)
            # RLlib's seed does not reach its replay buffers.
            if hasattr(algo.local_replay_buffer, "rng"):
                algo.local_replay_buffer.rng = np.random.default_rng(0)
            return algo

        yield build


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """What a file's tests import or leave alive would slow down each later garbage collection."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_unexpected_faults(request, monkeypatch):
    """Our faults never raise, so a test has to say that it expects one."""
    from rlinspect.store.problems import Problems

    seen, tell = [], Problems.add

    def add(self, fault):
        if fault.kind == "error":
            seen.append(fault.text)
        tell(self, fault)

    monkeypatch.setattr(Problems, "add", add)
    yield
    assert not seen or request.node.get_closest_marker("faulty"), seen[0]


@pytest.fixture(autouse=True)
def no_late_refreshes():
    """pandas resets the warning filters on any thread, which would disturb the next test's."""
    yield
    for thread in threading.enumerate():
        if thread.name == "rlinspect-refresh":
            thread.cancel()
            thread.join()
