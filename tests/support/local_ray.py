"""Keeps Ray on this machine, for the tests and the benchmarks."""

import os
import secrets
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]


def keep_ray_local():
    """Call this before Ray is imported. Subprocesses inherit the settings.

    By default Ray listens on the outward address, and asks cloud metadata addresses where it runs
    unless the home folder holds a ray_bootstrap_config.yaml. Nothing here is ever undone, because
    Ray Data can start a new Ray while Python exits.
    """
    caches = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    os.environ.setdefault("PLAYWRIGHT_BROWSERS_PATH", str(caches / "ms-playwright"))
    home = ROOT / "build" / "home"
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Two Rays that start together would each write a token to that folder, and one would fail.
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.update(
        HOME=str(home),
        # S3 clients would ask the same addresses for credentials.
        AWS_EC2_METADATA_DISABLED="true",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        # Workers import the test envs from here.
        PYTHONPATH=str(ROOT),
        SDL_VIDEODRIVER="dummy",
        SDL_AUDIODRIVER="dummy",
        OMP_NUM_THREADS="1",
        # Ray would start a worker for each logical CPU, most of them in vain.
        RAY_enable_worker_prestart="0",
        RAY_prestart_worker_first_driver="0",
    )


@contextmanager
def local_ray(**options):
    import ray

    # With only as many logical CPUs as a small machine has, actors would wait forever.
    ray.init(address="local", num_cpus=8, include_dashboard=False, log_to_driver=False, **options)
    # Nobody needs the workers' logs read ten times a second, or an autoscaler.
    node = ray._private.worker.global_worker.node
    node.kill_log_monitor()
    node.kill_monitor()
    try:
        yield
    finally:
        ray.shutdown()
