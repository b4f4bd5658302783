"""A branch that the user plays step by step, and then hands back to the policy."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypedDict

from ..capture.drawing import draw
from ..episodes import Episode
from ..errors import RLInspectError
from ..figures.style import Figure
from ..play.envs import close_env, spaces_of
from ..whatif.branches import figure_of
from ..whatif.branching import Branching, new_luck
from ..workspace import Workspace
from .action_controls import Control, action_of, controls_of
from .component import Component, Part
from .pair_panel import PairPanel
from .payload import MAX_CHOICES, figure_payload, shorten
from .view import Host

_SAMPLES = 30
# An env that never ends must not hold the kernel for ever.
_MAX_STEPS = 10_000


class OpenBranch(TypedDict):
    start: int
    t: int
    # Empty once the branch has ended.
    controls: list[Control]
    agents: list[tuple[int, str]]
    agent: int
    # The Python of each button that can be pressed: hand_back, sample and add.
    buttons: dict[str, str]
    code: str
    note: str


class _Outcome(NamedTuple):
    # The Python to show, in place of that of the branch.
    code: str
    note: str = ""


class BranchPanel(Component):
    branch = Part[OpenBranch]()
    outcomes = Part[Figure]()
    pair: PairPanel

    def __init__(self, parent: Component, dashboard: Host, workspace: Workspace) -> None:
        super().__init__(parent.widget, f"{parent.path}_branch")
        self._dashboard, self._workspace, self._what_if = dashboard, workspace, workspace.what_if
        self.pair = PairPanel(self, dashboard, workspace)
        self._branching: Branching | None = None

    def open(self, parent: Episode, code: str, t: int, frames: Any) -> None:
        """Call it in the gap. `code` is the Python that gives `parent`."""
        self.on_close()
        with self._what_if.aside():
            branching = self._what_if.branching(parent, t)
            try:
                branching.start(own_luck=False, max_steps=_MAX_STEPS)
                self._agent = next(iter(branching.play.deciding), None)
                controls_of(spaces_of(branching.play.env, self._agent)[1])
            except RLInspectError:
                close_env(branching.play.env)
                raise
            self._branching, self._parent, self._code, self._frames = (
                branching,
                parent,
                code,
                frames,
            )
            self._actions: list[Any] = []
            self._publish()

    def on_close(self) -> None:
        if (branching := self._branching) is not None:
            self._branching = None
            close_env(branching.play.env)
        self.branch = self.outcomes = None
        self.pair.close()

    def on_agent(self, index: int) -> None:
        def choose(branching: Branching) -> None:
            self._agent = branching.play.deciding[index]

        self._act("choose an agent", choose)

    def on_take(self, values: list[float]) -> None:
        def take(branching: Branching) -> None:
            play, agent = branching.play, self._agent
            action = action_of(spaces_of(play.env, agent)[1], iter(values))
            given = action if agent is None else {agent: action}
            # The policy plays the others, until it is this agent's turn again.
            while not play.ended:
                branching.take(given, explore=False)
                self._actions.append(given)
                if agent in play.deciding:
                    break
                given = {}

        self._act("take an action", take)

    def on_hand_back(self) -> None:
        self._act("hand back to the policy", lambda branching: branching.finish(explore=False))

    def on_sample(self) -> None:
        def sample(branching: Branching) -> _Outcome:
            branches = self._what_if.branch(
                self._parent,
                branching.t,
                self._actions,
                n=_SAMPLES,
                explore=True,
                max_steps=_MAX_STEPS,
            )
            self.outcomes = figure_payload(figure_of(branches))
            return _Outcome(self._buttons(branching)["sample"])

        self._act("sample branches", sample)

    def on_add(self) -> None:
        def add(branching: Branching) -> _Outcome:
            added = self._workspace.replay.add(branching.branches()).changed
            note = f"{added:,} steps were added. The Replay tab can undo that."
            return _Outcome(self._buttons(branching)["add"], note)

        self._act("add the branch to the replay buffer", add)

    def _act(self, label: str, action: Callable[[Branching], _Outcome | None]) -> None:
        branching = self._branching

        def act() -> None:
            if branching is not None and branching is self._branching:
                with self._what_if.aside():
                    new_luck()
                    self._publish(*action(branching) or ())

        self._dashboard.in_gap(label, act)

    def _line(self, branching: Branching, more: str = "") -> str:
        actions = f", {self._actions!r}" if self._actions else ""
        name = self._dashboard.inspector_name()
        return f"{name}.branch({self._code}, {branching.t}{actions}{more})"

    def _own_line(self, branching: Branching) -> str:
        play = branching.play
        cut_off = (not play.ended or play.t == play.last_t) and play.t > branching.t
        return self._line(branching, f", max_steps={play.t - branching.t}" * cut_off)

    def _buttons(self, branching: Branching) -> dict[str, str]:
        buttons, attachment = {}, self._workspace.attachment
        if self._what_if.has_policy:
            buttons["sample"] = self._line(branching, f", n={_SAMPLES}, explore=True") + ".plot()"
            if not branching.play.ended:
                buttons["hand_back"] = self._line(branching)
        if (
            attachment
            and attachment.connection.buffer is not None
            and branching.play.t > branching.t
        ):
            name = self._dashboard.inspector_name()
            buttons["add"] = f"{name}.replay.add({self._own_line(branching)})"
        return buttons

    def _publish(self, code: str = "", note: str = "") -> None:
        branching = self._branching
        assert branching is not None
        play, own = branching.play, self._own_line(branching)
        deciding: list[Hashable] = play.deciding[:MAX_CHOICES]
        branches, picture = branching.branches(), None
        # Not every env can draw, and the branch is of use without it.
        with suppress(Exception):
            picture = play.t, draw(play.env.unwrapped)
        sides = [("parent", self._code, self._parent)]
        sides += [("branch", f"{own}[0]", episode) for episode in branches if len(episode)]
        self.pair.open(
            sides, branching.t if play.ended else play.t, frames=self._frames, latest=picture
        )
        self.branch = {
            "start": branching.t,
            "t": play.t,
            "controls": controls_of(spaces_of(play.env, self._agent)[1]) if deciding else [],
            "agents": [(i, shorten(str(a), 40)) for i, a in enumerate(deciding) if a is not None],
            "agent": deciding.index(self._agent) if self._agent in deciding else 0,
            "buttons": {
                name: shorten(line, 2000) for name, line in self._buttons(branching).items()
            },
            "code": shorten(code or own, 2000),
            "note": note,
        }
