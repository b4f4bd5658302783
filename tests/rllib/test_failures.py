"""Training goes on, what is stored stays, and every lost step is counted or reported as a gap."""

import gc
import os
import threading
import time
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
import ray

import rlinspect
from rlinspect.rllib.remote.tap import MARKER
from tests.support.configs import attributes, old_ppo, ppo, train_until
from tests.support.dashboards import ask
from tests.support.envs import Game, Ledger, assert_matches_log, env_log, ledger

pytestmark = pytest.mark.filterwarnings("ignore::rlinspect.RLInspectWarning")


def assert_held_steps_are_true(ins, log):
    """Each step of the log is held as the env saw it, or is counted."""
    steps, status = ins.episodes.to_dataframe(["obs", *log.columns[3:]]), ins.status
    held = steps[["obs[0]", "obs[1]", "t"]].astype(int).set_axis(log.columns[:3], axis=1)
    assert_matches_log(steps, log.merge(held))
    assert status.held_steps + status.evicted_steps + status.dropped_steps == len(log)


def on_remote(group, function):
    (result,) = group.foreach_env_runner(function, local_env_runner=False)
    return result


def test_a_runner_that_is_not_asked_or_does_not_answer(build, tmp_path):
    """Its backlog is bounded, training does not wait for it, and detaching leaves it clean."""

    def info(env):
        return {"blob": np.random.default_rng(env.t).random(env.config.get("floats", 0))}

    config = ppo(ledger(info=info), batch=10).evaluation(
        evaluation_interval=1000,
        evaluation_num_env_runners=1,
        evaluation_config={"env_config": {"floats": 50_000}},
    )
    algo = build(config)
    group = algo.eval_env_runner_group

    def sample(runner):
        runner.sample(num_timesteps=40)
        return getattr(runner, MARKER)._outbox._nbytes if hasattr(runner, MARKER) else 0

    def traces(runner):
        return attributes(runner), sorted(thread.name for thread in threading.enumerate())

    on_remote(group, sample)
    on_remote(group, lambda runner: runner.env.unwrapped.envs[0].unwrapped.log.clear())
    before, actors = on_remote(group, traces), len(ray._private.state.actors())
    ins = rlinspect.attach(algo, memory="20MB")

    # 16 MB a sample, which the driver never comes for.
    backlogs = [on_remote(group, sample) for _ in range(6)]
    assert 2 * 10**7 < max(backlogs) <= 32 * 10**6

    def hang(_, release=tmp_path / "release"):
        while not release.exists():
            time.sleep(0.05)

    hanging = group._worker_manager.actors()[1].apply.remote(hang)
    for _ in range(12):
        algo.train()
    assert not ray.wait([hanging], timeout=0)[0]
    assert ins._store.recorded_steps == 120
    assert ins._workspace.source._runners["eval"].mailbox.unanswered(1) == 16
    (tmp_path / "release").touch()

    logs = on_remote(group, lambda runner: runner.env.unwrapped.envs[0].unwrapped.log)
    assert_held_steps_are_true(ins, pd.concat([env_log(ins), pd.DataFrame(logs)]))
    (notice,) = ins.status.notices
    assert "count in dropped_steps" in notice
    assert 160 <= ins.status.dropped_steps < 240
    assert ins.status.memory_bytes <= 2 * 10**7

    ins.detach()
    assert on_remote(group, traces) == before
    assert len(ray._private.state.actors()) == actors


HUGE = np.zeros(10**8, np.uint8)


def deep(_):
    nested = {}
    for _ in range(1000):
        nested = {"down": nested}
    return nested


def looped(_):
    loop = {}
    loop["left"] = loop["right"] = loop
    return loop


AWKWARD = {
    "100 MB": (lambda n: {f"big{n}": HUGE}, "limit of 32 MB"),
    "deep": (deep, "nested more than 16 deep"),
    "looped": (looped, "contains itself"),
    "new keys": (lambda n: {f"key{n}.{i}": i for i in range(50)}, "512 different keys"),
}


def train_on_awkward_infos(algo, says):
    ins = rlinspect.attach(algo, memory="5MB")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        algo.train()
        algo.train()
    (notice,) = ins.status.notices
    assert says in notice
    assert [str(w.message) for w in caught if w.category is rlinspect.RLInspectWarning] == [notice]
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, env_log(ins))
    assert (ins.status.evicted_steps, ins.status.dropped_steps) == (0, 0)
    assert steps.filter(like="info.").shape[1] <= 513
    ask(ins.dashboard, "episodes", "pick", key=0)
    return steps


@pytest.mark.parametrize("kind", AWKWARD)
def test_an_awkward_info(build, kind):
    """In a multi-agent env, where RLlib itself survives the deep and the looped one."""
    make, says = AWKWARD[kind]

    def infos(env):
        return {"a": {"clock": env.clock, "odd": make(len(env.log))}}

    script = [{"shown": ["a"]}] + [{"shown": ["a"], "paid": {"a": 1}}] * 5
    config = ppo(type("Game", (Game,), {"_infos": infos}), {"script": script}, batch=10)
    config.multi_agent(policies={"p"}, policy_mapping_fn=lambda *_, **__: "p")
    steps = train_on_awkward_infos(build(config.environment(disable_env_checking=True)), says)
    assert (steps["info.clock"] == steps["t"] + 1).all()


@pytest.mark.parametrize("config", [ppo, old_ppo], ids=["new stack", "old stack"])
def test_a_single_agents_new_key_at_each_step(build, config):
    make, says = AWKWARD["new keys"]
    env = ledger(info=lambda env: {"cost": env.t, "odd": make(len(env.log))})
    steps = train_on_awkward_infos(build(config(env, batch=12)), says)
    assert (steps["info.cost"] == steps["t"] + 1).all()


def test_the_dashboard_reads_while_a_background_run_writes_and_evicts(build):
    env = ledger(info=lambda env: {"noise": np.random.default_rng(env.t).random(200)})
    algo = build(ppo(env, batch=40))
    ins = rlinspect.attach(algo, memory="300kB")
    algo.train()
    board, run = ins.dashboard, ins.train(background=True)
    rounds = 0
    while rounds < 3 or ins._store.evictions < 6:
        rounds += 1
        for view in ("batches", "findings", "compare", "states", "episodes"):
            ask(board, None, None, tab=view)
        ask(board, "episodes", "filter", query="length > 1")
        ask(board, "episodes", "select_all")
        steps = ins.selection.to_dataframe(["obs", "reward"])
        assert (steps["reward"] == steps["obs[1]"] + (steps["t"] + 1) / 8).all()
        status = ins.status
        assert status.recorded_steps == status.held_steps + status.evicted_steps
        assert status.memory_bytes <= 300_000
        assert run.state == "running"

    # A dashboard that is stuck holds nothing up.
    with board._lock:
        run.pause()
        run.step()
    run.stop()
    assert run.error is None
    assert_held_steps_are_true(ins, env_log(ins))
    assert ins.status.dropped_steps == 0


def test_a_cell_run_twice(build):
    algo = build(ppo(Ledger, batch=20))

    def cell():
        ins = rlinspect.attach(algo, memory="5MB", state=lambda env: env.t)
        ins.add_batch_column("cost")
        ins.set_reward(lambda reward, info: reward + 100)
        ins.add_check(lambda steps: steps["t"] == 0, code="first")
        ins.train(1)
        ins._repr_mimebundle_()
        return ins, len(ins._store.listeners)

    (ins, listeners), again = cell(), cell()
    assert again == (ins, listeners)
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, env_log(ins))
    rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
    assert rows["rewards"].tolist() == (steps["reward"][20:] + 100).tolist()
    assert rows["cost"].tolist() == steps["info.cost"][20:].tolist()
    (finding,) = [finding for finding in ins.check() if finding.code == "first"]
    assert len(finding.steps) == len(ins.episodes)


def test_a_cell_that_builds_anew_lets_go_of_the_earlier_algorithm(ray_cluster):
    def cell():
        algo = ppo(Ledger, batch=20).build_algo()
        ins = rlinspect.attach(algo)
        ins.train(1)
        return weakref.ref(algo), weakref.ref(ins._store)

    algo, store = cell()
    cell()
    gc.collect()
    assert (algo(), store()) == (None, None)


def test_restoring_an_earlier_checkpoint(build, tmp_path):
    algo = build(ppo(Ledger, batch=20))
    ins = rlinspect.attach(algo)
    algo.train()
    algo.save(str(tmp_path))
    algo.train()
    algo.train()
    algo.restore(str(tmp_path))
    assert algo.train()["training_iteration"] == 2
    steps = ins.episodes.to_dataframe()
    assert_matches_log(steps, env_log(ins))
    assert steps["iteration"].tolist() == np.repeat([1, 2, 3, 2], 20).tolist()
    assert [batch.iteration for batch in ins.batches] == [1, 2, 3, 2]
    assert not {"rllib-differs", "targets-mismatch"} & {finding.code for finding in ins.check()}
    ask(ins.dashboard, None, None, tab="batches")


def test_no_thread_outlives_a_background_run_with_a_pending_edit(build):
    algo = build(ppo(Ledger, batch=20))
    # Ray's own loggers start their threads in the first iteration.
    algo.train()
    threads = set(threading.enumerate())
    ins, edited = rlinspect.attach(algo), threading.Event()
    run = ins.train(background=True)
    with ins._workspace.source.gap:
        click = threading.Thread(target=ins.dashboard.in_gap, args=["edit", edited.set])
        click.start()
        click.join()
    assert edited.wait(60)
    ins.detach()
    assert run.reason == "detached"
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
    assert set(threading.enumerate()) <= threads


def test_an_old_stack_worker_killed_in_a_sample_and_while_idle(build, tmp_path):
    def reward(env, flag=tmp_path / "killed"):
        if len(env.log) == 30 and not flag.exists():
            flag.touch()
            os._exit(1)
        return Ledger.reward(env)

    config = old_ppo(ledger(reward=reward), batch=20, num_env_runners=1)
    algo = build(config.fault_tolerance(delay_between_env_runner_restarts_s=0))
    ins = rlinspect.attach(algo)
    algo.train()
    logs = [env_log(ins)]
    for gaps in (1, 2):
        if gaps == 2:
            ray.kill(algo.env_runner_group._worker_manager.actors()[1], no_restart=False)
        wanted = ins.status.recorded_steps + 20
        train_until(algo, lambda wanted=wanted: ins.status.recorded_steps >= wanted)
        logs.append(env_log(ins))
        assert ["gap" in notice for notice in ins.status.notices] == [True] * gaps
        assert_matches_log(ins.episodes.to_dataframe(), pd.concat(logs))
        assert len(ins.episodes.filter("status == 'abandoned'")) == gaps
    # The seed gives each new worker the episode ids of the first.
    rows = ins.batches[-1].to_dataframe()
    held = ins.episodes[list(rows["episode_id"].unique())].to_dataframe()
    assert set(held["obs[0]"]) == set(rows["obs[0]"])


@pytest.mark.parametrize(
    ("make", "named"),
    [(ppo, "env_runner_group and a new learner,"), (old_ppo, "env_runner_group,")],
)
def test_an_algorithm_that_is_set_up_again_is_told_of_and_can_be_attached_anew(build, make, named):
    first = rlinspect.attach(algo := build(make(Ledger)))
    algo.train()
    held = len(first.episodes.to_dataframe())
    assert not first.status.notices
    algo.setup(algo.config)
    algo.train()
    (notice,) = first.status.notices
    assert named in notice
    first.detach()
    second = rlinspect.attach(algo)
    algo.train()
    assert len(first.episodes.to_dataframe()) == held
    assert set(second.episodes.to_dataframe()["obs[0]"]) == set(env_log(second)["uid"])
    assert (len(second.batches), second.status.notices) == (1, [])


def test_a_runner_may_be_taken_out_and_another_added(build):
    ins = rlinspect.attach(algo := build(ppo(Ledger, num_env_runners=1)))
    algo.train()
    algo.env_runner_group.reset([])
    algo.env_runner_group.add_workers(1)
    algo.train()
    assert_matches_log(ins.episodes.to_dataframe().query("iteration == 2"), env_log(ins))
    assert len(ins.episodes.filter("status == 'abandoned' and iteration == 1")) == 1
    assert (len(ins.batches), ins.status.errors) == (2, [])
    (notice,) = ins.status.notices
    assert "train runner 1 was taken out" in notice
