from playwright.sync_api import expect

from tests.browser.keyboard import keyboard_faults

START = """
import rlinspect
from tests.replay.buffers import dqn
algo = dqn().build_algo()
ins = rlinspect.attach(algo)
ins.add_check(lambda steps: steps["t"] == 2, code="third-step")
ins.train(until=lambda ins: len(ins.batches) and len(ins.episodes) > 4)
ins.selection = ins.episodes[0]
ins
"""
# What each view draws last. Datasets needs an offline algorithm, so its own test walks it.
DRAWN = {
    "Episodes": ".rli-panel .main-svg",
    "Training": ".rli-plot .main-svg",
    "Batches": ".rli-plot .main-svg",
    "Replay": ".rli-plot .main-svg",
    "Findings": ".rli-plot .main-svg",
    "Compare": ".rli-plot .main-svg",
    "States": ".rli-plot .main-svg",
}


def test_tab_reaches_every_control_of_every_view(lab):
    root = lab.root
    lab.run(START)
    expect(root.get_by_role("tab")).to_have_text(list(DRAWN))
    root.get_by_text("Choose what to plot").press("Enter")
    for title, drawn in DRAWN.items():
        expect(root.get_by_role("tabpanel", name=title).locator(drawn).first).to_be_visible()
        assert keyboard_faults(lab) == [], title
        root.get_by_role("tab", name=title).press("ArrowRight")


def test_keys_do_what_the_pointer_does_and_stay_out_of_the_notebook(lab):
    root, keyboard = lab.root, lab.page.keyboard
    lab.run(START)
    overview = root.get_by_label("Episodes over training")
    expect(overview.locator(".point").first).to_be_visible()
    overview.press("End")
    expect(overview.locator(".hovertext")).to_contain_text(
        f"iteration {lab.value('algo.iteration')}"
    )
    keyboard.press("Space")
    expect(root.locator(".rli-selected:visible")).to_contain_text("2 episodes selected")
    root.get_by_role("slider").press("ArrowRight")
    expect(root.locator(".rli-position")).to_contain_text("step 1 of")
    root.get_by_label("Plot", exact=True).press("ArrowDown")
    expect(overview.locator(".ytitle")).to_have_text("length")

    # The button disables itself. To the notebook, these keys would add and delete cells.
    cells = lab.page.locator(".jp-Cell").count()
    lab.button("Clear").press("Enter")
    expect(lab.button("Clear")).to_be_disabled()
    keyboard.type("aadd")
    expect(root.locator(":focus")).to_contain_text("Nothing selected")
    assert lab.page.locator(".jp-Cell").count() == cells
    keyboard.press("ControlOrMeta+Shift+C")
    expect(lab.page.locator("#modal-command-palette")).to_be_visible()
    keyboard.press("Escape")

    root.get_by_role("tab", name="Replay").press("Enter")
    root.get_by_label("Table of rows").press("F2")
    expect(root.get_by_label("New reward")).to_be_focused()
    keyboard.press("F2")
    expect(root.get_by_label("New action")).to_be_focused()
    root.get_by_label("How full the buffer is").press("Enter")
    expect(root.get_by_label("Filter the rows")).to_have_value("not pinned")

    root.get_by_role("tab", name="States").press("Enter")
    expect(root.locator(".rli-states-view .heatmaplayer image")).to_be_visible()
    root.get_by_label("Map of the steps").press("+")
    expect(root.locator(".rli-map-counts")).to_contain_text("beyond its edges")
    keyboard.press("0")
    expect(root.locator(".rli-map-counts")).not_to_contain_text("beyond its edges")
