"""A restarted worker with a seed uses its episode ids again. The recording calls those `17~2`."""

from __future__ import annotations

import numpy as np

from ....store.store import Store


class ReusedIds:
    def __init__(self, store: Store) -> None:
        self._store, self._last_serial = store, -1
        # By RLlib's id: the latest name for it, and the iteration in which that episode began.
        self._latest: dict[str, tuple[str, int]] = {}

    def name(self, given: str, iteration: int) -> str:
        """The recording's name for the episode that had this id in that iteration."""
        name, since = self._latest.get(given, (given, iteration))
        return name if iteration >= since else given

    def learn(self) -> set[str]:
        """Returns RLlib's ids that have been used again since the last call."""
        with self._store.lock:
            episodes = self._store.episodes
            new = episodes["serial"] > self._last_serial
            ids, iterations = episodes["id"][new], episodes["iteration"][new]
            self._last_serial = int(episodes["serial"].max(initial=self._last_serial))
        reused = np.char.find(ids, b"~") >= 0
        names = zip(map(bytes.decode, ids[reused].tolist()), iterations[reused].tolist())
        latest = {name.partition("~")[0]: (name, since) for name, since in names}
        self._latest |= latest
        return set(latest)
