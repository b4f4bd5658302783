"""The dashboard under Jupyter Notebook and marimo, and in a frame like VS Code's."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import nbformat
import pytest
from playwright.sync_api import Error, expect

from tests.support.lab import jupyter_server
from tests.support.local_ray import ROOT
from tests.support.recorded import played

# The third episode is recorded on a thread, once the first one has been pinned with a click.
CELL = """
import threading, time
import gymnasium as gym, rlinspect
env = rlinspect.record(gym.make("CartPole-v1"), render=True)
ins = env.inspector
def play(seed):
    env.reset(seed=seed)
    while not any(env.step(0)[2:4]):
        pass
def play_later():
    while not len(ins.episodes.filter("pinned")):
        time.sleep(0.2)
    play(2)
play(0), play(1)
threading.Thread(target=play_later, daemon=True).start()
ins"""


@contextmanager
def notebook(page, folder):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = [nbformat.v4.new_code_cell(CELL)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "a.ipynb")
    with jupyter_server(folder, "notebook") as (address, token):
        page.goto(f"{address}/notebooks/a.ipynb?token={token}")
        session = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session"
        page.wait_for_function(f"{session}?.kernel?.status === 'idle'")
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        yield
        expect(page.locator(".jp-RenderedImage img")).to_be_attached()
        # To the notebook, these keys would add cells. Only the one that saves may reach it.
        page.keyboard.type("aa")
        with page.expect_response(lambda response: response.request.method == "PUT"):
            page.keyboard.press("ControlOrMeta+s")
        (saved,) = nbformat.read(folder / "a.ipynb", as_version=4).cells
        assert any("image/png" in output.get("data", ()) for output in saved.outputs)


@contextmanager
def marimo(page, folder):
    cell = "\n    ".join(CELL.splitlines())
    (folder / "a.py").write_text(f"import marimo\napp = marimo.App()\n@app.cell\ndef _():{cell}\n")
    (folder / "pyproject.toml").write_text('[tool.marimo.display]\ntheme = "dark"\n')
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "marimo", "run", "a.py", "--headless", f"--port={port}"]
    settings = os.environ | {"MARIMO_SKIP_UPDATE_CHECK": "1"}
    with subprocess.Popen([*command, "--host=127.0.0.1"], cwd=folder, env=settings) as server:
        try:
            for _ in range(300):
                try:
                    page.goto(f"http://127.0.0.1:{port}")
                    break
                except Error:
                    page.wait_for_timeout(200)
            yield
            expect(page.locator(".rli-root")).to_have_css("background-color", "rgb(24, 28, 26)")
        finally:
            server.terminate()


@pytest.mark.parametrize("front_end", [notebook, marimo], ids=lambda each: each.__name__)
def test_browsing_and_live_updates(browser, tmp_path, front_end):
    page, errors = browser.new_page(viewport={"width": 1366, "height": 768}), []
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.route(lambda url: not url.startswith(("http://127.0.0.1", "blob:", "data:")), _abort)
    with front_end(page, tmp_path):
        root = page.locator(".rli-root")
        rows = root.locator("tbody tr")
        rows.first.click()
        expect(root.locator(".rli-picture img")).to_be_visible()
        root.get_by_role("slider").fill("3")
        expect(root.locator(".rli-position")).to_contain_text("step 3 of")
        root.get_by_role("button", name="Pin", exact=True).click()
        root.screenshot(path=ROOT / "test-results" / f"{front_end.__name__}.png")
        # plotly draws in layers, which its own style sheet lays over each other.
        layers = root.get_by_label("Episodes over training").locator(".main-svg").all()
        assert len({layer.bounding_box()["y"] for layer in layers}) == 1 < len(layers)
        expect(rows).to_have_count(3)
        # The tabs are made anew on each switch.
        root.get_by_role("tab", name="Episodes").press("ArrowRight")
        expect(root.get_by_role("tab", name="Training", selected=True)).to_be_focused()
    page.close()
    # Jupyter Notebook has one of its own as it starts.
    assert [error for error in errors if "notebook_core" not in error] == []


def test_it_fits_the_window_and_the_theme_in_a_frame_as_tall_as_the_notebook(browser, tmp_path):
    # The markup is what VS Code 1.114 puts around outputs. A shared page stands in for the kernel.
    played("CartPole-v1", 1).to_html(outputs := tmp_path / "outputs.html")
    body = """<style>.cell-output-ipywidget-background { background: white !important }</style>
        <body class="vscode-dark cell-output-ipywidget-background" data-vscode-theme-kind="vscode-dark"
        style="--jp-layout-color0: white; --vscode-editor-background: #123;
        --vscode-foreground: #ccc">"""
    outputs.write_text(outputs.read_text().replace('<body class="rli-page">', body))
    window = tmp_path / "window.html"
    window.write_text('<iframe src="outputs.html" width="1000" height="12000"></iframe>')
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.goto(window.as_uri())
    frame = page.frame_locator("iframe")
    root = frame.locator(".rli-root")
    expect(root.locator("tbody tr")).to_have_count(1)
    # VS Code's bars take 140 pixels.
    assert 500 < root.bounding_box()["height"] <= 768 - 140
    expect(root.get_by_text("Full window")).to_be_hidden()
    expect(root).to_have_css("background-color", "rgb(17, 34, 51)")
    expect(root).to_have_css("color", "rgb(204, 204, 204)")
    expect(root).to_have_css("color-scheme", "dark")
    expect(frame.locator("body")).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    page.close()


def _abort(route):
    route.abort()
