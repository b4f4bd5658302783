"""JupyterLab, with the first cell of its notebook run already. `rlinspect view` starts it."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import nbformat
from jupyter_core.utils import ensure_async
from jupyterlab.labapp import LabApp

_OUTPUTS = ("stream", "display_data", "execute_result", "error")


async def _run_first_cell(server: Any, notebook: Path) -> None:
    """The browser joins the session, and finds the widget that the cell's output names."""
    path = os.path.relpath(notebook, server.root_dir)
    session = await server.session_manager.create_session(
        path, notebook.name, "notebook", "python3"
    )
    model = await ensure_async(server.contents_manager.get(path))
    cell = model["content"].cells[0]
    messages: list[dict[str, Any]] = []
    client = server.kernel_manager.get_kernel(session["kernel"]["id"]).client()
    client.start_channels()
    try:
        await client.wait_for_ready()
        await client.execute_interactive(
            cell.source, output_hook=messages.append, allow_stdin=False
        )
    finally:
        client.stop_channels()
    cell.outputs = [nbformat.v4.output_from_msg(m) for m in messages if m["msg_type"] in _OUTPUTS]
    cell.execution_count, cell.metadata.trusted = 1, True
    before = notebook.stat()
    await ensure_async(server.contents_manager.save(model, path))
    # `rlinspect view` tells by this time whether the user has saved the notebook.
    os.utime(notebook, ns=(before.st_atime_ns, before.st_mtime_ns))


def main(arguments: list[str]) -> None:
    """It takes JupyterLab's own arguments, the last of which is the notebook."""
    server = LabApp.initialize_server(arguments)  # type: ignore[no-untyped-call]
    server.io_loop.run_sync(lambda: _run_first_cell(server, Path(arguments[-1]).resolve()))
    server.start()


if __name__ == "__main__":
    main(sys.argv[1:])
