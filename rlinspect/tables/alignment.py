"""A user's Series meets a table's rows by its index, never by position."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import pandas as pd

from ..errors import ArgumentError
from ..model.columns import Array

# Every table is numbered from 0, so the index alone cannot tell two of them apart. pandas passes
# this key of `attrs` on to most of what is made from a table.
FINGERPRINT = "rlinspect_rows"


def fingerprint(identities: Array) -> str:
    """Tells a table from those with other rows, or with the same in another order."""
    return f"{len(identities)}:{zlib.crc32(identities.tobytes()):x}"


def aligned(
    given: pd.Series | pd.DataFrame,
    index: pd.Index,
    what: str,
    *,
    table: str | None = None,
    allow_extra: bool = False,
) -> Any:
    """`given` in the order of `index`, which labels rows of the table with that fingerprint."""
    own = given.index
    if table is not None and given.attrs.get(FINGERPRINT, table) != table:
        fault = "was made from a table of other rows: a narrowed one, or one that is out of date"
    elif own.equals(index):
        return given
    elif not own.is_unique:
        fault = f"has the label {own[own.duplicated()][0]} more than once"
    elif (lacking := (positions := own.get_indexer(index.to_flat_index())) < 0).any():
        fault = f"lacks {lacking.sum():,} of the {len(index):,} rows, such as {index[lacking][0]}"
    elif len(extra := own.delete(positions)) and not allow_extra:
        fault = f"has labels that are not among the {len(index):,} rows, such as {extra[0]}"
    else:
        return given.take(positions)
    raise ArgumentError(
        f"{what} is matched to the rows by its index, but it {fault}. Make it from a fresh table "
        "of these same rows and keep the index, or give its .to_numpy() to go by position."
    )


def as_mask(given: pd.Series, index: pd.Index, what: str, *, table: str | None = None) -> Array:
    """Which rows a Series of True and False selects. NA selects nothing."""
    flags = aligned(given, index, what, table=table)
    return np.asarray(flags.astype("boolean").fillna(False), bool)


def is_mask(given: Any) -> bool:
    if not isinstance(given, pd.Series):
        return False
    return bool(pd.api.types.infer_dtype(given) == "boolean" or pd.api.types.is_bool_dtype(given))
