"""The `data` argument of `replay.add` and `offline.add`, which may be one thing or several."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..episodes import Episodes
from ..formats import read_store
from ..formats.minari_datasets import is_minari_dataset
from .recognise import is_rllib_episode


def listed(data: Any) -> list[Any]:
    """The separate things in `data`, with each Minari dataset as its `Episodes`."""
    return [Episodes(read_store(i)) if is_minari_dataset(i) else i for i in _separate(data)]


def _separate(data: Any) -> list[Any]:
    if is_minari_dataset(data):
        return [data]
    single = (str, bytes, os.PathLike, pd.DataFrame, Episodes, Mapping, np.ndarray)
    if isinstance(data, single) or is_rllib_episode(data) or not isinstance(data, Iterable):
        return [data]
    return list(data)
