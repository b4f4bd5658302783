"""Runs a notebook with no browser."""

from nbclient import NotebookClient
from traitlets.config import Config

from tests.support.lab import kernel_sockets


def execute(notebook, folder):
    with kernel_sockets() as sockets:
        config = Config(KernelManager={"transport": "ipc", "ip": str(sockets / "kernel")})
        resources = {"metadata": {"path": folder}}
        # A kernel that has started Ray would not end by itself, and be killed after five seconds.
        NotebookClient(
            notebook, timeout=500, resources=resources, config=config, shutdown_kernel="immediate"
        ).execute()
