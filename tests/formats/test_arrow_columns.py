import io
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rlinspect.formats import plain
from rlinspect.formats.arrow_columns import from_table, to_table
from rlinspect.formats.atomic import replacing
from rlinspect.formats.errors import FileError
from rlinspect.model.columns import Blobs, blobs, dense, encode, from_array

KEYS = st.one_of(st.text(max_size=3), st.integers(), st.tuples(st.integers(), st.booleans()))
VALUES = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(-(2**80), 2**80),
        st.floats(),
        st.complex_numbers(),
        st.text(max_size=5),
        st.binary(max_size=5),
        arrays.arrays(
            arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=2)
        ),
        arrays.from_dtype(np.dtype("f4")),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(KEYS, inner, max_size=3),
    ),
    max_leaves=6,
)


def through_parquet(columns, **options):
    file = io.BytesIO()
    pq.write_table(to_table(columns, **options), file)
    return from_table(pq.read_table(file))


@given(VALUES)
def test_data_comes_back_as_it_was(value):
    assert repr(plain.loads(plain.dumps(value, pytest.fail))) == repr(value)


@settings(max_examples=60)
@given(
    arrays.arrays(
        st.sampled_from(["?", "i1", ">i4", "u8", "f2", "f4", "f8", "c8"]),
        arrays.array_shapes(min_side=0, max_side=3),
    ),
    st.randoms(),
)
def test_numbers_keep_type_shape_and_gaps(values, random):
    present = np.array([random.random() < 0.7 for _ in values], bool)
    path = ("info", "a.b", 3, (0,))
    back = through_parquet({path: dense(values, present, listed=True)})[path]
    assert (back.shape, back.values.dtype.name, back.listed) == (
        values.shape[1:],
        values.dtype.name,
        True,
    )
    np.testing.assert_array_equal(back.mask(), present)
    np.testing.assert_array_equal(back.values[present], values[present])


class Gadget:
    def __repr__(self):
        return "a gadget"


def test_objects_become_text_and_are_reported():
    pictures = np.arange(2 * 300, dtype=np.uint8).reshape(2, 10, 10, 3)
    columns = {
        ("info", "x"): blobs("object", [encode("object", [1, Gadget()]), None]),
        ("info", "word"): blobs("text", [None, "é".encode()]),
        ("frame",): from_array(pictures),
    }
    told = []
    back = through_parquet(columns, as_text=lambda *names: told.append(names))
    assert back["info", "x"].tolist() == [[1, "a gadget"], None]
    assert back["info", "word"].tolist() == [None, "é"]
    np.testing.assert_array_equal(back["frame",].tolist(), pictures)
    assert told == [("info.x", "Gadget")]


def test_a_pickle_in_a_file_is_never_loaded():
    table = to_table({("x",): Blobs("object", pa.array([pickle.dumps(1)], pa.large_binary()))})
    pickled = pa.array([pickle.dumps(Gadget())], pa.large_binary())
    with pytest.raises(FileError, match="column x is damaged"):
        from_table(pa.Table.from_arrays([pickled], schema=table.schema))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "new" / "file"
    with replacing(path) as file:
        file.write(b"old")

    def fill_the_disk():
        with replacing(path) as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    with pytest.raises(FileError, match="No space left"):
        fill_the_disk()
    assert [(p.name, p.read_text()) for p in path.parent.iterdir()] == [("file", "old")]
