"""A folder on a real S3 server, which the test starts on loopback."""

import socket
import subprocess
import sys

import numpy as np
import pytest
from pyarrow import fs

import rlinspect
from tests.support.folders import Job, assert_same, wait_for
from tests.support.packets import packet


@pytest.fixture(scope="module")
def uri():
    """A function from a folder's name to its URI."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def answers():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    def uri(name):
        options = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
        return f"s3://dummy:hidden@{name}?{options}"

    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(answers)
            fs.FileSystem.from_uri(uri("runs") + "&allow_bucket_creation=true")[0].create_dir(
                "runs"
            )
            yield uri
        finally:
            server.kill()


def test_it_is_written_merged_followed_and_continued(uri):
    with Job(uri("runs/one")) as job:
        follower = rlinspect.load(uri("runs/one"), follow=True)
        for number in range(10):
            job.write(packet(number, 5, infos=lambda t: {"cost": t}))
        assert follower.status.job == "live"
        assert_same(follower, job.ins)
    assert follower.status.job == "finished"
    with Job(uri("runs/one")) as job:
        job.write(packet(10, 5))
    assert len(follower.episodes) == len(rlinspect.load(uri("runs/one")).episodes) == 11


@pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")
def test_it_is_thinned(uri):
    with Job(uri("runs/two"), disk=300_000) as job:
        job.write(
            *(packet(n, 49, obs=np.random.default_rng(n).random((50, 32))) for n in range(40))
        )
    system, path = fs.FileSystem.from_uri(uri("runs/two"))
    files = system.get_file_info(fs.FileSelector(path, recursive=True))
    assert sum(file.size or 0 for file in files) <= 300_000
    loaded = rlinspect.load(uri("runs/two"))
    assert len(loaded.episodes) == 40
    assert loaded.episodes[-1] == job.ins.episodes[-1]


def test_refusals_name_the_cause_and_not_the_credentials(uri):
    system, path = fs.FileSystem.from_uri(uri("runs/other"))
    system.open_output_stream(f"{path}/model.pt").close()
    for name, cause in (("runs/other", "model.pt"), ("absent/run", "bucket")):
        with pytest.raises(rlinspect.FileError, match=cause) as caught:
            Job(uri(name))
        assert "hidden" not in str(caught.value)
