"""The errors and the warning that rlinspect raises."""

from __future__ import annotations

import difflib
import logging
import warnings
from collections.abc import Iterable


class RLInspectError(Exception):
    """The base of every error that rlinspect raises."""


class ArgumentError(RLInspectError, ValueError, TypeError):
    """An argument has a type or value that the call cannot use."""


class NotFoundError(RLInspectError, KeyError, IndexError):
    """No episode, batch or row goes by that id or index."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)


class UnsupportedError(RLInspectError):
    """The algorithm or env cannot do what was asked."""


class DetachedError(RLInspectError):
    """The call needs a live algorithm, and the inspector has none."""


class UserFunctionError(RLInspectError):
    """A function given to rlinspect raised. The message holds its traceback."""


class RLInspectWarning(UserWarning):
    """Recording hit a fault or a limit. Training is not affected."""


def suggestion(given: object, known: Iterable[str]) -> str:
    """Return a sentence naming the closest known word, or nothing if none is close."""
    close = difflib.get_close_matches(str(given), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def warn(message: str) -> None:
    """For code inside the user's train step, which a filter that raises on warnings must not end."""
    try:
        warnings.warn(message, RLInspectWarning, stacklevel=3)
    except RLInspectWarning:
        logging.getLogger("rlinspect").warning(message)
