"""Spares `inspect.stack()` its slowest part. Each of RLlib's connectors calls it when it is built."""

import inspect


def speed_up_stacks():
    """For a frame whose file does not exist, `inspect` would search all modules, every time.

    Such frames start pytest's processes and Ray's workers. The search took a fifth of the tests' time.
    """
    inspect.modulesbyfile.update({"<string>": "__main__", "<frozen runpy>": "runpy"})
