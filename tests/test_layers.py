"""Imports run one way, and only one package touches Ray."""

import ast
import graphlib
from importlib.util import resolve_name

import pytest

from rlinspect.rllib.shipping import RECIPIENTS, sources
from tests.support.local_ray import ROOT

# A part may import only from the rows below its own.
LAYERS = [
    "__main__",
    "__init__ cli lab",
    "headless running",
    "magic tuning",
    "attaching opening recording rolling_out",
    "inspector",
    "sharing",
    "widgets breakpoints",
    "workspace",
    "replay offline whatif status options",
    "training",
    "rllib",
    "episodes disk",
    "checks formats play",
    "figures",
    "tables",
    "store capture exporting namespace",
    "model sizes extras",
    "as_main errors forks interrupts progress randomness tracebacks",
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row.split()}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in ROOT.glob("rlinspect/**/*.py")
}


def imports(module, *, for_types=True):
    """The modules that one imports, inside functions too. `for_types` adds the typing-only ones."""
    tree = ast.parse(FILES[module].read_text("utf-8"))
    if not for_types:
        tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for alias in node.names:
                inside = f"{home}.{alias.name}"
                yield next(
                    (n for n in (inside, f"{inside}.__init__", f"{home}.__init__") if n in FILES),
                    home,
                )


def own_imports(module, **options):
    return {name for name in imports(module, **options) if name.startswith("rlinspect.")}


def test_imports_run_down_the_layers():
    pairs = {(m.split(".")[1], other.split(".")[1]) for m in FILES for other in own_imports(m)}
    assert ("inspector", "episodes") in pairs
    assert [
        (one, other) for one, other in pairs if one != other and DEPTH[one] >= DEPTH[other]
    ] == []


def test_no_module_imports_itself_by_any_way():
    order = graphlib.TopologicalSorter(
        {module: own_imports(module) for module in FILES}
    ).static_order()
    assert set(order) >= set(FILES)


def test_heavy_libraries_stay_in_their_packages():
    homes = {"ray": "rllib", "torch": "rllib", "anywidget": "widgets", "ipywidgets": "widgets"}
    used = {
        (name.split(".")[0], module.split(".")[1]) for module in FILES for name in imports(module)
    }
    assert {(library, part) for library, part in used if library in homes} <= set(homes.items())


@pytest.mark.parametrize("to", RECIPIENTS)
def test_shipped_code_needs_only_what_is_shipped(to):
    shipped = {f"rlinspect.{name}" for name in sources(to)}
    assert "rlinspect.capture.recorder" in shipped
    assert {
        other for module in shipped for other in own_imports(module, for_types=False)
    } <= shipped
    assert ("rlinspect.store.store" in shipped) == (to == "trial")
