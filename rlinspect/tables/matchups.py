"""Who played each seat of a multi-agent episode, and how modules did against each other."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import pandas as pd

from ..model.columns import Array
from ..store.index import ENV_CLOCK, is_ranked
from ..store.store import Store

COLUMNS = ["module", "opponent", "episodes", "wins", "draws", "losses"]


def seat_modules(store: Store, positions: Array, agents: list[int]) -> Array:
    """For each of these agents, a row with its module's name in each episode, or None."""
    rows, owners = store.segments_of(positions)
    codes = np.zeros((len(agents), len(positions)), np.int64)
    seats = pd.Index(agents).get_indexer(store.segments["agent"][rows])
    # An agent's last segment may have no decision, and then names no module.
    known = (seats >= 0) & (store.segments["module"][rows] != ENV_CLOCK)
    codes[seats[known], owners[known]] = store.segments["module"][rows][known]
    used, places = np.unique(codes, return_inverse=True)
    return _labels(store, used)[places.reshape(codes.shape)]


def games(store: Store, positions: Array) -> pd.DataFrame:
    """A row for each whole, finished episode and ordered pair of modules in it.

    `place` is the episode's among `positions`, and `lead` is the module's return less its opponent's.
    """
    rows, owners = store.segments_of(positions)
    paid = pd.DataFrame(
        {
            "place": owners,
            "module": store.segments["module"][rows],
            "paid": store.segments["reward"][rows],
        }
    )
    paid = paid[is_ranked(store.episodes)[positions][owners] & (paid["module"] != ENV_CLOCK)]
    returns = paid.groupby(["place", "module"], as_index=False)["paid"].sum()
    pairs = returns.merge(
        returns.rename(columns={"module": "opponent", "paid": "other"}), on="place"
    )
    pairs = pairs[pairs["module"] != pairs["opponent"]]
    # Sums of the same rewards in another order may differ by rounding.
    even = np.isclose(pairs["paid"], pairs["other"], rtol=1e-9, atol=1e-12)
    return pairs[["place", "module", "opponent"]].assign(
        lead=(pairs["paid"] - pairs["other"]) * ~even
    )


def matchup_table(store: Store, positions: Array) -> pd.DataFrame:
    played = games(store, positions)
    lead = played["lead"]
    counts = played.assign(episodes=1, wins=lead > 0, draws=lead == 0, losses=lead < 0)
    table = counts[COLUMNS].groupby(COLUMNS[:2], as_index=False).sum().astype(np.int64)
    table = table.assign(**{n: _labels(store, table[n].to_numpy()) for n in COLUMNS[:2]})
    return table.sort_values(COLUMNS[:2], key=lambda names: names.astype(str), ignore_index=True)


def module_codes(store: Store) -> dict[Hashable, int]:
    return {module: code for code, module in store.modules.values.items() if code != ENV_CLOCK}


def _labels(store: Store, codes: Array) -> Array:
    return np.fromiter(map(store.modules.values.get, codes.tolist()), object, len(codes))
