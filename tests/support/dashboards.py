"""Drives a dashboard the way the browser does, without one."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from unittest import mock

import numpy as np


def ask(dashboard, view, action, **arguments):
    """Make a request that must succeed, and return how many bytes it sent back."""
    sent = []
    with (
        dashboard._lock,
        mock.patch.object(dashboard, "_send", lambda message, buffers=None: sent.append(message)),
    ):
        dashboard._on_request(
            None, {"id": 0, "view": view, "action": action, "arguments": arguments}, []
        )
    assert dashboard.failure is None, dashboard.failure
    return len(json.dumps(sent, allow_nan=False))


@contextmanager
def mid_run(ins, step=lambda: None):
    """A run whose train step, `step`, ends with the block. The next one notes what is still pending."""
    gap, holding, release, left = (
        ins._workspace.source.gap,
        threading.Event(),
        threading.Event(),
        [],
    )

    def run():
        with gap:
            holding.set()
            release.wait(60)
            step()
        with gap:
            left.extend(ins.dashboard.shell["pending"])

    trainer = threading.Thread(target=run)
    trainer.start()
    holding.wait()
    try:
        yield
        while ins.dashboard.pending and not gap.waiting:
            time.sleep(0.01)
    finally:
        release.set()
        trainer.join()
    assert left == []


def column(table, name):
    """One column of a table's page, as the texts shown."""
    index = [each["name"] for each in table["columns"]].index(name)
    return [row["cells"][index] for row in table["rows"]]


def showing(ins, view):
    """The inspector's dashboard, switched to a view that must open without a failure."""
    dashboard = ins.dashboard
    dashboard.show(view)
    assert dashboard.failure is None, dashboard.failure
    return dashboard


def unpacked(values):
    return np.frombuffer(base64.b64decode(values["bdata"]), values["dtype"])
