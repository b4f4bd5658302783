"""The tables of episodes and segments."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rlinspect.store.index import Index

AT_THE_EDGES = [sign * 2**bits + off for sign in (1, -1) for bits in (7, 15, 31) for off in (-1, 0)]


@given(st.lists(st.lists(st.sampled_from([0, 1, *AT_THE_EDGES]), max_size=3), max_size=6))
def test_a_narrow_field_gives_back_all_that_it_was_given(groups):
    fields = {"t": "i8"}
    index = Index(fields)
    index.narrow(["t"])
    for group in groups:
        index.extend(len(group), {"t": np.array(group, np.int64)})
    taken = index.take(np.arange(len(index)), fields)["t"]
    assert taken.dtype == np.int64
    assert taken.tolist() == [value for group in groups for value in group]


def test_a_narrow_field_takes_only_the_bytes_that_it_needs():
    index = Index({"t": "i8"})
    index.narrow(["t"])
    index.extend(2, {"t": np.array([0, 500])})
    assert index.row_bytes == 2
