"""An observation is recorded as the array that a model would make of it."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import rlinspect
from tests.support import recorded
from tests.support.envs import ledger


class Lazy:
    def __init__(self, frames):
        self.frames = frames

    def __array__(self, dtype=None, copy=None):
        return np.array(self.frames, dtype)


@dataclass
class Refusing:
    """As a JAX key does."""

    def __dlpack__(self):
        raise TypeError

    def __array__(self, dtype=None, copy=None):
        raise TypeError


FORMS = {
    "nested lists": lambda x: x.tolist(),
    "list of arrays": list,
    "list of tensors": lambda x: list(torch.tensor(x)),
    "deque": deque,
    "DataFrame": pd.DataFrame,
    "lazy frames": Lazy,
    "array of objects": lambda x: x.astype(object),
}


def truth(t):
    return np.array([[t, np.nan if t == 3 else 0.1], [-t, 2]])


def played(**overrides):
    return recorded.played(ledger(**overrides)({"lengths": [5]}), episodes=1)


def saved(ins, tmp_path):
    ins.save(tmp_path / "run")
    return rlinspect.load(tmp_path / "run")


@pytest.mark.filterwarnings("error::rlinspect.RLInspectWarning")
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_it_has_columns_is_checked_and_is_saved_whole(form, tmp_path):
    ins = played(observe=lambda env: form(truth(env.t)))
    assert ins.episodes.to_dataframe()["obs[1][0]"].tolist() == [0, -1, -2, -3, -4]
    assert "non-finite" in [finding.code for finding in ins.check()]
    shown = saved(ins, tmp_path).episodes[0].observations
    np.testing.assert_array_equal(shown, [truth(t) for t in range(6)])


@pytest.mark.parametrize(
    "value",
    [[[1], [2, 3]], [[2**60 + 1], [0.5]], [["a"], ["b"]], [], Refusing()],
    ids=["ragged", "huge", "text", "empty", "key"],
)
def test_what_no_array_holds_exactly_stays_as_it_is(value):
    kept = played(observe=lambda _: value).episodes[0].observations[2]
    assert (type(kept), kept) == (type(value), value)


def test_an_empty_tensor_is_an_array_too():
    kept = played(info=lambda _: {"ids": torch.zeros(0, 2)}).episodes[0].infos[1]["ids"]
    assert (type(kept), kept.shape) == (np.ndarray, (0, 2))


def test_an_info_keeps_its_form_unless_it_is_another_librarys_array(tmp_path):
    def info(env):
        return {"board": [[env.t]], "arrow": pa.array([env.t]), "rows": [torch.tensor([env.t])]}

    ins = played(info=info)
    assert ins.episodes.to_dataframe()["info.arrow[0]"].tolist() == [1, 2, 3, 4, 5]
    kept = saved(ins, tmp_path).episodes[0].infos[4]
    assert (kept["board"], kept["rows"][0].tolist()) == ([[4]], [4])
