"""Queries and alignment, beside what pandas does."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlinspect.errors import ArgumentError
from rlinspect.tables.alignment import aligned
from rlinspect.tables.query import matches

# Each holds its first value, its second, and none.
KINDS = {
    "int": (pd.array([1, 2, None]), 1),
    "float": (np.array([1.0, 2.0, np.nan]), 1),
    "bool": (pd.array([True, False, None]), True),
    "text": (pd.Series(["x", "y", None]).array, "x"),
    "objects": (np.array(["x", "y", None], object), "x"),
    "mixed": (np.array(["x", 2, None], object), "x"),
    "categorical": (pd.Categorical(["x", "y", None]), "x"),
}
FRAME = pd.DataFrame({"a": [3, 1, 4, 1, 5, 9, 2, 6], "b": [2.5, np.nan, 1, 8, 2, 8, np.nan, 0]})
LEAVES = ["a > 2", "b != 8", "b != b", "1 < a <= 5", "a + b > 5", "a in [1, 9]", "b.isna()"]
LEAVES += ["abs(a - 4) < @limit", "a.isin(@some)", "a not in @some", "index > 3", "@mask"]
QUERIES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.builds("{} ({})".format, st.sampled_from(["not", "~"]), inner)
        | st.builds("{} {} ({})".format, inner, st.sampled_from(["and", "or", "&", "|"]), inner)
    ),
    max_leaves=4,
)
LABELS = st.lists(st.integers(0, 4), max_size=5)


def selected(query, column, **variables):
    mask = matches(
        query, ["info.k"], lambda _: column, 3, variables, absent=lambda _: pd.isna(column)
    )
    return np.flatnonzero(mask).tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_a_comparison_with_a_missing_value_selects_nothing(kind):
    column, first = KINDS[kind]
    for query, expected in {
        "info.k == {}": [0],
        "info.k != {}": [1],
        "{} != info.k": [1],
        "info.k != @first": [1],
        "not info.k == {}": [1],
        "~(info.k != {})": [0],
        "info.k not in [{}]": [1],
        "~info.k.isin([{}])": [1],
        "info.k != info.k": [],
        "info.k.isna()": [2],
        "info.k != {} or info.k.isna()": [1, 2],
        "info.k.fillna({0}) == {0}": [0, 2],
        "not (info.k == {} and index < 2)": [1, 2],
    }.items():
        assert selected(query.format(repr(first)), column, first=first) == expected, query


@pytest.mark.parametrize(
    ("kinds", "query"),
    [
        ("int float", "index + info.k != 1"),
        ("int float", "not abs(info.k) < 2"),
        ("int float", "not info.k.between(0, 1)"),
        ("bool", "not info.k"),
        ("text objects categorical", "not info.k.str.contains('x')"),
        ("text objects categorical", "info.k.str.upper() != 'X'"),
        ("int float text objects categorical", "info.k.ne(@first)"),
    ],
)
def test_what_is_computed_from_a_missing_value_is_missing(kinds, query):
    for column, first in map(KINDS.get, kinds.split()):
        assert selected(query, column, first=first) == [1]


@given(QUERIES, st.permutations(range(len(FRAME))))
def test_without_missing_values_a_query_selects_what_pandas_does(query, order):
    variables = {"limit": 2, "some": pd.Series([4, 5], [70, 80]), "mask": FRAME["b"] > 2}
    expected = FRAME.eval(query, engine="python", local_dict=variables)
    variables["mask"] = variables["mask"].loc[order]
    found = matches(query, list(FRAME), lambda name: FRAME[name].to_numpy(), len(FRAME), variables)
    assert found.tolist() == expected.tolist()


@given(LABELS, LABELS, st.booleans())
def test_a_series_is_aligned_as_pandas_assigns_it_or_is_refused(own, labels, allow_extra):
    series, frame = pd.Series(np.arange(len(own)), own), pd.DataFrame(index=labels)
    covers = set(labels) <= set(own) if allow_extra else set(labels) == set(own)
    if own == labels or (covers and len(set(own)) == len(own)):
        result = aligned(series, frame.index, "It", allow_extra=allow_extra)
        assert result.tolist() == frame.assign(x=series)["x"][: len(labels)].tolist()
    else:
        with pytest.raises(ArgumentError, match="by its index"):
            aligned(series, frame.index, "It", allow_extra=allow_extra)
