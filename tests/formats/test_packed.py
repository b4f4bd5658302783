import base64
import collections
import json
import pickle

import lz4.frame
import msgpack
import msgpack_numpy
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.compression import pack

import rlinspect
from rlinspect.formats import limits
from rlinspect.formats.pickles import Pickles
from tests.formats.batches import line, steps

DTYPES = st.sampled_from(["?", "u1", "i4", ">i8", "f2", "f4", "f8", "c8", "U2", "M8[ms]", "m8[5s]"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
DATA = st.recursive(
    st.one_of(
        ARRAYS,
        ARRAYS.map(np.transpose),
        arrays.from_dtype(np.dtype("f4")),
        st.text(max_size=3),
        st.integers(),
        st.none(),
        st.binary(max_size=2),
        st.sampled_from([np.str_(""), 1j, {1}, frozenset([2])]),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(st.text(max_size=2), inner, max_size=2),
        inner.map(lambda value: np.fromiter([value, value], object)),
    ),
    max_leaves=4,
)


def same(one, other):
    if isinstance(one, np.ndarray) and one.dtype != object:
        return one.dtype.name == other.dtype.name and repr(one.tolist()) == repr(other.tolist())
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, (list, tuple, np.ndarray)):
        return (type(one), len(one)) == (type(other), len(other)) and all(map(same, one, other))
    return repr(one) == repr(other)


@given(st.lists(DATA, max_size=3), st.integers(2, 5))
def test_numpy_data_is_read_as_pickle_would(values, protocol):
    pickles = Pickles()
    for value in values * 2:
        assert same(value, pickles.loads(pickle.dumps(value, protocol)))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_arrays_whose_pickles_are_equally_long_are_not_confused(protocol):
    pickles, one = Pickles(), np.array([98], np.uint8)
    rows = np.arange(6, dtype=np.float32)
    for value in (
        one,
        one + 1,
        rows,
        rows + 1,
        rows.astype(np.int32),
        rows.reshape(2, 3),
        rows.reshape(3, 2),
    ):
        assert same(value, pickles.loads(pickle.dumps(value, protocol)))
    assert pickles.loads(pickle.dumps(collections.OrderedDict(a=1), protocol)) == {"a": 1}


def name(module, attribute):
    return f"c{module}\n{attribute}\n".encode()


def string(value):
    """A string of Python 2, which holds text and data alike."""
    return b"U" + bytes([len(value)]) + value


VALUES = np.array([[1.5, -2], [3, 4], [5, 6]], "<f4")
SHAPE = b"K\x03K\x02\x86"
DTYPE = (
    name("numpy", "dtype") + string(b"f4") + b"K\0K\1\x87R(K\3" + string(b"<") + b"NNNK\0K\0K\0tb"
)


@pytest.mark.parametrize(
    "module", ["numpy.core.multiarray", "numpy._core.multiarray", "numpy.core._multiarray_umath"]
)
def test_arrays_and_scalars_of_python_2_and_any_numpy(module):
    array = name(module, "_reconstruct") + name("numpy", "ndarray") + b"K\0\x85U\1b\x87R"
    array += b"(K\1" + SHAPE + DTYPE + b"\x89" + string(VALUES.tobytes()) + b"tb"
    assert same(VALUES, Pickles().loads(b"\x80\2" + array + b"."))
    scalar = name(module, "scalar") + DTYPE + string(VALUES[0, 1].tobytes()) + b"\x86R"
    items = name("collections", "OrderedDict") + b"]](" + string(b"k") + scalar + b"ea\x85R"
    assert same({"k": VALUES[0, 1]}, Pickles().loads(b"\x80\2" + items + b"."))


def from_buffer(module, attribute, order):
    data = b"C\x18" + VALUES.tobytes(order)
    call = name(module, attribute) + b"(" + data + DTYPE + SHAPE + string(order.encode()) + b"tR"
    return b"\x80\5" + call + b"."


def serialized(kind):
    """As `pyarrow.serialize` laid out an array, or with another `kind` a container of one."""
    union = pa.UnionArray.from_dense(
        pa.array([0], pa.int8()), pa.array([0], pa.int32()), [pa.nulls(1, kind)]
    )
    table, stream, tensor = pa.table({"list": union}), *(pa.BufferOutputStream() for _ in "ab")
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    pa.ipc.write_tensor(pa.Tensor.from_numpy(VALUES), tensor)
    head = np.array([0, 0, 1, 0], "<i4").tobytes() + stream.getvalue().to_pybytes()
    return head + bytes(-len(head) % 64) + tensor.getvalue().to_pybytes()


def read_packed(folder, payload):
    packed = base64.b64encode(lz4.frame.compress(payload)).decode()
    (folder / "old.json").write_text(
        line(steps(1, 0, 3), obs=packed, new_obs=[*VALUES[1:].tolist(), [0, 0]])
    )
    return rlinspect.read(folder / "old.json")[0].observations[:-1]


@pytest.mark.parametrize(
    "payload",
    [
        from_buffer("ray.cloudpickle.cloudpickle_fast", "_numpy_frombuffer", "C"),
        from_buffer("ray.cloudpickle.cloudpickle_fast", "_numpy_frombuffer", "F"),
        from_buffer("numpy.core.numeric", "_frombuffer", "C"),
        from_buffer("numpy._core.numeric", "_frombuffer", "F"),
        serialized(pa.int32()),
    ],
    ids=range(5),
)
def test_the_arrays_of_any_ray(tmp_path, payload):
    assert np.array(read_packed(tmp_path, payload)).tolist() == VALUES.tolist()


def test_a_serialized_container_is_not_taken_for_the_array_in_it(tmp_path):
    with pytest.raises(rlinspect.FileError, match="not one array of numbers"):
        read_packed(tmp_path, serialized(pa.list_(pa.int32())))


class Touches:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def write_json(path, value):
    path.write_text(line(steps(1, 0, 3), obs=pack(value)))


def write_episode(path, value):
    state = SingleAgentEpisode(
        observations=[0, 1], actions=[0], rewards=[0], len_lookback_buffer=0
    ).get_state()
    state["infos"]["data"] = np.array([None, {"x": value}])
    pq.write_table(pa.table({"item": [msgpack.packb(state, default=msgpack_numpy.encode)]}), path)


def write_columns(path, value):
    about = {
        "ARROW:extension:name": "ray.data.arrow_pickled_object",
        "ARROW:extension:metadata": "",
    }
    table = pa.table(
        {"obs": [0], "new_obs": [1], "actions": [0], "rewards": [1.0], "dones": [True]}
    )
    field = pa.field("infos", pa.large_binary(), metadata=about)
    pq.write_table(
        table.append_column(field, pa.array([pickle.dumps({"x": value})], field.type)), path
    )


@pytest.mark.parametrize("write", [write_json, write_episode, write_columns])
def test_anything_else_is_refused_by_name_and_never_run(tmp_path, write):
    if write is not write_json:
        write(tmp_path / "data", np.float32(2))
        assert rlinspect.read(tmp_path / "data")[0].infos[1] == {"x": 2}
    write(tmp_path / "data", Touches(tmp_path / "touched"))
    with pytest.raises(
        rlinspect.FileError, match=r"(line|row) 1: .*needs _?io.open, which is not plain"
    ):
        rlinspect.read(tmp_path / "data")
    assert not (tmp_path / "touched").exists()


def nested(levels, width=1):
    value = [0]
    for _ in range(levels):
        value = [value] * width
    return value


def unsized(value):
    """Packed with no size in its header."""
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value), store_size=False)).decode()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (line(steps(1, 0, 3), obs=pack(np.zeros((3, 10**5)))), "more than the limit of 1 MB"),
        (line(steps(1, 0, 3), obs=unsized(np.zeros((3, 10**5)))), "more than the limit of 1 MB"),
        (line(steps(1, 0, 3), obs=pack(nested(40, width=2))), "more than the limit of 1 MB"),
        (line(steps(1, 0, 3), obs=pack(nested(70))), "deeper than the limit of 64"),
        (line(steps(1, 0, 3), infos=[{"x": nested(70)}] * 3), "deeper than the limit of 64"),
        ("[" * 10**5, "deeper than the limit of 64"),
        (json.dumps({"obs": "x" * 10**6}), "more than the limit of 1 MB"),
    ],
    ids=range(7),
)
def test_limits(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10**6)
    (tmp_path / "data.json").write_text(text)
    with pytest.raises(rlinspect.FileError, match=f"line 1: .*{message}"):
        rlinspect.read(tmp_path / "data.json")
