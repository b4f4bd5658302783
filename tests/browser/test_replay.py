from playwright.sync_api import expect

START = """
import rlinspect
from tests.replay.buffers import dqn, draw
algo = dqn(capacity=50_000).build_algo()
ins = rlinspect.attach(algo)
"""


def test_train_pause_edit_remove_undo_resume(lab):
    root, page = lab.root, lab.page
    lab.run(START)
    lab.run("%rlinspect --view replay")
    view, status = root.locator(".rli-replay-view"), root.locator(".rli-run-status")
    expect(view).to_contain_text("The replay buffer has no rows")

    lab.button("Train").click()
    rows = view.locator(".rli-replay-rows tbody tr")
    expect(rows).to_have_count(30)
    lab.button("Pause").click()
    expect(status).to_have_text("Paused")
    count = lab.value("len(ins.replay)")
    expect(view).to_contain_text(f"1–30 of {count:,} rows")
    expect(view.locator(".barlayer .trace")).to_have_count(5)

    rows.nth(1).locator("td").nth(3).dblclick()
    view.get_by_label("New reward").fill("-7.5")
    page.keyboard.press("Tab")
    history = view.locator(".rli-replay-history li")
    expect(history.first).to_contain_text('and t == 1", reward=-7.5)')
    expect(rows.nth(1).locator("td").nth(3)).to_have_text("-7.5")

    rows.nth(2).locator("td").nth(2).click()
    rows.nth(4).locator("td").nth(2).click(modifiers=["Shift"])
    expect(view).to_contain_text("3 rows selected")
    lab.button("Remove").click()
    expect(history.first).to_contain_text("2 <= t <= 4")
    expect(view).to_contain_text(f"1–30 of {count - 3:,} rows")
    lab.run(
        "def first_episode():\n"
        "    return sorted({(d.start, d.reward) for d in draw(algo, 9000) if d.episode == 0})"
    )
    view.get_by_label("Prioritized").uncheck()
    expect(history).to_have_count(3)
    assert lab.value("first_episode()") == [[0, 0.125], [1, -7.5], [5, 0.75], [6, 0.875]]

    lab.button("Undo").click()
    expect(view.get_by_label("Prioritized")).to_be_checked()
    lab.button("Undo").click()
    expect(history).to_have_count(1)
    assert lab.value("len(ins.replay)") == count

    lab.button("Resume").click()
    expect(view).not_to_contain_text(f"of {count:,} rows")
    # An edit during the run waits for the gap, and needs no pause.
    rows.nth(0).locator("td").nth(2).click()
    lab.button("Pin").click()
    expect(history.first).to_contain_text("7 rows changed")
    lab.button("Stop").click()
    expect(status).to_have_text("Stopped")
    assert lab.value("ins.replay.to_dataframe()['reward'][1].item()") == -7.5

    rows.nth(3).locator("td").nth(1).click()
    expect(view.locator(".rli-position")).to_have_text("step 3 of 7")
    expect(rows.nth(3)).to_have_attribute("aria-selected", "true")
    lab.button("Close").click()
    lab.click_point(view.get_by_label("How full the buffer is").locator(".point").nth(1))
    expect(view).to_contain_text("1–7 of 7 rows")
    expect(view.get_by_label("Filter the rows")).to_have_value("pinned")
    view.get_by_label("New value").press_sequentially("0.5\n")
    expect(history.first).to_contain_text('and t == 3", reward=0.5)')
