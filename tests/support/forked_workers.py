"""Has Ray fork its workers from a process that has imported RLlib and torch.

The tests start about 200 workers, and each would spend four seconds on those imports. Ray runs this
file in place of Python. It then passes its arguments on to the server, and lives as long as the fork.
"""

import json
import os
import runpy
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def forked_workers():
    """Yields the `runtime_env` for `ray.init`."""
    from importlib.metadata import version

    from packaging.version import Version

    # Off Linux, a process that has loaded torch cannot safely fork. An older Ray reads a worker's
    # job from the environment at import, which comes before the fork.
    if sys.platform != "linux" or Version(version("ray")) < Version("2.61"):
        yield None
        return
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address, fd = f"{folder}/workers", listener.fileno()
        # Listening begins here, so a worker that is asked for early just waits for the imports.
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-m", __name__, "serve", str(fd)]
        with subprocess.Popen(command, pass_fds=[fd]) as server:
            listener.close()
            try:
                yield {"py_executable": f"{sys.executable} -I -S {__file__} ask {address}"}
            finally:
                server.kill()


def _ask(address, *arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [0, 1, 2])
        request = [arguments, dict(os.environ), str(Path.cwd())]
        connection.sendall(json.dumps(request).encode() + b"\n")
        connection.recv(1)


class _Worker(socketserver.StreamRequestHandler):
    def handle(self):
        # Ray kills a worker's whole process group.
        os.setsid()
        for number, fd in enumerate(socket.recv_fds(self.request, 1, 3)[1]):
            os.dup2(fd, number)
        sys.argv, environment, folder = json.loads(self.rfile.readline())
        os.environ.update(environment)
        os.chdir(folder)
        sys.modules["numpy"].random.seed()
        sys.modules["torch"].seed()
        threading.Thread(target=self._end_with_asker, daemon=True).start()
        runpy.run_path(sys.argv[0], run_name="__main__")

    def _end_with_asker(self):
        self.request.recv(1)
        os._exit(1)


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    max_children = 1000


def _serve(fd):
    import gc

    import ray.rllib.algorithms  # noqa: F401
    import torch._dynamo  # noqa: F401 - an optimizer imports it

    from tests.support.quick_stacks import speed_up_stacks

    speed_up_stacks()
    gc.freeze()
    server = _Server(None, _Worker, bind_and_activate=False)
    server.socket = socket.socket(fileno=int(fd))
    server.serve_forever()


if __name__ == "__main__":
    {"ask": _ask, "serve": _serve}[sys.argv[1]](*sys.argv[2:])
