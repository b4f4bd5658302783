"""Time and peak memory of reading, writing, saving and loading, at two sizes.

Each figure comes from a new process, so that one's peak does not hide another's.
"""

import base64
import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import lz4.frame
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rlinspect
from benchmarks.measure import show

EPISODE_STEPS = 200
_MEASURE = """
import resource, sys, time, rlinspect
rlinspect.load, rlinspect.read  # Their imports wait for the first use, and are not to be timed.
def peak():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux hands ru_maxrss down from the parent.
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before, started = peak(), time.process_time()
{job}
print(time.process_time() - started, peak() - before)
"""
JOBS = {
    "read JSON, packed": "rlinspect.read('packed.json')",
    "read JSON, plain": "rlinspect.read('plain.json')",
    "read column Parquet, packed": "rlinspect.read('columns.parquet')",
    "read episode Parquet": "rlinspect.read('episodes.parquet')",
    "load a recording": "rlinspect.load('recording')",
    "load a recording and save it": "rlinspect.load('recording').save('again')",
    "load a recording and write episode Parquet": "rlinspect.load('recording').episodes.write('out')",
}


def pack(array):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(array, 5))).decode()


def make_files(folder, steps):
    """CartPole-sized steps in each format."""
    rng, last, tables = np.random.default_rng(0), np.arange(EPISODE_STEPS) == EPISODE_STEPS - 1, []
    with (folder / "packed.json").open("w") as packed, (folder / "plain.json").open("w") as plain:
        for episode in range(steps // EPISODE_STEPS):
            obs = rng.normal(size=(EPISODE_STEPS + 1, 4)).astype(np.float32)
            columns = {
                "eps_id": [episode] * EPISODE_STEPS,
                "actions": rng.integers(2, size=EPISODE_STEPS).tolist(),
                "rewards": [1.0] * EPISODE_STEPS,
                "terminateds": last.tolist(),
                "action_logp": (-rng.random(EPISODE_STEPS)).tolist(),
            }
            for file, written in ((packed, pack), (plain, np.ndarray.tolist)):
                both = {"obs": written(obs[:-1]), "new_obs": written(obs[1:])}
                print(json.dumps({"type": "SampleBatch", **columns, **both}), file=file)
            rows = [pack(row) for row in obs]
            tables.append(pa.table({**columns, "obs": rows[:-1], "new_obs": rows[1:]}))
    pq.write_table(pa.concat_tables(tables), folder / "columns.parquet", row_group_size=50_000)
    episodes = rlinspect.read(folder / "packed.json")
    episodes.write(folder / "episodes.parquet")
    rlinspect.browse(episodes).save(folder / "recording")


def run(sizes=(100_000, 1_000_000)):
    for steps in sizes:
        with tempfile.TemporaryDirectory() as folder:
            make_files(Path(folder), steps)
            for name, job in JOBS.items():
                command = [sys.executable, "-c", _MEASURE.format(job=job)]
                output = subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout
                seconds, nbytes = map(float, output.split())
                show(f"{name}, {steps:,} steps", f"{seconds:.2f} s", f"peak +{nbytes / 1e6:.0f} MB")
