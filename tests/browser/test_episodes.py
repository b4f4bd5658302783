import pytest
from playwright.sync_api import expect

TRAIN = """
import time, pathlib, rlinspect
from tests.support.configs import ppo
algo = ppo("CartPole-v1", batch=300).build_algo()
ins = rlinspect.attach(algo, state=lambda env: {"x": env.state[0]}, render=True)
"""


def test_train_click_scrub_select_export(lab, tmp_path):
    root, page = lab.root, lab.page
    lab.run(TRAIN)
    lab.run("%rlinspect")
    expect(root).to_contain_text("No episodes yet")

    # The cell goes on running until the test has seen its steps arrive.
    seen = tmp_path / "seen"
    lab.run(
        f"algo.train(); algo.train()\nwhile not pathlib.Path({str(seen)!r}).exists(): time.sleep(0.1)",
        wait=False,
    )
    expect(root.locator(".rli-header")).to_contain_text("steps held 600")
    rows = root.locator("tbody tr")
    rows.nth(1).click()
    expect(root.get_by_text("Waiting for the kernel")).to_be_visible()
    # The notice would wrap the bar in a narrow editor.
    bar = root.locator(".rli-tab-bar")
    height = bar.bounding_box()["height"]
    root.evaluate("root => root.style.width = '800px'")
    assert bar.bounding_box()["height"] == height
    root.evaluate("root => root.style.width = ''")
    seen.touch()
    expect(root.locator(".rli-panel")).to_contain_text(lab.value("ins.episodes[1].id[:8]"))

    best = lab.value("ins.episodes.summary()['episode_return'].argmax().item()")
    lab.click_point(
        root.get_by_label("Episodes over training")
        .locator(".scatterlayer .trace")
        .first.locator(".point")
        .nth(best)
    )
    expect(root.locator(".rli-panel")).to_contain_text(lab.value(f"ins.episodes[{best}].id[:8]"))
    for channel in ("obs[3]", "action", "probability[1]", "state.x"):
        expect(root.locator(".rli-panel .annotation", has_text=channel)).to_be_visible()

    before = root.locator(".rli-cursor").bounding_box()["x"]
    # The cursor and the vector values need no kernel, and this one is busy. Pictures do.
    there = lab.value("ins.selection[0].observations[5, 2].item()")
    seen.unlink()
    lab.run(f"while not pathlib.Path({str(seen)!r}).exists(): time.sleep(0.1)", wait=False)
    root.get_by_role("slider").fill("5")
    expect(root.locator(".rli-position")).to_contain_text("step 5 of")
    assert float(
        root.locator(".rli-tree .rli-value").nth(2).get_attribute("title")
    ) == pytest.approx(there)
    assert root.locator(".rli-cursor").bounding_box()["x"] > before
    seen.touch()
    root.get_by_role("slider").fill("7")
    expect(root.locator(".rli-picture")).to_contain_text("step 7; 400 × 600 × 3")
    shown = root.locator(".rli-tree .rli-value").nth(2).get_attribute("title")
    assert lab.value(f"bool(ins.selection[0].observations[7, 2] == float({shown!r}))")
    lab.button("Play").click()
    length = lab.value("len(ins.selection[0])")
    expect(root.locator(".rli-position")).to_have_text(f"step {length} of {length}")

    lab.drag(root.get_by_label("Episodes over training"), (0.5, 0.01), (1.01, 1.02))
    count = lab.value("ins.episodes.to_dataframe().query('iteration == 2')['episode_id'].nunique()")
    expect(root.locator(".rli-selected")).to_contain_text(f"{count} episodes selected")

    root.get_by_role("searchbox").press_sequentially("status == 'terminated'")
    page.keyboard.press("Enter")
    lab.button("episode_return").click()
    expect(root.locator("th[aria-sort=descending]")).to_be_visible()
    rows.first.click()
    expect(root.locator(".rli-selected")).to_contain_text("1 episode selected")
    page.keyboard.press("Shift+ArrowDown")
    page.keyboard.press("Shift+ArrowDown")
    expect(root.locator(".rli-selected")).to_contain_text("3 episodes selected")
    lab.button("Export to").click()
    expect(root.locator(".rli-bar code")).to_have_text("df = ins.selection.to_dataframe()")
    assert lab.value("df.equals(ins.episodes.best(3).to_dataframe()) and len(df)") > 30


HOSTILE = """
from tests.support.packets import inspector_of, packet
tag = "<img src=x onerror=window.hacked=1>"
ins = inspector_of([packet(0, 40_000, infos=lambda t: {"note": tag, "<a href=x>": t, "<i>": tag})])
ins.selection = ins.episodes
ins
"""


def test_text_stays_text_in_a_long_episode_in_the_dark(lab):
    root = lab.root
    lab.run(HOSTILE)
    expect(root.locator(".rli-tree")).to_contain_text("<img src=x onerror=window.hacked=1>")
    expect(root.locator("tbody")).to_contain_text("<img src=x onerror=window.hacked=1>")
    expect(root.locator(".infolayer text", has_text="info.<a href=x>")).to_be_visible()
    assert root.locator("img[src=x], a[href=x], i").count() == 0
    assert lab.page.evaluate("window.hacked") is None

    root.get_by_role("slider").fill("31234")
    expect(root.locator(".rli-tree .rli-value").nth(1)).to_have_text("31234")

    lab.set_theme("Dark")
    expect(root.locator(".rli-panel .xtitle")).to_have_css("fill", "rgba(255, 255, 255, 0.87)")
    lab.page.set_viewport_size({"width": 900, "height": 1500})
    lab.page.wait_for_function(
        "[...document.querySelectorAll('.rli-plot')]"
        ".every((plot) => !plot.clientWidth || plot.querySelector('svg').clientWidth === "
        "plot.clientWidth)"
    )
    root.get_by_label("Variable name").fill("ins")
    lab.button("Export to").click()
    expect(root.locator(".rli-failure")).to_contain_text("exporting would overwrite")
    lab.button("Dismiss").click()
