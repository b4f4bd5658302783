"""One episode for each seed, in whichever process is asked."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from ..capture.options import Options
from ..capture.recorder import Settings
from ..model.outbox import Events
from ..model.packet import SEED
from ..randomness import seed_globals
from .envs import MakeEnv, Origin, close_env
from .play import EnvRaisedError, Play
from .policy import Policy


@dataclass
class Rollouts:
    """A copy that `dataclasses.replace` makes has no env yet, and can be pickled."""

    policy: Policy
    make_env: MakeEnv
    options: Options
    explore: bool
    max_steps: int | None

    def play(self, seed: int) -> Events:
        """It seeds the global generators, so that no episode depends on those before it."""
        play = self._play
        seed_globals(seed)
        with suppress(EnvRaisedError):
            play.reset({"seed": seed}, {SEED: seed}, seed, {})
            while not play.ended:
                play.step({}, explore=self.explore)
        return play.drain()

    def prepare(self) -> None:
        """Make the env and the player now."""
        _ = self._play

    def close(self) -> None:
        if "_play" in vars(self):
            close_env(self._play.env)

    @cached_property
    def _play(self) -> Play:
        # An env may draw its level when it is made, and must then be the same in every process.
        seed_globals(0)
        env = self.make_env(origin := Origin())
        settings = Settings("rollout", self.options, origin.phase, self.policy.iteration)
        play = Play(env, self.policy.player(env), settings, origin)
        play.last_t = self.max_steps
        return play
