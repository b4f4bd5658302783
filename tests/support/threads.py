"""A process that has reached its limit of threads."""

import threading
from unittest import mock


def no_threads():
    refusal = RuntimeError("can't start new thread")
    return mock.patch.object(threading.Thread, "start", side_effect=refusal)
