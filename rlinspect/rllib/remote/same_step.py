"""The log of a vector env that resets in the step that ends an episode.

RLlib takes the step after that for the reset, so its episodes lack their first step.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

from ray.rllib.utils.spaces.space_utils import unbatch

from ...capture.episode_rows import Decision, EpisodeRows
from ...capture.final_obs import split_ending
from ...capture.log import Cut, Position
from ...capture.probe import Probe
from ...capture.sub_envs import SubEnvs
from ...capture.vector_extras import Extras
from ...model.copier import Copier
from ...model.report import Report
from .internals import ongoing_episodes, weights_seq_no
from .log import RunnerLog
from .numbering import MISSED_STEPS


class SameStepLog(RunnerLog):
    def __init__(
        self, runner: Any, copier: Copier, probe: Probe, envs: SubEnvs, report: Report
    ) -> None:
        super().__init__(runner, copier, probe, envs)
        self._report = report
        self._rows = EpisodeRows(copier, multi_agent=False)

    def begin(self, observations: Any, infos: Extras) -> None:
        shown = unbatch(observations)
        self._probe.look(self._envs, [True] * len(shown), infos)
        for index, obs in enumerate(shown):
            self._rows.start(index, obs, None, infos.get(index, {}))
        self.started = True

    def join(self) -> None:
        """RLlib does not know how far the episodes are, so each env is recorded from its next."""
        self.started = True

    def before_step(self, actions: Any, model_outputs: dict[str, Any] | None) -> None:
        outputs = {k: v for k, v in (model_outputs or {}).items() if k != "actions_for_env"}
        if "actions" in outputs:
            outputs["actions"] = unbatch(outputs["actions"])
        episodes = ongoing_episodes(self._runner)
        for index, (episode, action) in enumerate(zip(episodes, unbatch(actions))):
            if episode.is_done:
                self._rows.leave(index)
            elif self._rows.is_running(index):
                own = {key: by_env[index] for key, by_env in outputs.items()}
                own["weights_seq_no"] = weights_seq_no(self._runner)
                seen = episode.get_observations(-1) if episode.is_reset else None
                self._rows.decide(index, episode.id_, {None: Decision(action, None, seen, own)})

    def after_step(self, result: Sequence[Any], infos: Extras) -> int:
        shown, rewards, terminated, truncated, returned = unbatch(result[0]), *result[1:]
        ended = [bool(a or b) for a, b in zip(terminated, truncated)]
        probed = self._probe.rows(self._envs, ended)
        for index, episode in enumerate(ongoing_episodes(self._runner)):
            info = infos.get(index, {})
            outcome = rewards[index], terminated[index], truncated[index]
            if not ended[index]:
                if not episode.is_reset:
                    episode.custom_data[MISSED_STEPS] = 1
                if self._rows.is_running(index):
                    self._rows.step(index, (shown[index], *outcome, None), info | probed[index])
                continue
            final_obs, final, first = split_ending(
                returned[index], info, shown[index], self._report
            )
            if self._rows.is_running(index):
                if not episode.is_reset:
                    # RLlib misses this whole episode, and gives its id to the next one.
                    self._rows.rename(index, uuid.uuid4().hex)
                self._rows.step(index, (final_obs, *outcome, None), final)
            # The env has already been reset, so its state and frame are the next episode's.
            self._rows.start(index, shown[index], None, first | probed[index])
        return len(ended)

    def cut(self, *, last: bool) -> Cut:
        return self._rows.cut(last=last)

    def positions(self) -> dict[int, Position]:
        return self._rows.positions()
