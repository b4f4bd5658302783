"""The file of `to_html`, opened from the disk."""

import numpy as np
import pytest
from playwright.sync_api import expect

import rlinspect
from rlinspect import cli
from tests.support.local_ray import ROOT
from tests.support.packets import inspector_of, packet
from tests.support.recorded import balance, played


@pytest.fixture
def opened(browser, request):
    context = browser.new_context(viewport={"width": 1366, "height": 768}, offline=True)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on(
        "request", lambda r: r.url.startswith(("file:", "blob:", "data:")) or faults.append(r.url)
    )

    def visit(path):
        page.goto(path.as_uri())
        return page

    yield visit
    page.screenshot(path=ROOT / "test-results" / f"{request.node.name}.png")
    context.close()
    assert not faults


def test_three_whole_cartpole_episodes_play_with_exact_values(opened, tmp_path):
    episodes = played("CartPole-v1", act=balance, render=True).episodes
    assert [len(episode) for episode in episodes] == [500] * 3
    episodes.to_html(path := tmp_path / "run.html")
    assert path.stat().st_size < 5_000_000
    page = opened(path)
    page.locator("tbody tr").nth(2).click()
    expect(page.locator(".rli-episode-heading")).to_contain_text(episodes[2].id[:8])
    first = page.locator(".rli-picture img").get_attribute("src")
    page.get_by_role("slider").fill("400")
    expect(page.locator(".rli-picture")).to_contain_text("step 400; 400 × 600 × 3")
    assert page.locator(".rli-picture img").get_attribute("src") != first
    value, truth = page.locator(".rli-value").nth(2), episodes[2].observations[400, 2]
    assert (value.inner_text(), np.float32(value.get_attribute("title"))) == (f"{truth:.6g}", truth)
    page.get_by_label("Speed").select_option("200 steps/s")
    page.get_by_role("button", name="Play").click()
    expect(page.locator(".rli-position")).to_have_text("step 500 of 500")
    expect(page.get_by_role("button", name="Export to")).to_be_hidden()


def test_a_legend_stays_above_its_plot_when_it_needs_a_row_less(opened, tmp_path):
    inspector_of([packet(0, 5), packet(1, 7, ending=0)]).to_html(path := tmp_path / "run.html")
    page = opened(path)
    overview = page.get_by_label("Episodes over training")
    legend, area = overview.locator(".legend .bg"), overview.locator(".nsewdrag")
    for width, legend_height in [(700, "48"), (1366, "29")]:
        page.set_viewport_size({"width": width, "height": 768})
        expect(legend).to_have_attribute("height", legend_height)
    above, below = legend.bounding_box(), area.bounding_box()
    assert above["y"] + above["height"] <= below["y"] + 1


def test_a_run_has_its_curves_and_findings_and_text_stays_text(opened, tmp_path):
    tag = "</script><img src=x onerror=window.hacked=1>"
    packets = [
        packet(n, 5, reward=n, iteration=1 + n // 5, infos=lambda _: {tag: tag}) for n in range(30)
    ]
    obs = np.zeros((9001, 2), np.float32)
    obs[8000] = np.nan
    ins = inspector_of(
        [*packets, packet(30, 9000, reward=0.001, iteration=7, obs=obs), packet(31, 5, iteration=7)]
    )
    ins._workspace.title = tag
    ins.save(tmp_path / "run")
    assert cli.main(["export", str(tmp_path / "run"), "-o", str(tmp_path / "run.html")]) == 0
    page = opened(tmp_path / "run.html")
    expect(page.locator(".rli-tree")).to_contain_text(tag)
    assert (page.title(), page.evaluate("window.hacked")) == (tag, None)
    ids = page.locator("tbody td:nth-child(2)")
    expect(ids).to_have_text(["e29", "e28", "e27", "e0", "e31", "e1", "e30"])
    page.get_by_role("button", name="length").click()
    expect(ids.first).to_have_text("e30")
    page.get_by_role("tab", name="Training").click()
    expect(page.locator(".rli-training-view .trace").first.locator(".point")).to_have_count(7)
    page.get_by_role("tab", name="Findings").click()
    page.locator(".rli-finding", has_text="non-finite").get_by_role(
        "button", name="Open the step"
    ).click()
    expect(page.locator(".rli-position")).to_have_text(
        f"step {ins.check()[0].steps['t'].iloc[0]} of 9000"
    )
    expect(page.locator(".rli-tree")).to_contain_text("NaN")


def test_past_its_limit_it_says_what_it_left_out(opened, tmp_path):
    noise = np.random.default_rng(0)
    images = noise.integers(0, 256, (61, 80, 80, 3), np.uint8)
    packets = [packet(0, 60, obs=images), packet(1, 40_000, obs=noise.random((40_001, 8)))]
    with pytest.warns(rlinspect.RLInspectWarning, match="larger limit"):
        inspector_of(packets).episodes.to_html(path := tmp_path / "run.html", limit="3MB")
    assert path.stat().st_size <= 3_000_000
    page = opened(path)
    expect(page.locator(".rli-problems")).to_contain_text(
        "leaves out the last 1 of 2 episodes and the pictures of 1 episode."
    )
    expect(page.locator(".rli-position")).to_have_text("step 0 of 60")
