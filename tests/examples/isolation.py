"""Gives each run a process of its own, with a time limit and no network."""

import ipaddress
import multiprocessing
import os
import signal
import sys
from contextlib import suppress

import ray

from tests.support.local_ray import ROOT

from .running import UNTRAINED, Outcome, attempt

LOGS = ROOT / "build" / "examples"

# The server imports Ray, torch and rlinspect once, and has never joined a cluster, so it can fork.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "rlinspect.rllib.connection", "torch._dynamo"])


def attempt_in_child(path, arguments, *, attached, seconds):
    """Call `attempt` in a new process that joins this one's Ray."""
    LOGS.mkdir(parents=True, exist_ok=True)
    log = LOGS / f"{path.stem}{''.join(arguments)}{'' if attached else '.plain'}.log"
    address = ray.get_runtime_context().gcs_address
    receiver, sender = _forks.Pipe(duplex=False)
    child = _forks.Process(target=_child, args=(sender, address, log, path, arguments, attached))
    child.start()
    sender.close()
    try:
        if receiver.poll(seconds):
            return receiver.recv()
        return Outcome(UNTRAINED, [f"It took more than {seconds} seconds."])
    except EOFError:
        return Outcome(UNTRAINED, ["Its process ended with no result."])
    finally:
        # The group includes the processes of async envs.
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.join()


def _child(sender, address, log, path, arguments, attached):
    os.setsid()
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    sys.addaudithook(_refuse_network)
    ray.init(address=address)
    sender.send(attempt(path, arguments, attached=attached))


def _refuse_network(event, args):
    """A net for scripts that should be in `NEVER_RUN`. It sees only this process's Python sockets."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    elif event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    with suppress(ValueError):
        if host in (None, "localhost") or ipaddress.ip_address(host).is_loopback:
            return
    raise PermissionError(f"An example may not use the network, and asked for {host}.")
