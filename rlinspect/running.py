"""The command `rlinspect run`.

The script runs in this process, so its signals, terminal and exit code are its own. Nothing heavy
is imported before it starts, since its first lines may set variables that numpy, torch or Ray read.
"""

from __future__ import annotations

import atexit
import ctypes
import mmap
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import wrapt

from .as_main import run_as_main
from .errors import ArgumentError, RLInspectWarning
from .options import UNSEEN_MEMORY, checked_options
from .rllib.building import on_each_algorithm, on_each_sweep
from .tracebacks import failure_text, summary

_CLAIM = """
import sys
from rlinspect import RLInspectError
from rlinspect.disk.folder import address_of, claimed
try:
    claimed(sys.argv[1])
except RLInspectError as error:
    sys.exit(str(error))
print(address_of(sys.argv[1]))
"""


class _Counts(ctypes.Structure):
    _fields_ = ("algorithms", ctypes.c_int), ("sweeps", ctypes.c_int)


class _Recorder:
    """Records all that the script builds, and tells of it at the end."""

    def __init__(self, address: str, options: Mapping[str, Any]) -> None:
        self._address, self._options = address, options
        # In memory that forks share, since a script may give each seed a process.
        self._counts = _Counts.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Counts)))
        self._process, self._ended = os.getpid(), threading.Lock()

    @property
    def _has_recorded(self) -> bool:
        return bool(self._counts.algorithms or self._counts.sweeps)

    def hook(self) -> None:
        wrapt.register_post_import_hook(
            lambda module: on_each_algorithm(module.Algorithm, self._attach),
            "ray.rllib.algorithms.algorithm",
        )
        wrapt.register_post_import_hook(
            lambda module: on_each_sweep(module.TuneController, self._callbacks),
            "ray.tune.execution.tune_controller",
        )
        for name in ("SIGTERM", "SIGHUP"):
            if (number := getattr(signal, name, None)) and signal.getsignal(
                number
            ) == signal.SIG_DFL:
                signal.signal(number, self._on_signal)

    def end_at_exit(self, failure: str) -> None:
        """Python prints a traceback and waits for the script's threads first."""
        if self._has_recorded:
            # Some modules cannot be imported while Python exits.
            import_module(".opening", __package__)
        atexit.register(self._end, failure)

    def _attach(self, algo: Any) -> None:
        from .attaching import attach
        from .disk.folder import claimed
        from .model.events import RunSettings

        number = self._counts.algorithms = self._counts.algorithms + 1
        name = f"{type(algo).__name__}-{number}"
        try:
            workspace = attach(algo, **{"memory": UNSEEN_MEMORY, **self._options})._workspace
            workspace.store.take(RunSettings({"name": name}))
            trial = name if number > 1 else ""
            workspace.set_writing({"path": self._address}, claimed(self._address), trial)
        except Exception as error:  # noqa: BLE001 - the script runs on, as it would without us
            _tell(f"rlinspect does not record {name}. {summary(error)}")

    def _callbacks(self, given: list[Any]) -> list[Any]:
        from .tuning import TuneCallback

        self._counts.sweeps += 1
        try:
            own = TuneCallback(path=self._address, **self._options)
        except Exception as error:  # noqa: BLE001 - the script runs on, as it would without us
            _tell(f"rlinspect does not record this sweep. {summary(error)}")
            return []
        if any(isinstance(callback, TuneCallback) for callback in given):
            _tell("rlinspect leaves this sweep to the TuneCallback that the script gives it.")
            return []
        return [own]

    def _on_signal(self, number: int, _: object) -> None:
        """The signal still ends the process, once the folder has all that was recorded."""

        def end() -> None:
            try:
                self._end(f"The process got {signal.Signals(number).name}.")
            finally:
                os.kill(os.getpid(), number)

        signal.signal(number, signal.SIG_DFL)
        try:
            # The interrupted code may hold a lock that writing needs.
            threading.Thread(target=end, name="rlinspect-ending").start()
        except RuntimeError:
            # Raised into the script, this could be caught there, and the signal would be lost.
            os.write(2, b"rlinspect got no thread to write with. The newest steps may be lost.\n")
            os.kill(os.getpid(), number)

    def _end(self, failure: str) -> None:
        if os.getpid() != self._process or not self._ended.acquire(blocking=False):
            return
        if not self._has_recorded:
            _tell(
                "rlinspect recorded nothing: the script built no RLlib algorithm and no Tuner, in "
                "its own process or a fork of it. In any other, call "
                "rlinspect.attach(algo, path=...)."
            )
            return
        from .disk.writer import end_all
        from .opening import load

        end_all(failure)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RLInspectWarning)
                ins = load(self._address)
                found = f"{ins!r}\n{ins._workspace.checker.at_hand()!r}"
        except Exception as error:  # noqa: BLE001 - the exit code stays the script's
            found = f"It cannot be read: {summary(error)}"
        _tell(f"\nThe recording is in {self._shown()}\n{found}")

    def _shown(self) -> str:
        from .disk.folder import Folder

        return str(Folder.at(self._address))


def prepare(
    command: Sequence[str], *, is_module: bool, path: str | None, **options: Any
) -> Callable[[], None]:
    """Checks what it is given, and returns the function that runs the script."""
    checked_options("run", **options)
    target, *arguments = command
    if not is_module and not Path(target).exists():
        raise ArgumentError(f"There is no script {target}. Give a Python file, or -m and a module.")
    name = f"{target if is_module else Path(target).stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    address = str(Path("rlinspect-runs", name).absolute()) if path is None else _claimed(path)

    def start() -> None:
        recorder = _Recorder(address, options)
        recorder.hook()
        try:
            run_as_main(target, arguments, is_module=is_module)
        finally:
            recorder.end_at_exit(failure_text(sys.exc_info()[1]))

    return start


def _claimed(path: str) -> str:
    """In another process, because it imports Arrow and numpy."""
    done = subprocess.run(
        [sys.executable, "-c", _CLAIM, path], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise ArgumentError(done.stderr.strip())
    return done.stdout.removesuffix("\n")


def _tell(text: str) -> None:
    sys.stdout.flush()
    sys.stderr.write(f"{text}\n")
    sys.stderr.flush()
