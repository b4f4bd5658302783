"""Drives a dashboard the way the browser does, without one."""

import json
from unittest import mock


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
