import base64
import threading

import numpy as np
import pytest

import rlinspect
from tests.replay import buffers
from tests.replay.buffers import dqn, draw, fill
from tests.support.dashboards import ask, column


def opened(build, config, steps=40):
    algo = build(config)
    ins = rlinspect.attach(algo)
    fill(algo, steps)
    ins.dashboard.show("replay")
    assert ins.dashboard.failure is None
    return algo, ins, lambda action, **arguments: ask(ins.dashboard, "replay", action, **arguments)


def key(ins, row):
    return ins.dashboard.replay_table["rows"][row]["key"]


@pytest.mark.parametrize("kind", [buffers.PRIORITIZED, buffers.MULTI_UNIFORM])
def test_each_bar_lists_the_rows_that_it_counts(build, kind):
    algo, ins, do = opened(build, dqn(kind))
    algo.train()
    algo.train()
    ins.dashboard.refresh()
    figures = ins.dashboard.replay_plots["figures"]
    assert (figures["priority"] is None) == (kind == buffers.MULTI_UNIFORM)
    for name in ("age", "priority", "sampled"):
        for bars in figures[name]["data"] if figures[name] else ():
            heights = np.frombuffer(base64.b64decode(bars["y"]["bdata"]), bars["y"]["dtype"])
            assert heights.sum() == len(ins.replay)
            for query, height in zip(bars["customdata"], heights):
                assert do("filter", query=query) < 200_000
                assert ins.dashboard.replay_table["total"] == height


def test_buttons_edit_the_selected_rows(build):
    algo, ins, do = opened(build, dqn())
    dashboard = ins.dashboard
    do("filter", query="t == 0")
    do("filter", query="t ==")
    assert "cannot be evaluated" in dashboard.replay_table["error"]
    do("select_all")
    do("set", column="reward", text="-2")
    assert dashboard.replay_history["edits"] == [
        ["ins.replay.update('t == 0', reward=-2)", "6 rows changed"]
    ]
    assert {each.reward for each in draw(algo) if each.start == 0} == {-2}
    do("filter", query="")
    do("sort", column="reward")
    do("edit", key=key(ins, 0), column="terminated", text="true")
    assert column(dashboard.replay_table, "terminated")[0] == "True"
    do("open", key=key(ins, 0))
    assert ins.selection[0].id == ins.episodes[-1].id
    dashboard.show("replay")
    do("add", pin=True)
    assert ins.replay.to_dataframe()["pinned"].sum() == len(ins.selection[0])
    do("prioritize", enabled=False)
    assert ins.replay.alpha == 0
    do("alpha", text="0.3")
    do("resize", text="1,000")
    assert (ins.replay.alpha, ins.replay.capacity) == (0.3, 1000)
    for text, message in [("nan", "not a value"), ("-1", "negative")]:
        with pytest.raises(AssertionError, match=message):
            do("edit", key=key(ins, 0), column="priority", text=text)
    assert len(ins.replay.history) == 6


def test_a_part_of_an_action_is_edited_in_the_envs_units(build):
    algo, ins, do = opened(build, buffers.pendulum(), steps=3)
    do("edit", key=key(ins, 1), column="action[0]", text="-1")
    assert algo.local_replay_buffer.episodes[0].get_actions(1).tolist() == [-0.5]


def test_the_view_answers_during_a_train_step_and_an_edit_is_pending(build):
    algo, ins, do = opened(build, dqn(capacity=45))
    dashboard, holding, release = ins.dashboard, threading.Event(), threading.Event()

    def train_step():
        with ins._connection.gap:
            holding.set()
            release.wait(60)
            fill(algo, 10)

    trainer = threading.Thread(target=train_step)
    trainer.start()
    holding.wait()
    do("pick", key=key(ins, 5), mode="only")
    do("pick", key=key(ins, 8), mode="range")
    do("remove")
    do("page", page=2)
    top = key(ins, 0)
    assert dashboard.shell["pending"] == ["remove rows"]
    assert ins.replay.history == ()
    release.set()
    trainer.join()
    dashboard._errands.submit(lambda: None).result()
    # The step evicted the first episode, which had two of the four rows.
    assert dashboard.replay_history["outcome"] == "Remove rows: 2 rows changed, 2 stale"
    assert dashboard.shell["pending"] == []
    assert key(ins, 0) == top
