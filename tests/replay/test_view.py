import base64

import gymnasium as gym
import numpy as np
import pytest

import rlinspect
from tests.replay import buffers
from tests.replay.buffers import dqn, draw, fill
from tests.support import configs
from tests.support.dashboards import ask, column, mid_run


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
    do("select_all")
    do("filter", query="t ==")
    assert "cannot be evaluated" in dashboard.replay_table["error"]
    assert dashboard.replay_table["total"] == dashboard.replay_controls["selected"] == 0
    for _ in ("with the earlier selection", "after Select all"):
        with pytest.raises(AssertionError, match="None of the listed rows is selected"):
            do("remove")
        do("select_all")
    do("filter", query="t == 0")
    do("select_all")
    do("set", column="reward", text="-2")
    assert dashboard.replay_history["edits"] == [
        ("ins.replay.update('t == 0', reward=-2)", "6 rows changed")
    ]
    assert {each.reward for each in draw(algo) if each.start == 0} == {-2}
    do("filter", query="")
    do("sort", column="reward")
    do("edit", key=key(ins, 0), column="terminated", text="true")
    assert column(dashboard.replay_table, "terminated")[0] == "True"
    do("open", key=key(ins, 0))
    assert dashboard.replay_panel_episode["id"] == ins.episodes[-1].id
    ask(dashboard, "replay.panel", "among_episodes")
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


class TwoMotors(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(-2, 2, (2,))

    def __init__(self, config=None):
        pass

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1 / 3, False, False, {}


def test_each_part_of_an_action_is_edited_from_its_exact_value_in_the_envs_units(build):
    algo, ins, do = opened(build, configs.sac(TwoMotors), steps=3)
    exact, held = ins.dashboard.replay_table["rows"][1]["exact"], ins.replay.to_dataframe()
    for name in ("reward", "action[0]", "action[1]"):
        assert held[name].dtype.type(exact[name]) == held[name][1]
    with mid_run(ins):
        do("edit", key=key(ins, 1), column="action[0]", text="-1")
        do("edit", key=key(ins, 1), column="action[1]", text="0.5")
    assert algo.local_replay_buffer.episodes[0].get_actions(1).tolist() == [-0.5, 0.25]


def test_the_view_answers_during_a_train_step_and_an_edit_is_pending(build):
    algo, ins, do = opened(build, dqn(capacity=45))
    dashboard = ins.dashboard
    with mid_run(ins, lambda: fill(algo, 10)):
        do("pick", key=key(ins, 5), mode="only")
        do("pick", key=key(ins, 8), mode="range")
        do("remove")
        rows = dashboard.replay_table["rows"]
        assert [place for place, row in enumerate(rows) if row["muted"]] == [5, 6, 7, 8]
        do("page", page=2)
        top = key(ins, 0)
        assert dashboard.shell["pending"] == ["remove rows"]
        assert ins.replay.history == ()
    # The step evicted the first episode, which had two of the four rows.
    assert dashboard.replay_history["outcome"] == "Remove rows: 2 rows changed, 2 stale"
    assert key(ins, 0) == top


def test_pending_edits_land_together_in_order_on_the_rows_that_were_listed(build):
    algo, ins, do = opened(build, dqn(), steps=21)
    dashboard = ins.dashboard

    def select(query):
        do("filter", query=query)
        do("select_all")

    def rewards(query):
        return ins.replay.to_dataframe().query(query)["reward"].tolist()

    # The repaired row is spared, and so are the rows that the step brings.
    with mid_run(ins, lambda: fill(algo, 7)):
        do("edit", key=key(ins, 0), column="reward", text="9")
        select("t == 0 and reward < 5")
        do("remove")
    assert rewards("t == 0") == [9, 3.125]
    assert dashboard.replay_history["outcome"] == (
        "Set reward: 1 row changed; Remove rows: 2 rows changed, 1 no longer in the filter"
    )

    # An edit that leaves a row in the filter does not spare it, but an undo that repairs it does.
    ins.replay.update("t == 1", reward=50)
    with mid_run(ins):
        select("reward > 5")
        do("undo")
        do("edit", key=key(ins, 0), column="reward", text="8")
        do("remove")
    assert (rewards("t == 0"), rewards("t == 1")) == ([3.125], [0.25, 1.25, 2.25, 3.25])

    # Rows that training takes out of the filter were still listed. A refused edit stops no other.
    with mid_run(ins, lambda: draw(algo, 2000)):
        select("t == 2 and times_sampled == 0")
        do("set", column="priority", text="-1")
        do("set", column="reward", text="1")
        do("set", column="reward", text="2")
    assert dashboard.replay_table["total"] == 0
    assert rewards("t == 2") == [2] * 4
    assert dashboard.failure.startswith("Could not set priority. priority=-1 is negative")

    # Select all leaves out the rows that came after the table was last sent.
    do("filter", query="t == 0")
    with dashboard._lock:
        fill(algo, 7)
        do("select_all")
    do("remove")
    assert rewards("t == 0") == [4.125, 5.125]


def test_a_setting_shows_as_waiting_and_then_as_applied(build):
    _, ins, do = opened(build, dqn(buffers.PRIORITIZED))

    def shown():
        return [ins.dashboard.replay_controls[name] for name in ("capacity", "alpha", "waiting")]

    with mid_run(ins):
        do("prioritize", enabled=False)
        do("resize", text="30")
        assert shown() == [30, 0, ["alpha", "capacity"]]
    ins.dashboard.refresh()
    assert shown() == [30, 0, []]
    with mid_run(ins):
        do("resize", text="-1")
    ins.dashboard.refresh()
    assert shown() == [30, 0, []]
    assert "Could not resize" in ins.dashboard.failure


def test_each_line_of_the_history_runs(build):
    _, ins, do = opened(build, dqn(capacity=5000), steps=400)
    ins.selection = ins.episodes[:20]
    do("select_all")
    do("set", column="reward", text="3")
    do("add", pin=False)
    edited = ins.replay.to_dataframe()
    ins.replay.update("t == 0", reward=np.full((edited["t"] == 0).sum(), 3.0))
    ins.dashboard.refresh()
    lines = [line for line, _ in reversed(ins.dashboard.replay_history["edits"])]
    assert lines[-1] == "# With your own values: ins.replay.update('t == 0', reward=values)"
    for _ in lines:
        ins.replay.undo()
    exec("\n".join(lines), {"ins": ins})
    assert ins.replay.to_dataframe()["reward"].tolist() == edited["reward"].tolist()
