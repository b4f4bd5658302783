"""Python values as the compact JSON that the browser reads."""

from __future__ import annotations

import base64
import math
import reprlib
from collections.abc import Hashable, Mapping
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from ..model.columns import Array
from ..tables.cells import rounded_text

# The most options that a picker or a list of checkboxes offers.
MAX_CHOICES = 300

_SHORT = reprlib.Repr()
_SHORT.maxlist = _SHORT.maxtuple = _SHORT.maxset = 200
_SHORT.maxdict, _SHORT.maxlevel, _SHORT.maxstring, _SHORT.maxother = 50, 4, 500, 500


class TypedArray(TypedDict):
    dtype: str
    bdata: str


def typed_array(values: Array) -> TypedArray:
    """plotly's form of a one-dimensional array."""
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    return {"dtype": data.dtype.str[1:], "bdata": base64.b64encode(data.tobytes()).decode()}


def figure_payload(value: Any) -> Any:
    """A figure with its arrays packed, in single precision wherever that draws the same picture."""
    if isinstance(value, dict):
        return {key: figure_payload(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [figure_payload(item) for item in value]
    if isinstance(value, np.ndarray):
        shape = {"shape": ",".join(map(str, value.shape))} if value.ndim > 1 else {}
        return {**typed_array(_narrow(value).ravel()), **shape}
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def narrowest_whole(values: Array) -> Array:
    for dtype in (np.uint8, np.int16, np.int32):
        if np.array_equal(narrow := values.astype(dtype), values):
            return narrow
    return values.astype(float)


def _narrow(values: Array) -> Array:
    if values.dtype.kind in "iub":
        return narrowest_whole(values)
    finite = values[np.isfinite(values)]
    size = float(np.abs(finite).max(initial=0))
    span = float(finite.max()) - float(finite.min()) if len(finite) else 0
    distinct = span == 0 or span > size * 1e-3
    fits = size == 0 or 1e-30 < size < 1e38
    with np.errstate(under="ignore"):
        return values.astype(np.float32 if distinct and fits else float)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def agent_choices(agents: Mapping[int, Hashable]) -> list[tuple[int, str]]:
    """A picker's options: each code and name of the store's agents, the first of which is None."""
    named = [(code, shorten(str(agent), 40)) for code, agent in list(agents.items())[1:MAX_CHOICES]]
    return [(0, "all"), *named] if named else []


def exact_text(value: Any, limit: int = 1500) -> str:
    if isinstance(value, np.ndarray):
        return shorten(
            np.array2string(value, threshold=200, separator=", ", floatmode="unique"), limit
        )
    return shorten(
        str(value) if isinstance(value, (str, np.generic)) else _SHORT.repr(value), limit
    )


def cell_text(value: Any) -> str:
    """A table cell: short, with numbers rounded."""
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, (float, np.floating)):
        return "NaN" if math.isnan(value) else rounded_text(value)
    return exact_text(value, 60)
