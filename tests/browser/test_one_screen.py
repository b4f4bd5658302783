"""The layout at a laptop's size, and what becomes of the dashboard when its kernel or page goes."""

import base64
import io
import re
from contextlib import suppress

import nbformat
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.lab import Lab, jupyter_server
from tests.support.local_ray import ROOT
from tests.support.recorded import played

SHOW = """
import rlinspect
from tests.support.recorded import played
ins = played("CartPole-v1", 14, render=True)
ins
"""


def test_the_list_the_episode_its_picture_and_the_cursor_fit_a_laptop(lab):
    root, page = lab.root, lab.page
    page.set_viewport_size({"width": 1366, "height": 768})
    lab.run(SHOW)
    root.locator("tbody tr").nth(1).click()
    picture, divider = root.locator(".rli-picture img"), root.get_by_role("separator").nth(1)
    expect(picture).to_be_visible()
    root.evaluate("root => root.scrollIntoView()")
    for part in (
        ".rli-scroller",
        ".rli-panel .rli-plot:visible",
        ".rli-cursor",
        ".rli-tree",
        ".rli-export",
    ):
        expect(root.locator(part)).to_be_in_viewport(ratio=0.99)
    expect(picture).to_be_in_viewport(ratio=0.99)
    expect(root.locator(".rli-constants")).to_have_text("At every step: reward = 1.")
    expect(root.locator(".rli-panel .annotation", has_text="action")).to_contain_text("■ 0 ■ 1")
    lab.snap("laptop")

    before, start = picture.bounding_box(), divider.bounding_box()
    assert min(before["width"], before["height"]) > 200
    page.mouse.move(start["x"] + 4, start["y"] + 100)
    page.mouse.down()
    page.mouse.move(start["x"] - 146, start["y"] + 100, steps=3)
    page.mouse.up()
    assert picture.bounding_box()["width"] > before["width"] + 50

    lab.button("Full window").click()
    assert root.bounding_box() == {"x": 0, "y": 0, "width": 1366, "height": 768}
    page.keyboard.press("Escape")
    assert root.bounding_box()["height"] < 700

    value = root.locator(".rli-value").first
    value.select_text()
    copy = """value => {
        const clipboardData = new DataTransfer();
        value.dispatchEvent(new ClipboardEvent("copy", { clipboardData, bubbles: true }));
        return clipboardData.getData("text/plain");
    }"""
    assert np.float32(value.evaluate(copy)) == lab.value(
        "ins.selection[0].observations[0, 0].item()"
    )

    root.get_by_label("As", exact=True).select_option("GIF")
    expect(root.get_by_label("File name")).to_have_value("episodes.gif")
    lab.button("Export to").click()
    expect(root.locator(".rli-export code")).to_have_text("ins.selection.to_video('episodes.gif')")
    root.get_by_label("File name").fill("episodes")
    lab.button("Export to").click()
    expect(root.locator(".rli-export + .rli-failure")).to_contain_text(
        "episodes.gif exists already"
    )
    lab.button("Dismiss").click()


def test_the_step_axis_shows_when_the_panels_must_scroll(lab):
    lab.page.set_viewport_size({"width": 1366, "height": 700})
    lab.run("""
import rlinspect
from tests.support.configs import ppo
from tests.support.envs import Ledger
ins = rlinspect.attach(algo := ppo(Ledger).build_algo())
algo.train()
ins""")
    lab.root.locator("tbody tr").first.click()
    plot = lab.root.locator(".rli-panel .rli-plot:visible")
    expect(plot.locator(".xtitle")).to_have_text("step")
    lab.root.evaluate("root => root.scrollIntoView()")
    lab.snap("scrolling-panels")
    assert plot.evaluate("plot => plot.scrollHeight > plot.clientHeight")
    for part in (".xtitle", ".xtick"):
        expect(plot.locator(part).first).to_be_in_viewport(ratio=0.9)


def test_many_actions_long_names_and_a_large_array_stay_readable(lab):
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.run("""
import gymnasium as gym, numpy as np, rlinspect
from pettingzoo import ParallelEnv
class Crowd(ParallelEnv):
    metadata, possible_agents = {}, ["lead_adversary_0", "lead_adversary_1"]
    def observation_space(self, agent): return gym.spaces.Box(0, 1, (13, 13, 5))
    def action_space(self, agent): return gym.spaces.Discrete(20)
    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, list(self.possible_agents)
        return dict.fromkeys(self.agents, np.ones((13, 13, 5))), {}
    def step(self, actions):
        self.t += 1
        own = np.ones((13, 13, 5)), 0.4 * (-1) ** self.t, False, False, {}
        return tuple(dict.fromkeys(actions, each) for each in own)
env = rlinspect.record(Crowd())
env.reset()
for action in range(20):
    env.step(dict.fromkeys(env.agents, action))
env.inspector""")
    lab.root.locator("tbody tr").click()
    plot = lab.root.locator(".rli-panel .rli-plot:visible")
    expect(key := plot.locator(".annotation", has_text="action")).to_contain_text("19")
    lab.root.evaluate("root => root.scrollIntoView()")
    words, room = key.locator("text").bounding_box(), plot.bounding_box()
    assert words["x"] + words["width"] < room["x"] + room["width"]
    assert plot.locator(".y2tick").count() > 1
    expect(lab.root.locator(".rli-leaf", has_text="reward").first).to_be_in_viewport()
    lab.root.get_by_text("obs, a large array", exact=True).first.click()
    expect(lab.root.locator(".rli-value:visible").first).to_contain_text("[[[1.")


@pytest.mark.parametrize(("view", "cell"), [("batches", 0), ("replay", 1)])
def test_a_rows_episode_opens_beside_its_table_on_a_laptop(lab, view, cell):
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.run(f"""
import rlinspect
from tests.replay.buffers import dqn
config = dqn().environment("CartPole-v1", env_config={{}})
algo = config.training(num_steps_sampled_before_learning_starts=0).build_algo()
ins = rlinspect.attach(algo, render=True)
for _ in range(5):
    algo.train()
ins.dashboard.show({view!r})
ins""")
    shown = lab.root.locator(f".rli-{view}-view")
    row = shown.locator("tbody:has(td[title]):visible").last.locator("tr").nth(2)
    row.locator("td").nth(cell).click()
    expect(shown.locator(".rli-picture img")).to_be_visible()
    lab.root.evaluate("root => root.scrollIntoView()")
    for part in (
        "tr[aria-selected=true] td:first-child",
        ".rli-picture img",
        ".rli-cursor",
        ".rli-tree",
    ):
        expect(shown.locator(f"{part}:visible")).to_be_in_viewport(ratio=0.99)
    lab.snap(f"{view}-row")
    lab.button("Close").click()
    expect(shown.locator(".rli-panel")).to_be_hidden()
    expect(shown.locator(".barlayer").first).to_be_visible()


def test_a_cell_of_the_map_selects_and_the_goal_is_not_blank(lab):
    root = lab.root
    lab.run("""
import gymnasium as gym, numpy as np
from tests.support.recorded import played
env = gym.make("FrozenLake-v1", is_slippery=False)
space = gym.spaces.MultiDiscrete([4, 4])
grid = gym.wrappers.TransformObservation(env, lambda cell: np.array([cell % 4, cell // 4]), space)
# The first reaches the goal, and the second falls into a hole.
moves = iter([1, 1, 2, 1, 2, 2, 2, 1])
ins = played(grid, 2, act=lambda _: next(moves))
ins.dashboard.show("states")
ins""")
    plot = root.get_by_label("Map of the steps")
    expect(root.locator(".rli-map-counts")).to_have_text("8 steps on the map, 2 final states")
    plot.scroll_into_view_if_needed()
    area = plot.locator(".nsewdrag").bounding_box()
    x, y = area["x"] + area["width"] * 7 / 8, area["y"] + area["height"] / 8
    lab.page.mouse.move(x - 2, y)
    lab.page.mouse.move(x, y)
    expect(plot.locator(".hovertext")).to_contain_text("visits 1")
    lab.page.mouse.click(x, y)
    expect(root.locator(".rli-boxed")).to_have_text("1 episode selected")
    assert lab.value("ins.selection[0].episode_return") == 1
    # A flat drag over the hole and the cell beside it.
    lab.drag(plot, (0.3, 0.62), (0.7, 0.625))
    expect(root.locator(".rli-bar code")).to_contain_text("{'obs[0]': (1, 2), 'obs[1]': (1, 1)}")
    assert lab.value("[episode.episode_return for episode in ins.selection]") == [0]


@pytest.fixture
def own_lab(browser, tmp_path):
    with jupyter_server(tmp_path) as server:
        lab = Lab(browser, tmp_path, *server)
        yield lab
        lab.page.close()


def test_reloading_restarting_and_reopening(own_lab):
    lab, page, root = own_lab, own_lab.page, own_lab.root
    lab.run(SHOW)
    root.locator("tbody tr").nth(1).click()
    expect(root.locator(".rli-picture img")).to_be_visible()
    still = page.locator(".jp-RenderedImage img")
    # One save is enough, however soon after the click.
    lab.save()
    wait_until(page, lambda: has_cart(lab.file))
    expect(still).to_be_hidden()
    lab.button("Full window").click()

    lab.reload()
    root.locator("tbody tr").nth(3).click()
    expect(root.locator(".rli-episode-heading")).to_contain_text(
        lab.value("ins.episodes[3].id[:8]")
    )
    expect(still).to_be_hidden()
    # The picture is renewed after a reload too, and while a cell runs.
    lab.button("Clear").click()
    expect(root.locator(".rli-picture img")).to_be_hidden()
    lab.run("import time; time.sleep(600)", wait=False)
    lab.save()
    wait_until(page, lambda: has_cart(lab.file) is False)

    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(root.get_by_role("alert")).to_contain_text("Disconnected")
    expect(root.locator(".rli-badge:visible")).to_have_text("disconnected")
    lab.snap("disconnected")

    lab.reload()
    expect(still).to_be_visible()
    expect(page.get_by_text("To revive it")).to_be_visible()
    expect(page.get_by_text("model not found")).to_be_attached()
    expect(page.get_by_text("model not found")).to_be_hidden()
    page.screenshot(path=ROOT / "test-results/reopened.png")


def has_cart(notebook):
    """Whether its picture has the brown of CartPole's pole, or None without a picture."""
    outputs = [each for cell in nbformat.read(notebook, 4).cells for each in cell.outputs]
    png = next(
        (each.data["image/png"] for each in outputs if "image/png" in each.get("data", ())), ""
    )
    if not png:
        return None
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"))
    return bool((pixels == (202, 152, 101)).all(axis=2).any())


def test_view_opens_a_running_dashboard_at_the_address_that_it_prints(browser, tmp_path):
    played("CartPole-v1", 4).save(tmp_path / "my run")
    with jupyter_server(tmp_path, "rlinspect", "view", "my run") as (address, token):
        # It prints its address once the cell has run, and hides a token that it was given.
        log = tmp_path / "server.log"
        page = browser.new_page()
        wait_until(page, lambda: "Control-C" in log.read_text())
        printed = re.search(rf"{address}\S+token=", log.read_text())
        page.goto(printed[0] + token)
        page.locator(".rli-root tbody tr").nth(2).click()
        expect(page.locator(".rli-position")).to_contain_text("step 0 of")
        expect(page.locator(".jp-RenderedImage img")).to_be_attached()
        page.close()
    assert not list(tmp_path.glob("*.ipynb"))


def wait_until(page, holds):
    for _ in range(600):
        # A notebook may be half written.
        with suppress(nbformat.reader.NotJSONError):
            if holds():
                return
        page.wait_for_timeout(100)
    raise TimeoutError


def test_trials_have_a_picker_and_a_running_episode_grows_under_the_cursor(lab):
    root = lab.root
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.run("""
from dataclasses import replace
from rlinspect.model.events import RunSettings
from tests.support.packets import inspector_of, packet
def of(trial, steps):
    return replace(steps, source=trial, trial=trial)
ins = inspector_of([
    *(RunSettings({"name": f"PPO_{n}", "hyperparameters": {"lr": n / 10}}, f"t{n}") for n in (1, 2)),
    of("t1", packet(0, 5)),
    of("t2", packet(1, 20, ending=0)),
])
ins""")
    root.get_by_label("Trial", exact=True).select_option("lr = 0.2 (PPO_2)")
    expect(root.locator("tbody tr")).to_have_count(1)
    overview = root.get_by_label("Episodes over training")
    expect(overview.locator(".legendtext")).to_have_text("PPO_2 running")
    assert overview.bounding_box()["height"] > 220
    root.locator("tbody tr").click()
    root.get_by_role("slider").fill("7")
    lab.run("ins._store.take(of('t2', packet(1, 50, t=20, ending=0)))")
    expect(root.locator(".rli-position")).to_have_text("step 7 of 70")
    expect(root.locator(".rli-value").nth(1)).to_have_text("7")
