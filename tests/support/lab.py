"""Real JupyterLab on loopback, driven through Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat

from tests.support.local_ray import ROOT

_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
_CHROMIUM_NAMES = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
_RESET = """
if "algo" in globals():
    algo.stop()
%reset -f
import gc
from tests.support.quick_stacks import speed_up_stacks
gc.collect()
gc.freeze()
speed_up_stacks()
del gc, speed_up_stacks
"""
_NOTEBOOK = "window.jupyterapp?.shell.currentWidget"
_IDLE = f"{_NOTEBOOK}?.sessionContext?.session?.kernel?.status === 'idle'"


def find_chromium(playwright):
    on_path = map(shutil.which, _CHROMIUM_NAMES)
    own = playwright.chromium.executable_path
    return next(filter(None, on_path), own if Path(own).exists() else None)


def launch(playwright, chromium):
    return playwright.chromium.launch(executable_path=chromium, args=_CHROMIUM_FLAGS)


@contextmanager
def kernel_sockets():
    """A folder for kernels' Unix sockets, whose paths must be shorter than pytest's are.

    Over TCP, Jupyter chooses a kernel's ports before it starts, and Ray can take one meanwhile.
    """
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def jupyter_server(folder, module="jupyterlab", *arguments):
    """Yields the address and the token of a server whose files and settings are all in `folder`."""
    for name, settings in _SETTINGS.items():
        file = folder / f".settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    token = secrets.token_hex(16)
    private = {
        f"JUPYTER_{name}_DIR": str(folder / f".{name.lower()}") for name in ("CONFIG", "DATA")
    }
    private |= {
        f"JUPYTERLAB_{name}_DIR": str(folder / f".{name.lower()}")
        for name in ("SETTINGS", "WORKSPACES")
    }
    log = folder / "server.log"
    with kernel_sockets() as sockets, log.open("w") as output:
        private["JUPYTER_RUNTIME_DIR"] = str(sockets)
        command = [
            *(
                sys.executable,
                "-m",
                module,
                *arguments,
                "--no-browser",
                "--allow-root",
                "--ip=127.0.0.1",
            ),
            *(f"--IdentityProvider.token={token}", "--expose-app-in-browser"),
            "--KernelManager.transport=ipc",
            # A kernel that has started Ray does not end by itself.
            "--KernelManager.shutdown_wait_time=1",
            "--LabApp.extension_manager=readonly",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | private, stdout=output, stderr=output
        )
        try:
            yield _address(server, sockets, token, log), token
        finally:
            server.terminate()
            server.wait(60)


def _address(server, runtime, token, log):
    """Waits until the server answers at the port that it chose."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(600):
        assert server.poll() is None, log.read_text()
        try:
            port = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["port"]
            address = f"http://127.0.0.1:{port}"
            opener.open(f"{address}/api/status?token={token}").close()
            return address
        except (OSError, ValueError, StopIteration):
            time.sleep(0.2)
    raise TimeoutError(log.read_text())


class Lab:
    """One notebook in one browser page. `root` finds the dashboard that was shown last."""

    def __init__(self, browser, folder, address, token, width=1400):
        self._viewport = {"width": width, "height": 1500}
        self.page = page = browser.new_page(viewport=self._viewport)
        page.set_default_timeout(60_000)
        self.page_errors, self.outside_requests = [], []
        page.on("pageerror", lambda error: self.page_errors.append(error.stack or str(error)))
        page.route(lambda url: not url.startswith((address, "blob:", "data:")), self._block)
        name = f"{secrets.token_hex(4)}.ipynb"
        self.file = folder / name
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        nbformat.write(nbformat.v4.new_notebook(metadata=kernel), folder / name)
        page.goto(f"{address}/lab/workspaces/{name[:8]}/tree/{name}?token={token}")
        page.wait_for_function(_IDLE)
        page.evaluate("window.jupyterapp.shell.collapseLeft()")
        self.root = page.locator(".rli-root").last

    def _block(self, route):
        self.outside_requests.append(route.request.url)
        route.abort()

    def reset(self):
        """Stop `algo`, and forget all cells, variables and errors. Imports stay loaded."""
        if not self.page.evaluate(_IDLE):
            self.page.evaluate(f"{_NOTEBOOK}.sessionContext.session.kernel.interrupt()")
            self.page.wait_for_function(_IDLE)
        self.run(_RESET)
        self.page.evaluate(
            f"(cells => cells.deleteCellRange(1, cells.cells.length))({_NOTEBOOK}.model.sharedModel)"
        )
        self.page.set_viewport_size(self._viewport)
        self.set_theme("Light")
        self.page_errors.clear()
        self.outside_requests.clear()

    def run(self, code, wait=True):
        """Run code as a new cell."""
        script = f"""async ([source, wait]) => {{
            const {{ content, model }} = {_NOTEBOOK};
            model.sharedModel.addCell({{ cell_type: "code", source }});
            content.activeCellIndex = content.widgets.length - 1;
            const cell = content.activeCell;
            const done = window.jupyterapp.commands.execute("notebook:run-cell");
            if (wait) await done;
            return cell.model.outputs.toJSON().filter((output) => output.output_type === "error");
        }}"""
        for error in self.page.evaluate(script, [code, wait]):
            raise AssertionError("\n".join(error["traceback"]))

    def value(self, expression):
        """Evaluate an expression in the kernel. Its value must be JSON."""
        script = f"""async (asked) => {{
            const kernel = {_NOTEBOOK}.sessionContext.session.kernel;
            const request = {{ code: "", silent: true, user_expressions: {{ asked }} }};
            return (await kernel.requestExecute(request).done).content.user_expressions.asked;
        }}"""
        answer = self.page.evaluate(
            script, f"__import__('json').dumps({expression}).encode().hex()"
        )
        assert answer["status"] == "ok", "\n".join(answer["traceback"])
        return json.loads(bytes.fromhex(answer["data"]["text/plain"].strip("'")))

    def save(self):
        self.page.evaluate(f"{_NOTEBOOK}.context.save()")

    def reload(self):
        self.save()
        self.page.reload()
        self.page.wait_for_function(_IDLE)

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def type(self, box, text):
        """Replace a text box's content key by key, without Enter."""
        box.press("ControlOrMeta+a")
        if text:
            box.press_sequentially(text)
        else:
            box.press("Delete")

    def click_point(self, locator):
        """plotly takes a click only where the pointer has hovered."""
        locator.scroll_into_view_if_needed()
        box = locator.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.page.mouse.move(x - 1, y)
        self.page.mouse.move(x, y)
        self.root.locator(".hoverlayer .hovertext").first.wait_for()
        self.page.mouse.click(x, y)

    def drag(self, plot, start, end):
        """Drag between two points, each given as shares of a plot's width and height."""
        plot.scroll_into_view_if_needed()
        area = plot.locator(".nsewdrag").bounding_box()

        def place(shares):
            return area["x"] + area["width"] * shares[0], area["y"] + area["height"] * shares[1]

        self.page.mouse.move(*place(start))
        self.page.mouse.down()
        self.page.mouse.move(*place(end), steps=5)
        self.page.mouse.up()

    def set_theme(self, name):
        """`name` is "Light" or "Dark"."""
        change = "theme => window.jupyterapp.commands.execute('apputils:change-theme', { theme })"
        self.page.evaluate(change, f"JupyterLab {name}")
        self.page.locator(f"body[data-jp-theme-name='JupyterLab {name}']").wait_for(
            state="attached"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def snap(self, name):
        """Save a picture of the dashboard in test-results/."""
        self.root.screenshot(path=ROOT / "test-results" / f"{name}.png")

    def close(self):
        self.page.evaluate(f"{_NOTEBOOK}.sessionContext.shutdown()")
        self.page.close()
