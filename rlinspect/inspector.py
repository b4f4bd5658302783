"""The facade: it wires the parts together and does no work itself."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from .breakpoints import breakpoint_on
from .checks import Findings
from .checks.own import OwnCheck
from .episodes import AgentEpisode, Episode, Episodes
from .episodes.batches import Batches
from .errors import ArgumentError
from .formats import save_recording
from .offline import Offline
from .progress import progress_bar
from .replay import Replay
from .sharing import write_page_of
from .status import Status
from .store.store import Store
from .tables.history import column_curve, curve_table, metrics_table
from .tables.summary import trial_table
from .training import Run
from .whatif import Branches
from .workspace import Workspace

if TYPE_CHECKING:
    from .rllib.connection import Connection
    from .widgets.dashboard import Bundle, Dashboard


class Inspector:
    """A recording, with the algorithm or the envs that it comes from while they are attached.

    `rlinspect.attach`, `record` and `load` make one. In a notebook it shows as the dashboard.
    """

    def __init__(self, store: Store, *, title: str = "") -> None:
        self._store, self._workspace = store, Workspace(store, title)

    @property
    def episodes(self) -> Episodes:
        """The held episodes in the order they began, running ones included."""
        self._workspace.catch_up()
        return Episodes(self._store)

    @property
    def status(self) -> Status:
        """How many steps were recorded, evicted and dropped, the memory in use, and any errors."""
        self._workspace.catch_up()
        return Status.of(self._store)

    @property
    def selection(self) -> Episodes:
        """The episodes selected in the dashboard. Assigning to it moves the dashboard."""
        return self._workspace.selection

    @selection.setter
    def selection(self, episodes: Episodes | Episode | list[Any] | None) -> None:
        if episodes is None or isinstance(episodes, (Episode, str, list)):
            listed = episodes if isinstance(episodes, list) else [episodes]
            episodes = self.episodes[[item for item in listed if item is not None]]
        if not isinstance(episodes, Episodes) or episodes._store is not self._store:
            given = (
                "those of another" if isinstance(episodes, Episodes) else type(episodes).__name__
            )
            raise ArgumentError(
                "The selection takes episodes of this inspector, such as ins.episodes.best(5), and "
                f"was given {given}."
            )
        self._workspace.select(episodes._set)

    @property
    def batches(self) -> Batches:
        """The recent train batches as the loss saw them, oldest first."""
        self._workspace.catch_up()
        return Batches(self._store)

    def add_batch_column(
        self, name: str, fn: Callable[[Any], Any] | None = None, *, default: Any = 0.0
    ) -> None:
        """Put a value from the infos into the train batches, where the loss finds it as `batch[name]`.

        Each row gets the value from the info that its action returned.

        Args:
            name: The column's name. Without `fn` it is also the info's key, where dots reach into
                nested infos.
            fn: Turns an info into a number, or into an array of fixed shape.
            default: The value for a step whose info lacks the key, or for which `fn` returns None.

        Raises:
            UnsupportedError: The algorithm trains on ready-made batches, as offline ones do.

        Examples:
            >>> ins.add_batch_column("cost")
            >>> ins.add_batch_column("risk", lambda info: info["cost"] ** 2)
        """
        with self._live("add_batch_column").reshaping() as shaping:
            shaping.add_column(name, fn, default)

    def remove_batch_column(self, name: str) -> None:
        """Stop adding a column to the train batches.

        Args:
            name: The name that `add_batch_column` was given.

        Examples:
            >>> ins.add_batch_column("cost")
            >>> ins.remove_batch_column("cost")
        """
        with self._live("remove_batch_column").reshaping() as shaping:
            shaping.remove_column(name)

    def set_reward(self, fn: Callable[..., float] | None) -> None:
        """Train on another reward than the env's.

        Recorded episodes and RLlib's metrics keep the env's reward. A checkpoint does not have the
        function.

        Args:
            fn: Gets `reward` and `info`, and returns the new reward. It also gets those of `obs`,
                `action`, `next_obs`, `agent_id` and `module_id` that it names as keyword-only
                parameters. None goes back to the env's reward.

        Raises:
            UnsupportedError: The algorithm trains on ready-made batches, as offline ones do.

        Examples:
            >>> ins.set_reward(lambda reward, info: reward - info["cost"])
            >>> ins.set_reward(lambda reward, info, *, obs: reward - abs(obs[0]))
            >>> ins.set_reward(None)
        """
        with self._live("set_reward").reshaping() as shaping:
            shaping.set_reward(fn)

    def predict(
        self, data: Any = None, *, policy: Any = None, env: Any = None, episode: Any = None
    ) -> pd.DataFrame:
        """Ask a policy what it makes of some steps. This changes nothing in training.

        Args:
            data: An `Episode`, `Episodes`, one agent's record, or a step table, edited or not. A
                table needs only its `obs` columns, and the result has its index.
            policy: As `rollout` takes it, and by default the current weights. Opening a checkpoint
                runs its code, so give only one that you trust.
            env: As `rollout` takes it, where a `policy` needs one and the inspector knows of none.
            episode: Another name for `data`.

        Returns:
            A row for each step, with those of `value`, `q[i]`, `prob[i]`, `mean[i]` and `std[i]`
            that the module can give.

        Raises:
            UnsupportedError: The module cannot run on these steps.

        Examples:
            >>> steps = ins.episodes[0].to_dataframe()
            >>> ins.predict(steps.assign(**{"obs[2]": 0.0}))
        """
        return self._workspace.what_if.predict(episode if data is None else data, policy, env)

    def explain(
        self,
        episode: Episode | AgentEpisode,
        t: int,
        *,
        target: str = "action",
        policy: Any = None,
        env: Any = None,
    ) -> Any:
        """Find each observation input's share in a step's action or value, by integrated gradients.

        The shares add up to how far the output is from that of an observation of zeros.

        Args:
            episode: An episode, or one agent's part of it.
            t: The step.
            target: "action" explains the log-probability of the discrete action that was taken, or
                the mean of a continuous one. "value" explains the critic's value.
            policy: As in `predict`, so a checkpoint's code is run.
            env: As in `predict`.

        Returns:
            The shares in the observation's shape. With several agents, a dict of those who decide.

        Examples:
            >>> ins.explain(ins.episodes.worst()[0], 3, target="value")
        """
        return self._workspace.what_if.explain(episode, t, target, policy, env)

    def branch(
        self,
        episode: Episode | AgentEpisode,
        t: int,
        actions: Any = (),
        *,
        n: int = 1,
        policy: Any = None,
        explore: bool = False,
        restore: Callable[[Any, Any], None] | None = None,
        env: Any = None,
        max_steps: int | None = None,
    ) -> Branches:
        """Return to a recorded step, take other actions, and let a policy go on to the end.

        It replays the episode on a fresh env, and verifies each step against the recording. Training
        is not touched, and the branches do not join `episodes`.

        Args:
            episode: Any whole episode of this env.
            t: The first step that may differ.
            actions: One for each step from `t` on, in the env's units. With several agents, each is
                a dict, and the policy plays for those that it lacks.
            n: How many branches. The first has the env's own luck, and each other one new luck.
            policy: As `rollout` takes it, and by default the current weights. Opening a checkpoint
                runs its code, so give only one that you trust.
            explore: Whether the policy samples its actions, or takes its best.
            restore: Sets the unwrapped env to a recorded `state`, in place of replaying.
            env: As `rollout` takes it, where the inspector cannot make the env itself.
            max_steps: A branch is truncated this many steps after `t`.

        Returns:
            Episodes of the phase `branch`, with `parent` and `branch_t` in their summary.

        Raises:
            UnsupportedError: The replay went another way than the recording.

        Examples:
            >>> ins.branch(ins.episodes.worst()[0], 3, [0])
            >>> ins.branch(ins.episodes.worst()[0], 3, n=20, explore=True).outcomes()
        """
        sources = {"policy": policy, "env": env, "restore": restore}
        return self._workspace.what_if.branch(
            episode, t, actions, n=n, explore=explore, max_steps=max_steps, **sources
        )

    def render(
        self,
        episode: Episode,
        *,
        restore: Callable[[Any, Any], None] | None = None,
        env: Any = None,
    ) -> Any:
        """Draw an episode's frames after the fact, by replaying it as `branch` does.

        Args:
            episode: Any whole episode of this env.
            restore: Sets the unwrapped env to a recorded `state`, for an env that cannot be
                replayed.
            env: As `rollout` takes it, where the inspector cannot make the env itself.

        Returns:
            The T + 1 frames of an episode of T steps, as a sequence of RGB arrays.

        Raises:
            UnsupportedError: The env cannot draw, or the replay went another way than the
                recording.

        Examples:
            >>> frames = ins.render(ins.episodes.worst()[0])
            >>> frames[-1].shape
        """
        return self._workspace.what_if.render(episode, env=env, restore=restore)

    def check(self) -> Findings:
        """Look in all that was recorded for the reasons why a run does not learn.

        Returns:
            The findings, the worst first, with likely causes before their symptoms.

        Examples:
            >>> for finding in ins.check():
            ...     print(finding.code, finding.title)
        """
        self._workspace.catch_up()
        with progress_bar("Checking") as advance:
            return self._workspace.checker.run(advance)

    def add_check(
        self,
        fn: Callable[[pd.DataFrame], Any],
        *,
        code: str | None = None,
        severity: str = "warning",
    ) -> Callable[[pd.DataFrame], Any]:
        """Add a check of your own. This works as a decorator too.

        Args:
            fn: Gets a step table of new steps, and returns the offending rows, a mask of them, or
                None. Its docstring becomes the finding's advice.
            code: What the finding is called, by default the function's name. It replaces an earlier
                check of yours with that code.
            severity: "error", "warning" or "note".

        Returns:
            `fn` itself.

        Examples:
            >>> ins.add_check(lambda steps: steps["info.cost"] > 5, code="costly")
        """
        self._workspace.checker.add(OwnCheck(fn, code, severity))
        self._store.changed()
        return fn

    def mute(self, code: str) -> None:
        """Leave a check's findings out of `check()` and the dashboard. A saved recording remembers it.

        Args:
            code: The findings' code.

        Examples:
            >>> ins.mute("constant-observation")
        """
        self._workspace.checker.set_muted(code, muted=True)

    def unmute(self, code: str) -> None:
        """Bring a muted check's findings back. It has kept looking meanwhile.

        Args:
            code: The code that `mute` was given.

        Examples:
            >>> ins.unmute("constant-observation")
        """
        self._workspace.checker.set_muted(code, muted=False)

    def set_success(self, column: str | None) -> None:
        """Tell the check `reward-hacking` what success is, where no info such as `success` does.

        Args:
            column: A figure for an episode in which more is better. An info by itself stands for
                its last value, and None goes back to the info that says success.

        Examples:
            >>> ins.set_success("max.obs[0]")
        """
        self._workspace.catch_up()
        self._workspace.checker.set_success(column)

    def learning_curve(self, column: str | None = None) -> pd.DataFrame:
        """Follow the returns, or any other figure of the episodes, over training.

        Returns, lengths, and a scalar info's sum and last value cover evicted episodes too. Other
        figures cover the episodes that are held.

        Args:
            column: A column of the summary, or a figure such as "sum.info.cost".

        Returns:
            A row for each phase and each iteration in which episodes finished. It has their returns
            and lengths, or with a `column` its `mean`.

        Examples:
            >>> ins.learning_curve()
            >>> ins.learning_curve("sum.info.cost")
        """
        self._workspace.catch_up()
        with self._store.lock:
            return curve_table(self._store) if column is None else column_curve(self._store, column)

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each iteration, with the numbers in RLlib's result under their paths.

        For example: `ins.metrics.plot(x="iteration", y="learners/default_policy/entropy")`.
        """
        self._workspace.catch_up()
        with self._store.lock:
            return metrics_table(self._store)

    @property
    def trials(self) -> pd.DataFrame:
        """One row for each trial: its `name`, last `iteration`, `job` and hyperparameters."""
        self._workspace.catch_up()
        with self._store.lock:
            return trial_table(self._store)

    def foreach_env(self, fn: Callable[[Any], Any]) -> list[Any]:
        """Call a function on each training env of each runner, between two train steps.

        Args:
            fn: Gets the unwrapped env. With remote runners it must be picklable.

        Returns:
            Its results, in one flat list.

        Raises:
            UserFunctionError: `fn` raised. No runner is harmed.

        Examples:
            >>> ins.foreach_env(lambda env: env.gravity)
        """
        return self._live("foreach_env").foreach_env(fn)

    @property
    def replay(self) -> Replay:
        """The algorithm's replay buffer, to list and to edit."""
        return self._workspace.replay

    @property
    def offline(self) -> Offline:
        """The datasets that a BC, MARWIL or CQL trains on, to add to and remove from."""
        return self._workspace.offline

    def train(
        self,
        iterations: int | None = None,
        *,
        until: Callable[[Inspector], object] | str | None = None,
        background: bool = False,
    ) -> Run:
        """Call `algo.train()` again and again, in a run that can be paused and stepped.

        Args:
            iterations: How many iterations to add. Without it, the run lasts until something stops
                it.
            until: A function of the inspector, or a finding's code. It is asked after each
                iteration, and a true result ends the run.
            background: Whether to train on a thread and return at once, so that the notebook stays
                free.

        Returns:
            The run, with its `results` and the `reason` why it ended.

        Raises:
            DetachedError: There is no live algorithm.

        Examples:
            >>> ins.train(2, until="non-finite").reason
            >>> run = ins.train(background=True)
            >>> run.stop()
        """
        return self._workspace.attached("train").trainer.train(
            iterations, until=self._stop_condition(until), background=background
        )

    def sample(self, steps: int | None = None, *, episodes: int | None = None) -> Any:
        """Sample on all runners in parallel, for a training loop of your own.

        With no argument, it samples what one of RLlib's training steps would.

        Args:
            steps: How many env steps to share among the runners.
            episodes: How many whole episodes to sample instead. RLlib resets the envs first.

        Returns:
            RLlib's episodes, or on its old API stack a batch.

        Examples:
            >>> ins.learn(ins.sample(200))
        """
        return self._workspace.attached("sample").trainer.sample(steps, episodes)

    def learn(self, episodes: Any = None) -> dict[str, Any]:
        """Make one update, and send the new weights to the runners.

        Args:
            episodes: What `sample` returned. Without it, the update is on a draw from the replay
                buffer.

        Returns:
            RLlib's metrics, laid out as `algo.train()` returns them.

        Examples:
            >>> ins.learn(ins.sample())["learners"]
        """
        return self._workspace.attached("learn").trainer.learn(episodes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole recording to one file, which `rlinspect.load` opens without Ray.

        Args:
            path: The file. One that exists is replaced only once the new one is whole.

        Raises:
            FileError: The file cannot be written.

        Examples:
            >>> ins.save("run.rlinspect")
        """
        workspace = self._workspace
        workspace.catch_up()
        save_recording(
            self._store,
            path,
            title=workspace.title,
            iteration=workspace.iteration,
            findings=workspace.checker.to_save(),
        )

    def to_html(self, path: str | os.PathLike[str], *, limit: int | str = "25MB") -> None:
        """Write one file that shows the run in a browser, with no Python and no network.

        It has the curves, the findings and the selected episodes. With none selected, it has the
        three best, the three worst, the latest and those that findings point to.

        Args:
            path: The file.
            limit: The most that it may take: bytes, or a size such as "5MB". What does not fit is
                left out, and both the page and a warning say so.

        Examples:
            >>> ins.to_html("run.html")
        """
        self._workspace.catch_up()
        write_page_of(self._workspace, path, limit)

    def detach(self) -> None:
        """Take every hook out of the algorithm or the envs, and stop writing or following.

        The recording stays readable. Leaving a `with` block does the same.

        Examples:
            >>> ins.detach()
            >>> ins.episodes.summary()
        """
        self._workspace.detach()

    @cached_property
    def dashboard(self) -> Dashboard:
        """The widget that the inspector shows as."""
        from .widgets.dashboard import Dashboard

        return Dashboard(self._workspace, self)

    def __enter__(self) -> Inspector:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An inspector cannot be copied or sent to another process. Use ins.save(path) and "
            "rlinspect.load(path), or record a vector env as a whole in the process that owns it."
        )

    def __repr__(self) -> str:
        workspace = self._workspace
        counts = repr(self.status).replace("\n", "\n  ")
        state = "" if workspace.source or workspace.reader else ", not attached"
        title = workspace.title or "a recording"
        return f"Inspector of {title}, iteration {workspace.iteration}{state}\n  {counts}"

    def _repr_mimebundle_(self, **_: Any) -> Bundle:
        return self.dashboard.bundle(repr(self))

    def _live(self, call: str) -> Connection:
        return self._workspace.attached(call).connection

    def _stop_condition(self, until: Any) -> Callable[[], object] | None:
        if until is None:
            return None
        if isinstance(until, str):
            return breakpoint_on(
                until, self._workspace.checker, self._store, self._workspace.select_step
            )
        if not callable(until):
            raise ArgumentError(
                f"until={until!r} is not understood. Give a function of the inspector, such as "
                "lambda ins: len(ins.episodes) > 100, or a finding's code, such as 'non-finite'."
            )
        return lambda: until(self)
