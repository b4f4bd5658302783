"""What the page shows is what an action uses, and an action happens once."""

from playwright.sync_api import expect

# Episode i has 10 + i steps. Every third is of evaluation, and the last is still running.
EPISODES = """
from dataclasses import replace
import pandas as pd
from tests.support.packets import inspector_of, packet
packets = [packet(i, 10 + i, iteration=1 + i // 10, ending=int(i < 29)) for i in range(30)]
packets[::3] = [replace(each, phase="eval") for each in packets[::3]]
ins = inspector_of(packets)
ins
"""
REPLAY = """
import contextlib, rlinspect
from tests.replay.buffers import dqn, fill
from tests.support.dashboards import mid_run
algo = dqn().build_algo()
ins = rlinspect.attach(algo)
fill(algo, 21)
ins.replay.update("t == 0", reward=1000 / 3)
ins.selection = ins.episodes[0]
ins.dashboard.show("replay")
ins
"""
WHOLE_PLOT = (0.01, 0.01), (1.01, 1.02)


def test_filters_boxes_and_names_need_no_enter(lab):
    root, keyboard = lab.root, lab.page.keyboard
    lab.run(EPISODES)
    query, selected = root.get_by_label("Filter the episodes"), root.locator(".rli-selected")
    lab.type(query, "length < 20")
    lab.button("Select all").click()
    expect(selected).to_contain_text("10 episodes selected")

    # The name is taken after it was suggested.
    lab.run("df = pd.DataFrame({'mine': [1]})")
    lab.button("Export to").click()
    expect(root.locator(".rli-failure")).to_contain_text("df already holds a DataFrame")
    expect(root.get_by_label("Variable name")).to_have_value("df2")
    # The filter shortens the table, which must not move the button from under a slow click.
    lab.type(query, "length < 12")
    lab.button("Export to").click(delay=700)
    expect(root.locator(".rli-bar code")).to_have_text("df2 = ins.selection.to_dataframe()")
    assert lab.value("[list(df), df2['episode_id'].nunique()]") == [["mine"], 10]

    lab.type(query, "lenght < 20")
    lab.button("Select all").click()
    expect(root.locator(".rli-table .rli-error")).to_contain_text("Did you mean 'length'")
    expect(selected).to_have_text("Nothing selected")
    lab.type(query, "length < 15")
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(selected).to_contain_text("5 episodes selected")

    plot = root.get_by_label("Episodes over training")
    lab.type(query, "length < 13")
    lab.drag(plot, *WHOLE_PLOT)
    expect(selected).to_contain_text("3 episodes selected")
    lab.type(query, "")
    expect(plot.locator(".legendtext", has_text="train running")).to_be_visible()
    plot.locator(".traces", has_text="eval").first.locator(".legendtoggle").click()
    expect(plot.locator(".scatterlayer .point")).to_have_count(20 + 3)
    # A trace that goes must not pass its place in the legend on to another.
    lab.type(query, "length < 39")
    query.press("Enter")
    expect(plot.locator(".scatterlayer .point")).to_have_count(19 + 3)
    lab.drag(plot, *WHOLE_PLOT)
    expect(selected).to_contain_text("19 episodes selected")
    assert lab.value("list(set(ins.selection.summary()['phase']))") == ["train"]

    root.get_by_role("tab", name="States").click()
    for side, edge in {"left": "0", "right": "9", "bottom": "0", "top": "5"}.items():
        lab.type(root.get_by_label(f"The box's {side} edge"), edge)
    keyboard.press("Tab")
    expect(root.locator(".rli-boxed")).to_have_text("10 episodes selected")
    lab.type(root.get_by_label("The box's right edge"), "3")
    lab.button("Compare with the rest").click()
    sides = root.locator(".rli-side")
    expect(sides.first).to_contain_text("episodes 4")
    root.get_by_role("combobox", name="Compare").select_option("Two filters")
    lab.type(root.get_by_label("Filter A"), "length > 36")
    keyboard.press("Tab")
    expect(sides.first).to_contain_text("episodes 3steps 114finished 2mean return 37.5")


def test_replay_edits_take_what_is_typed_and_act_once(lab):
    root, keyboard = lab.root, lab.page.keyboard
    lab.run(REPLAY)
    view = root.locator(".rli-replay-view")
    reward, editor = view.locator("tbody td").nth(3), view.get_by_label("New reward")
    history = view.locator(".rli-replay-history li")
    expect(reward).to_have_text("333.333")
    reward.dblclick()
    assert lab.value(f"bool(ins.replay.to_dataframe()['reward'][0] == {editor.input_value()})")
    keyboard.press("Enter")
    reward.dblclick()
    lab.type(editor, "7")
    keyboard.press("Escape")
    expect(reward).to_have_text("333.333")
    assert lab.value("len(ins.replay.history)") == 1

    lab.run("run = contextlib.ExitStack()\nrun.enter_context(mid_run(ins))")
    reward.dblclick()
    lab.type(editor, "1")
    query = view.get_by_label("Filter the rows")
    query.click()
    keyboard.type("reward > 100")
    lab.button("Select all").click()
    expect(view).to_contain_text("3 rows selected")
    lab.button("Remove").dblclick()
    expect(root).to_contain_text("Pending until this train step ends: set reward, remove rows")
    lab.run("run.close()")
    expect(view).to_contain_text("Remove rows: 2 rows changed, 1 no longer in the filter")
    assert lab.value("ins.replay.to_dataframe().query('t == 0')['reward'].tolist()") == [1]

    # Each change is followed by another, behind which a repeat of it would show.
    capacity = view.get_by_label("Capacity")
    lab.type(capacity, "400")
    keyboard.press("Enter")
    lab.type(capacity, "4")
    lab.button("Add 1 selected episode").dblclick()
    view.get_by_text("Prioritized").dblclick()
    expect(history).to_have_count(6)
    lab.button("Undo").dblclick()
    keyboard.down("Enter")
    keyboard.down("Enter")
    keyboard.up("Enter")
    # A capacity that was left without Enter has gone back to the true one.
    expect(capacity).to_have_value("400")

    # A refusal outlasts the click that caused it.
    lab.type(query, "")
    expect(reward).to_have_text("1")
    reward.dblclick()
    lab.type(editor, "lots")
    lab.button("Step").dblclick()
    expect(root.locator(".rli-failure")).to_contain_text("'lots' is not a value for reward")
    expect(root.locator(".rli-run-status")).to_have_text("Finished")
    assert lab.value("algo.iteration") == 1
    calls = lab.value("[edit.code.partition('(')[0] for edit in ins.replay.history]")
    assert calls == [f"ins.replay.{call}" for call in ("update", "update", "remove", "resize")]
    lab.button("Dismiss").click()
