import collections
import dataclasses
import enum
import types

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rlinspect
from rlinspect.model.columns import concat, from_array
from rlinspect.model.copier import MAX_VALUE_BYTES, Copier
from rlinspect.model.packet import INFO, Block
from rlinspect.model.rows import to_columns, to_values
from tests.support.packets import inspector_of, packet

SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3)
)
KEYS = st.sampled_from(["a", "b", "a.b", "_c", 0, 1])
NESTED = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner)
    ),
    max_leaves=6,
)


def round_trip(infos):
    notices = {}
    copier = Copier(notices.setdefault)
    columns = to_columns([copier.copy(info, INFO, {}) for info in infos])
    return to_values(columns, INFO, len(infos)), list(notices.values())


@given(st.lists(st.dictionaries(KEYS, NESTED), min_size=2, max_size=8), st.data())
def test_infos_come_back_whole_wherever_the_episode_was_cut(infos, data):
    cut = data.draw(st.integers(1, len(infos) - 1))
    parts = [packet(0, cut, infos=infos.__getitem__, ending=0)]
    if rest := len(infos) - 1 - cut:
        parts.append(packet(0, rest, t=cut, infos=infos.__getitem__))
    episodes = inspector_of(parts).episodes
    assert episodes[0].infos == infos
    assert len(episodes.to_dataframe()) == len(infos) - 1
    assert len(episodes.summary()) == 1


def test_structured_objects_become_plain_data():
    pair, mood = collections.namedtuple("Pair", "x y"), enum.Enum("Mood", "CALM")
    spot = dataclasses.make_dataclass("Spot", ["z"])
    kept, _ = round_trip([{"p": pair(1, 2), "m": mood.CALM, "s": spot(np.float32(3))}])
    assert kept == [{"p": {"x": 1, "y": 2}, "m": "CALM", "s": {"z": 3}}]


def test_cycles_and_depth_are_cut_off():
    loop = {"n": 1}
    loop["left"] = loop["right"] = loop
    deep = {}
    for _ in range(1000):
        deep = {"down": deep}
    (kept,), notices = round_trip([{"loop": loop, "deep": deep}])
    assert kept["loop"]["n"] == 1
    assert isinstance(kept["loop"]["left"], str)
    assert ["contains itself" in notice for notice in notices] == [True, False]
    assert "nested more than 16 deep" in notices[1]


def test_a_new_key_at_each_step_makes_a_bounded_number_of_columns():
    kept, notices = round_trip([{f"k{i}": i} for i in range(600)])
    assert kept[511] == {"k511": 511}
    assert kept[599] == {"__more__": {"info.k599": 599}}
    assert len(notices) == 1


def test_a_cycle_under_a_new_key_at_each_step_is_within_the_same_bounds():
    infos = [{} for _ in range(600)]
    for i, info in enumerate(infos):
        info[f"k{i}"] = info
    kept, notices = round_trip(infos)
    assert list(kept[599]) == ["__more__"]
    assert len(notices) == 2


def test_a_value_past_the_limit_is_replaced_by_its_size():
    (kept,), (notice,) = round_trip([{"big": np.zeros(MAX_VALUE_BYTES + 1, np.uint8)}])
    assert kept == {"big": "<32,000,001 bytes, not kept>"}
    assert "info.big is over the limit" in notice


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_images_are_compressed_without_loss(dtype):
    images = np.zeros((5, 64, 64, 3), dtype)
    images[:, :4] = np.random.default_rng(0).uniform(0, 255, (5, 4, 64, 3))
    column = from_array(images[:, ::-1])
    assert column.nbytes < images.nbytes / 10
    *kept, absent = concat([column, 1]).tolist()
    np.testing.assert_array_equal(kept, images[:, ::-1], strict=True)
    assert absent is None


@pytest.mark.parametrize(
    "odd",
    [
        lambda t: 2**63 + t if t % 2 else -t,
        lambda t: [2**63 + t, -1],
        lambda t: 2**53 + 1 if t % 2 else 0.5,
    ],
)
def test_numbers_that_share_no_type_stay_exact(odd):
    episodes = inspector_of(
        [packet(n, 3 - n, infos=lambda t: {"x": odd(t)}) for n in (0, 1)]
    ).episodes
    assert episodes[0].infos == [{"x": odd(t)} for t in range(4)]
    if not isinstance(odd(0), list):
        assert episodes.summary()["info.x"].tolist() == [odd(3), odd(2)]


def test_two_keys_with_one_name_are_told_apart_as_in_the_step_table():
    episodes = inspector_of([packet(0, 2, infos=lambda t: {"a.b": t, "a": {"b": -t}})]).episodes
    last = episodes.to_dataframe().filter(like="info").iloc[-1]
    assert sorted(last) == [-2, 2]
    assert episodes.summary().filter(like="info").iloc[0].to_dict() == last.to_dict()


def test_a_key_from_an_undecodable_file_name_is_named_with_escapes(tmp_path):
    key = b"gr\xf6n".decode(errors="surrogateescape")
    ins = inspector_of([packet(0, 2, infos=lambda t: {key: t})])
    ins.save(tmp_path / "saved")
    for episodes in ins.episodes, rlinspect.load(tmp_path / "saved").episodes:
        assert episodes.to_dataframe()["info.gr\\udcf6n"].tolist() == [1, 2]
        assert episodes.summary()["info.gr\\udcf6n"].tolist() == [2]
        assert episodes[0].infos[-1] == {key: 2}


def test_masked_arrays_and_narrow_tensors():
    info = {"m": np.ma.array([1.0, 2.0], mask=[0, 1]), "t": torch.ones(2, dtype=torch.bfloat16)}
    (kept,), notices = round_trip([info])
    assert kept["m"].tolist() == [1.0, None]
    assert kept["t"].tolist() == [1.0, 1.0]
    assert not notices


def test_a_value_that_cannot_be_copied_costs_no_other():
    class Broken(dict):
        def items(self):
            raise RuntimeError

    (kept,), (notice,) = round_trip([{"bad": Broken(), "good": 1}])
    assert kept["good"] == 1
    assert "info.bad (Broken) cannot be copied" in notice


def test_a_rare_large_array_is_not_repeated_for_the_rows_without_it():
    grid = np.ones(1000)
    rare = packet(0, 2, infos=lambda t: {"grid": grid})
    joined = Block.join([rare.blocks[0], packet(1, 500).blocks[0]])
    assert joined.columns["info", "grid"].nbytes < 4 * grid.nbytes
    steps = inspector_of([rare, packet(1, 500)]).episodes.to_dataframe()
    assert [np.sum(cell) for cell in steps["info.grid"].dropna()] == [1000, 1000]


def test_a_key_or_an_array_that_was_plain_may_change_its_kind():
    reused = np.zeros(2)
    infos = [{"a": 1.5}, {"a": 2.5}, {"a": [1, 2]}, {"a": {"b": 3}}, {"a": 4.5}]
    assert round_trip(infos) == (infos, [])
    copier, rows = Copier(print), []
    for value in (reused, reused, np.zeros((9, 9), np.uint8), reused):
        reused += 1
        rows.append(copier.copy(value, INFO, {}))
    sums = [value.sum() for value in to_values(to_columns(rows), INFO, 4)]
    assert sums == [2, 4, 0, 8]


class Client:
    released = 0

    def __del__(self):
        Client.released += 1


class ClientThatPickles(Client):
    def __reduce__(self):
        return str, ("a new client",)


def test_an_object_whose_copy_would_release_its_resource_is_kept_as_text():
    told = []
    value = {"world": types.SimpleNamespace(client=Client()), "other": ClientThatPickles()}
    row = Copier(lambda _, text: told.append(text)).copy(value, INFO, {})
    (kept,) = to_values(to_columns([row]), INFO, 1)
    assert (kept["world"].startswith("namespace(client="), kept["other"]) == (True, "a new client")
    del kept
    assert Client.released == 0
    assert ["info.world holds a Client" in text for text in told] == [True]
