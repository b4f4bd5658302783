"""Keeps Ray on this machine, for the tests and the benchmarks."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]


@contextmanager
def local_environment():
    """Enter before Ray is imported. Subprocesses inherit the settings.

    By default Ray listens on the outward address, and asks cloud metadata addresses where it runs
    unless the home folder holds a ray_bootstrap_config.yaml.
    """
    caches = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        (Path(home) / "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "PLAYWRIGHT_BROWSERS_PATH": os.environ.get(
                "PLAYWRIGHT_BROWSERS_PATH", str(caches / "ms-playwright")
            ),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            # Workers import the test envs from here.
            "PYTHONPATH": str(ROOT),
            "SDL_VIDEODRIVER": "dummy",
            "SDL_AUDIODRIVER": "dummy",
            "OMP_NUM_THREADS": "1",
        }
        with mock.patch.dict(os.environ, settings):
            yield


@contextmanager
def local_ray():
    import ray

    # With only as many logical CPUs as a small machine has, actors would wait forever.
    ray.init(address="local", num_cpus=8, include_dashboard=False, log_to_driver=False)
    try:
        yield
    finally:
        ray.shutdown()
