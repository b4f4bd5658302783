import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlinspect.formats.arrow_columns import from_table, to_table
from rlinspect.formats.errors import FileError
from rlinspect.model.columns import Clips, blobs, clips, concat, from_array
from rlinspect.model.images import UNSTACKED, encode_clip

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 9, 9), np.uint8)
TWO_CLIPS = clips(
    [encode_clip(half, (9, 9), UNSTACKED) for half in (IMAGES[:3], IMAGES[3:])],
    [0, 0, 0, 1, 1, 1],
    [0, 1, 2, 0, 1, 2],
)
# Each with the values of its rows.
PIECES = {
    "clips": (TWO_CLIPS, list(IMAGES)),
    "images": (from_array(IMAGES[:2], np.array([False, True])), [None, IMAGES[1]]),
    "absent": (2, [None, None]),
    "text": (blobs("text", [b"word"]), ["word"]),
}


@given(st.lists(st.sampled_from(list(PIECES)), max_size=3), st.data())
def test_joining_taking_and_storing_keep_each_rows_value(others, data):
    names = data.draw(st.permutations(["clips", *others]))
    truth = [value for name in names for value in PIECES[name][1]]
    rows = data.draw(st.lists(st.integers(0, len(truth) - 1), max_size=12))
    column = concat([PIECES[name][0] for name in names]).take(np.array(rows, int))
    assert isinstance(column, Clips) == ("text" not in names)
    np.testing.assert_equal(column.tolist(), [truth[row] for row in rows])
    assert column.mask().tolist() == [truth[row] is not None for row in rows]
    table = to_table({("x",): column}, group_rows=2)
    for start in range(0, len(rows), 2):
        stored = from_table(table.slice(start, 2))["x",]
        np.testing.assert_equal(stored.tolist(), column.tolist()[start : start + 2])


def test_rows_hold_and_pay_for_their_own_clips_only():
    first, second = TWO_CLIPS.take(np.arange(3)), TWO_CLIPS.take(np.arange(3, 6))
    assert (len(first.clips), len(second.clips)) == (1, 1)
    # An Arrow array has one offset more than it has values.
    shares = np.diff(TWO_CLIPS.bytes_before(np.array([0, 3, 6]))) + 8
    assert shares.tolist() == pytest.approx([first.nbytes, second.nbytes], abs=1)


@pytest.mark.parametrize("cells", [[b"\0"], [None, b""]])
def test_a_stored_image_without_its_clip_is_refused(cells):
    schema = to_table({("x",): TWO_CLIPS}).schema
    with pytest.raises(FileError, match="column x is damaged: an image has no clip"):
        from_table(pa.Table.from_arrays([pa.array(cells, pa.large_binary())], schema=schema))
