"""The one widget. It routes the browser's requests to the views, and refreshes them on changes."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from inspect import getattr_static
from typing import Any, TypedDict

import anywidget
import pandas as pd
import traitlets

from ..capture.wrappers import Recorded
from ..errors import ArgumentError, RLInspectError, suggestion
from ..model.batch import StoredBatch
from ..namespace import running_shell, variables
from ..rllib.gap import Gap
from ..tracebacks import traceback_text
from ..workspace import Workspace
from . import assets
from .batches_view import BatchesView
from .compare_view import CompareView
from .component import Component, trait_names
from .datasets_view import DatasetsView
from .episodes_view import EpisodesView
from .findings_view import FindingsView
from .header_view import HeaderView
from .matchups_view import MatchupsView
from .pacing import Pacer, poll
from .pairs_view import PairsView
from .payload import shorten
from .replay_view import ReplayView
from .row_panel import step_of
from .run_view import RunView
from .states_view import StatesView
from .still import reserve_outputs
from .training_view import TrainingView
from .view import View

VIEWS: tuple[type[View], ...] = (
    HeaderView,
    RunView,
    PairsView,
    EpisodesView,
    TrainingView,
    MatchupsView,
    BatchesView,
    ReplayView,
    DatasetsView,
    FindingsView,
    CompareView,
    StatesView,
)

# What IPython displays: data by MIME type, and its metadata.
Bundle = tuple[dict[str, Any], dict[str, Any]]

_PATIENCE_SECONDS = 1.0


class Shell(TypedDict):
    # Each available view's name and title.
    views: list[tuple[str, str | None]]
    tab: str
    # The tab sat out the last refresh, so it may be older than the header.
    lags: bool
    pending: list[str]


class Request(TypedDict):
    id: str
    # A view's name and then those of its components, joined by dots. None is the dashboard itself.
    view: str | None
    action: str
    arguments: dict[str, Any]
    # Another request was still unanswered when this one was made.
    follows: bool


def _trait() -> Any:
    return traitlets.Any(None).tag(sync=True)


_Parts: Any = type(
    "_Parts",
    (anywidget.AnyWidget,),
    {name: _trait() for view in VIEWS for name in trait_names(view, view.name)},
)


class Dashboard(_Parts):
    """The widget that an `Inspector` shows as. `show(view)` and `show_step(id, t)` move it."""

    _esm = assets.modules()["loader.js"]
    _css = assets.styles()
    # These are state, not answers to requests, because a busy kernel answers none.
    modules, plotly, shell, failure = _trait(), _trait(), _trait(), _trait()
    # anywidget does not tell the browser its model's id.
    dashboard_id = _trait()

    def __init__(self, workspace: Workspace, inspector: object) -> None:
        super().__init__(modules=assets.modules(), plotly=assets.packed_plotly())
        # anywidget gives each instance a subclass of its own, which has no docstring.
        type(self).__doc__ = Dashboard.__doc__
        self._lock = threading.RLock()
        is_training = self._is_training if workspace.reader is None else None
        self._pacer = Pacer(self._catch_up, self._refresh, is_training)
        # The inspector is only looked for among the notebook's variables.
        self._workspace, self._inspector = workspace, inspector
        # The labelled actions that wait for the gap, in the order they were asked for.
        self.pending: list[tuple[str, Callable[[], object]]] = []
        self.views = {view.name: view(self, workspace) for view in VIEWS}
        # Where there are no pairs, the first refresh goes on to the episodes.
        self._tab = PairsView.name
        self.dashboard_id = self.model_id
        self.on_msg(self._on_request)
        workspace.store.listeners.append(self._on_change)
        if workspace.reader is not None:
            poll(self._follow)
        self.refresh()

    def bundle(self, text: str) -> Bundle:
        """What IPython displays: the widget where it can be shown, and `text` elsewhere."""
        self.refresh()
        reserve_outputs(self.model_id)
        data, metadata = super()._repr_mimebundle_()
        return data | {"text/plain": text}, metadata

    def show(self, view: str) -> None:
        """Switch to a view by its name, such as "episodes"."""
        tabs = [name for name, v in self.views.items() if v.title and v.available()]
        if view.lower() not in tabs:
            raise ArgumentError(
                f"The dashboard has no view {view!r}.{suggestion(view, tabs)} "
                f"Its views are {', '.join(tabs)}."
            )
        self._tab = view.lower()
        self.refresh()

    def show_step(self, episode_id: str, t: int = 0, agent_id: Hashable = None) -> None:
        """Select an episode, and put the cursor on step `t` of the env or of an agent."""
        episodes = self.views[EpisodesView.name]
        assert isinstance(episodes, EpisodesView)
        with self._lock:
            episodes.go_to(episode_id, t, agent_id)
            self.show(EpisodesView.name)

    def show_row(self, row: pd.Series) -> None:
        """Open the step that a row of a batch or of the step table names."""
        self.show_step(*step_of(row))

    def show_batch_row(self, batch: StoredBatch, module_id: Hashable, row: int) -> None:
        """Switch to the Batches view, at one row of a batch."""
        batches = self.views[BatchesView.name]
        assert isinstance(batches, BatchesView)
        with self._lock:
            batches.go_to(batch, module_id, row)
            self._tab = BatchesView.name
            self.refresh()

    def show_iteration(self, iteration: int) -> None:
        """Switch to the Training view, with one iteration's episodes and batches."""
        training = self.views[TrainingView.name]
        assert isinstance(training, TrainingView)
        with self._lock:
            training.go_to(operator.index(iteration))
            self.show(TrainingView.name)

    def compare_selection(self) -> None:
        """Switch to the Compare view, with the selected episodes against the rest."""
        compare = self.views[CompareView.name]
        assert isinstance(compare, CompareView)
        with self._lock:
            compare.on_preset("selection")
            self.show(CompareView.name)

    def inspector_name(self) -> str:
        """How the notebook's code can refer to the inspector."""
        shell = running_shell()
        names = variables(shell.user_ns) if shell else {}
        for name, value in names.items():
            if value is self._inspector:
                return name
        attachment = self._workspace.attachment
        for name, value in names.items():
            if attachment is not None and value is attachment.connection.algo:
                return f"rlinspect.attach({name})"
            # A recorded env or a TuneCallback. Looking into other objects must not run their code.
            held = (
                value.inspector
                if isinstance(value, Recorded)
                else getattr_static(value, "inspector", None)
            )
            if held is self._inspector:
                return f"{name}.inspector"
        outputs = dict(shell.user_ns.get("Out", {})) if shell else {}
        return next(
            (f"Out[{n}]" for n, value in outputs.items() if value is self._inspector), "ins"
        )

    def refresh(self) -> None:
        """Bring the views that are on show up to date."""
        self._refresh(with_tab=True)

    def in_gap(self, label: str, action: Callable[[], Any]) -> None:
        """Run an action that touches the algorithm: now, or as pending if a train step is under way."""
        attachment = self._workspace.attachment
        with self._lock:
            if attachment is None:
                action()
            elif self.pending or not attachment.connection.gap.run_if_free(action):
                # An action that got no thread must not be pending, or it would hold up all later ones.
                if not self.pending:
                    threading.Thread(
                        target=self._land, args=[attachment.connection.gap], name="rlinspect-edits"
                    ).start()
                self.pending.append((label, action))
            self.refresh()

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Hold the lock, and show any exception in place: a widget's would reach only the log."""
        with self._lock:
            try:
                yield
            except Exception as error:  # noqa: BLE001
                self.failure = _failure_text(error)

    def __repr__(self) -> str:
        return f"<Dashboard of {self._workspace.title}, showing {self._tab}>"

    def _repr_mimebundle_(self, **_: Any) -> Bundle:
        self._workspace.catch_up()
        return self.bundle(repr(self))

    def _refresh(self, with_tab: bool) -> None:
        with self.acting():
            shown = [view for view in self.views.values() if view.available()]
            if self.views[self._tab] not in shown:
                self._tab, with_tab = EpisodesView.name, True
            self.shell = Shell(
                views=[(view.name, view.title) for view in shown],
                tab=self._tab,
                lags=not with_tab,
                pending=[label for label, _ in self.pending],
            )
            for view in shown:
                if view.title is None:
                    view.refresh()
            if with_tab:
                with self._pacer.drawing_tab():
                    self.views[self._tab].refresh()

    def _is_training(self) -> bool:
        attachment = self._workspace.attachment
        return attachment is not None and attachment.connection.in_iteration

    def _land(self, gap: Gap) -> None:
        """Run all pending actions in one gap, so that no train step falls between two of them."""
        with gap, self.acting():
            failures = []
            while self.pending:
                label, action = self.pending.pop(0)
                try:
                    action()
                except Exception as error:  # noqa: BLE001
                    failures.append(f"Could not {label}. {_failure_text(error)}")
            self.failure = "\n".join(failures) or self.failure
            self.refresh()

    def _on_change(self) -> None:
        if self.comm is None:
            return
        bar = self.views[RunView.name]
        assert isinstance(bar, RunView)
        if bar.has_come_to_rest():
            self._pacer.hurry()
        else:
            self._pacer.ask()

    def _catch_up(self) -> None:
        try:
            self._workspace.catch_up(_PATIENCE_SECONDS)
        except RLInspectError as error:
            # A folder that does not answer now may do so next time.
            self.failure = _failure_text(error)

    def _follow(self) -> bool:
        self._catch_up()
        return self.comm is not None and self._workspace.reader is not None

    def _on_request(self, _: Any, request: Request, __: Any) -> None:
        with self.acting():
            # One click can make two requests, and the second must not hide the first's failure.
            if not request.get("follows"):
                self.failure = None
            if request["view"] is None:
                self.show(request["arguments"].get("tab", self._tab))
            else:
                name, *inner = request["view"].split(".")
                component: Component = functools.reduce(getattr, inner, self.views[name])
                getattr(component, f"on_{request['action']}")(**request["arguments"])
        self.send({"answered": request["id"]})


def _failure_text(error: Exception) -> str:
    if isinstance(error, RLInspectError):
        return shorten(str(error), 4000)
    return f"The dashboard hit a fault of its own.\n{traceback_text(error)[-4000:]}"
