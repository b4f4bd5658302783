"""What an inspector and its dashboard both work on: a store, its live source and the selection."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .capture.env_group import EnvGroup
from .checks import Checker
from .checks.finding import Place
from .disk.folder import Folder
from .disk.reader import Reader
from .disk.writer import Writer
from .episodes import Episodes
from .errors import DetachedError
from .offline import Offline
from .options import DEFAULTS
from .replay import Replay
from .replay.live_buffer import LiveBuffer
from .sizes import parse_disk
from .store.store import Store
from .tables.episode_set import EpisodeSet
from .training import Trainer
from .whatif import WhatIf

if TYPE_CHECKING:
    from .rllib.connection import Connection


class Attachment:
    """A live algorithm, with the parts that act on it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.buffer = LiveBuffer(connection)
        self.replay, self.offline = Replay(connection, self.buffer), Offline(connection)
        self.trainer = Trainer(connection)


class Workspace:
    def __init__(self, store: Store, title: str) -> None:
        self.store, self.title = store, title
        self.checker = Checker(store)
        # At most one of these is set, and only until it is detached.
        self.attachment: Attachment | None = None
        self.envs: EnvGroup | None = None
        self.writer: Writer | None = None
        self.what_if = WhatIf(store, lambda: self.source)
        self._disk = parse_disk(DEFAULTS["disk"])
        # "waiting" or "recording", while a Tune experiment is yet to fill the store or does.
        self.sweep = ""
        # While a folder is followed.
        self.reader: Reader | None = None
        # The same episodes twice: for the views to read, and for public calls.
        self.selected = EpisodeSet(store, np.zeros(0, np.int64))
        self.selection = Episodes(self.selected)
        # The step that the dashboard's cursor goes to when it next follows the selection.
        self.focus: Place | None = None
        self.on_select: list[Callable[[], None]] = []

    @property
    def source(self) -> Connection | EnvGroup | None:
        """Where new steps come from, if any still do."""
        attachment = self.attachment
        return self.envs if attachment is None else attachment.connection

    @property
    def iteration(self) -> int:
        source = self.source
        return self.store.iteration if source is None else source.iteration

    @property
    def replay(self) -> Replay:
        attachment = self.attached("replay")
        attachment.buffer.contents()
        return attachment.replay

    @property
    def offline(self) -> Offline:
        return self.attached("offline").offline._require()

    def attach(self, connection: Connection) -> None:
        self.attachment, self.what_if.config = Attachment(connection), connection.algo.config
        connection.on_close.append(self._let_go)

    def set_writing(
        self, options: Mapping[str, Any], folder: Folder | None, trial: str = ""
    ) -> None:
        """Act on `path` and `disk`, where `options` has them. `folder` is what `path` names."""
        self._disk = options.get("disk", self._disk)
        if "path" in options and folder != (self.writer and self.writer.root):
            self._stop_writing()
            if folder is not None:
                self._start_writing(folder, trial)
        if self.writer is not None:
            self.writer.disk = self._disk

    def detach(self) -> None:
        self.reader = None
        if (source := self.source) is not None:
            source.close()
            self._let_go()

    def attached(self, call: str) -> Attachment:
        """Raises an error that names `call` if there is no live algorithm."""
        if (attachment := self.attachment) is not None:
            return attachment
        reason = "it was detached, or its algorithm was stopped"
        if self.store.on_disk:
            reason = "it reads a folder"
        elif self.envs is not None:
            reason = "it records an env, and knows nothing of what trains on it"
        raise DetachedError(
            f"{call} needs a live algorithm, and this inspector has none: {reason}. Call "
            "rlinspect.attach(algo) for a new one."
        )

    def catch_up(self, patience: float = 60.0) -> None:
        """Fetch the steps that are still on their way, waiting this many seconds for a runner."""
        if (attachment := self.attachment) is not None:
            attachment.connection.catch_up(patience)
        elif (envs := self.envs) is not None:
            envs.catch_up()
        elif (reader := self.reader) is not None:
            reader.catch_up()
            self.title = self.title or reader.title

    def select(self, episodes: EpisodeSet, focus: Place | None = None) -> None:
        self.selected, self.selection, self.focus = episodes, Episodes(episodes), focus
        for listener in self.on_select:
            listener()

    def select_step(self, place: Place) -> None:
        self.select(self.with_id(place.episode_id), place)

    def with_id(self, episode_id: str) -> EpisodeSet:
        """Just that episode. Raises `NotFoundError` if it is not held."""
        return Episodes(self.store)[[episode_id]]._set

    def _start_writing(self, folder: Folder, trial: str) -> None:
        self.catch_up()
        if earlier := self.store.recorded_steps:
            self.store.report.notice(
                f"earlier:{folder}",
                f"{folder} gets the steps from now on, and lacks the {earlier:,} that were recorded "
                "before path= was given. ins.save keeps those.",
            )
        source = self.source
        assert source is not None
        writer = self.writer = Writer(
            folder,
            self.store,
            self.checker,
            disk=self._disk,
            title=self.title,
            trial=trial,
            config=None if isinstance(source, EnvGroup) else source.config_values(),
            fetch=source.catch_up if isinstance(source, EnvGroup) else source.catch_up_if_behind,
        )
        if isinstance(source, EnvGroup):
            source.on_idle = lambda idle: writer.rest() if idle else writer.resume()

    def _stop_writing(self) -> None:
        writer, self.writer = self.writer, None
        if self.envs is not None:
            self.envs.on_idle = lambda _: None
        if writer is not None:
            writer.close(self.attachment.connection.failure if self.attachment else "")

    def _let_go(self) -> None:
        self._stop_writing()
        self.attachment = self.envs = None
