"""The recording's counts and problems at one moment."""

from __future__ import annotations

from dataclasses import dataclass

from .sizes import format_bytes
from .store.store import Store

# Of several trials, the first of these that any of them is.
_JOBS = ("live", "dead", "finished")


@dataclass(frozen=True, repr=False)
class Status:
    """Counts are env steps, and `recorded_steps == held_steps + evicted_steps`.

    `dropped_steps` were sampled but never reached the store. Of a folder, `evicted_steps` were
    thinned out or are damaged, and `job` says whether what writes it is `live`, `finished` or `dead`.
    """

    recorded_steps: int
    held_steps: int
    evicted_steps: int
    dropped_steps: int
    held_episodes: int
    memory_bytes: int
    memory_limit: int
    errors: list[str]
    notices: list[str]
    job: str | None = None

    @staticmethod
    def of(store: Store) -> Status:
        """The store's status now."""
        with store.lock:
            return Status(
                recorded_steps=store.recorded_steps,
                held_steps=store.held_steps,
                evicted_steps=store.evicted_steps,
                dropped_steps=store.dropped_steps,
                held_episodes=len(store.episodes),
                memory_bytes=store.nbytes,
                memory_limit=store.budget,
                errors=store.problems.errors,
                notices=store.problems.notices,
                job=next((job for job in _JOBS if job in store.jobs.values()), None),
            )

    def __repr__(self) -> str:
        lines = [
            f"held: {self.held_steps:,} steps in {self.held_episodes:,} episodes",
            f"recorded: {self.recorded_steps:,} steps, of which {self.evicted_steps:,} evicted",
            f"dropped: {self.dropped_steps:,} steps",
            f"memory: {format_bytes(self.memory_bytes)} of {format_bytes(self.memory_limit)}",
        ]
        lines += [f"job: {self.job}"] * bool(self.job)
        for kind, messages in (("error", self.errors), ("notice", self.notices)):
            lines += [f"{kind}: {message.splitlines()[0]}" for message in messages]
        return "\n".join(lines)
