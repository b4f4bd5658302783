"""Builds the manual as a site in build/site, with an API reference and the tutorials' outputs."""

import importlib.resources
import inspect
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
import plotly.io
from nbconvert import MarkdownExporter

import rlinspect
from tests.support.local_ray import ROOT, keep_ray_local
from tests.support.tutorials import execute

PAGES = ROOT / "build/pages"
PLOTLY = "application/vnd.plotly.v1+json"
NOTE = "*A dashboard on this page is a shared copy. The live one has more views and buttons.*"
# A site has no kernel, so a dashboard is shown as the page that `to_html` writes.
AS_PAGE = """
import itertools, plotly.io, rlinspect
plotly.io.renderers.default = "plotly_mimetype"
_numbers, _empty = itertools.count(1), {{}}
def _as_page(ins, **_):
    name = f"{stem}-{{next(_numbers)}}.html"
    ins.to_html(path := f"{folder}/{{name}}")
    if not len(ins.episodes):
        _empty[path] = ins
    size = 'width="100%" height="640"'
    return {{"text/html": f'<iframe src="{{name}}" title="Dashboard" {{size}}></iframe>'}}
rlinspect.Inspector._repr_mimebundle_ = _as_page
"""
# A live dashboard that was shown before training fills as the notebook goes on.
FILL_PAGES = "for _path, _ins in _empty.items(): _ins.to_html(_path)"


def write_page(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(re.sub(r"(\]\([^)]*)\.ipynb", r"\1.md", text), "utf-8")


def tutorial_text(path: Path) -> str:
    notebook = nbformat.read(path, as_version=4)
    setup = AS_PAGE.format(stem=path.stem, folder=(PAGES / "notebooks").as_posix())
    notebook.cells.insert(0, nbformat.v4.new_code_cell(setup))
    notebook.cells.append(nbformat.v4.new_code_cell(FILL_PAGES))
    with tempfile.TemporaryDirectory() as folder:
        execute(notebook, Path(folder))
    del notebook.cells[0], notebook.cells[-1]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            # Ray's logs and progress bars go to standard error.
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for data in (
                output.data for output in cell.outputs if PLOTLY in output.get("data", ())
            ):
                data["text/html"] = plotly.io.to_html(
                    data.pop(PLOTLY), include_plotlyjs=False, full_html=False, validate=False
                )
    text, resources = MarkdownExporter().from_notebook_node(notebook, {"unique_key": path.stem})
    for name, image in resources["outputs"].items():
        (PAGES / "notebooks" / name).write_bytes(image)
    title, _, rest = text.partition("\n")
    # The theme styles only plain tables.
    rest = rest.replace('<table border="1" class="dataframe">', "<table>")
    return f'{title}\n\n<script src="plotly.min.js"></script>\n\n{NOTE}\n{rest}'


def reference_text() -> str:
    names = sorted(rlinspect.__all__, key=lambda name: inspect.isclass(getattr(rlinspect, name)))
    return "\n\n".join(["# API reference", *(f"::: rlinspect.{name}" for name in names)])


def main(tutorials: list[Path]) -> None:
    keep_ray_local()
    shutil.rmtree(PAGES, ignore_errors=True)
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        write_page(PAGES / path.relative_to(ROOT), path.read_text("utf-8"))
    shutil.copy(ROOT / "docs/dashboard.png", PAGES / "docs")
    write_page(PAGES / "docs/reference.md", reference_text())
    (PAGES / "notebooks").mkdir()
    plotly_js = importlib.resources.files("plotly") / "package_data/plotly.min.js"
    (PAGES / "notebooks/plotly.min.js").write_bytes(plotly_js.read_bytes())
    for path in tutorials:
        write_page(PAGES / "notebooks" / f"{path.stem}.md", tutorial_text(path))
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict"], cwd=ROOT, check=True)


if __name__ == "__main__":
    main(sorted(ROOT.glob("notebooks/*.ipynb")))
