from playwright.sync_api import expect

# Odd episodes drift to the upper right and earn more. Even ones drift to the left.
SETUP = """
import numpy as np
from tests.support.packets import inspector_of, packet
rng = np.random.default_rng(0)
def walk(i):
    obs = np.cumsum(rng.normal([1, 1] if i % 2 else [-1, 0], 1.5, (61, 2)), axis=0)
    info = lambda t: {"<i>mood</i>": "<b>up</b>" if rng.random() < 0.3 + i % 2 / 2 else "down"}
    return packet(i, 60, obs=obs, reward=i % 2 + i / 100, iteration=1 + i // 10, infos=info)
ins = inspector_of(walk(i) for i in range(60))
ins
"""


def test_from_a_box_on_the_map_to_a_comparison_to_a_step(lab):
    root, page = lab.root, lab.page
    lab.run(SETUP)
    root.get_by_role("tab", name="States").click()
    states, counts = root.locator(".rli-states-view"), root.locator(".rli-map-counts")
    expect(states.locator(".heatmaplayer image")).to_be_visible()
    expect(counts).to_have_text("3,600 steps on the map, 60 final states")
    states.get_by_label("Colour").select_option("reward")
    expect(states.locator(".cbtitle")).to_have_text("mean reward")
    states.get_by_role("slider").fill("2")
    expect(counts).to_have_text("600 steps on the map")
    states.get_by_label("Show").select_option("all iterations")
    expect(counts).to_have_text("3,600 steps on the map")

    lab.drag(states, (0.65, 0.05), (0.98, 0.6))
    expect(root.locator(".rli-boxed")).to_have_text("30 episodes selected")
    assert lab.value("[e.id for e in ins.selection]") == [f"e{i}" for i in range(1, 60, 2)]

    states.get_by_label("Zoom", exact=True).click()
    lab.drag(states, (0.3, 0.3), (0.7, 0.9))
    expect(counts).to_contain_text("beyond its edges")
    lab.button("Fit all steps").click()
    expect(counts).to_have_text("3,600 steps on the map")

    lab.button("Compare with the rest").click()
    compare = root.locator(".rli-compare-view")
    expect(compare.locator(".rli-side").first).to_contain_text("episodes 30")
    expect(compare.locator("tbody tr").first).to_contain_text("reward")
    expect(compare.locator(".xtitle, .x2title, .x3title").last).to_have_text("info.<i>mood</i>")
    expect(compare.get_by_text("<b>up</b>")).to_be_visible()
    compare.get_by_title("obs[0]").click()
    lines = compare.get_by_label("Trajectories of both sides")
    expect(lines.locator(".ytitle")).to_have_text("obs[0]")
    expect(lines.locator(".scatterlayer .trace")).to_have_count(24)

    x, y = lines.locator("path.js-line").first.evaluate(
        """(line) => {
            const point = line.getPointAtLength(0).matrixTransform(line.getScreenCTM());
            return [point.x, point.y];
        }"""
    )
    page.mouse.move(x + 3, y)
    page.mouse.move(x + 2, y)
    lines.locator(".hovertext").wait_for()
    page.mouse.click(x + 2, y)
    expect(root.get_by_role("tab", name="Episodes")).to_have_attribute("aria-selected", "true")
    expect(root.locator(".rli-position:visible")).to_have_text("step 0 of 60")
