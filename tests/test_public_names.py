import ast
import inspect
import subprocess
import sys

import pytest

import rlinspect
from tests.support.local_ray import ROOT

PUBLIC = {name: getattr(rlinspect, name) for name in rlinspect.__all__}


def output_of(code):
    return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()


def test_importing_loads_no_other_library_and_no_name_but_one_loads_ray():
    code = """
import sys
before = set(sys.modules)
import rlinspect
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
for name in dir(rlinspect):
    name == "TuneCallback" or getattr(rlinspect, name)
print(*{"pandas", "ray", "torch", "anywidget", "plotly"} & set(sys.modules))
"""
    assert output_of(code) == ["rlinspect", "pandas"]


def test_importing_in_ipython_registers_the_magic():
    code = """
import sys
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config
shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
import rlinspect
print("pandas" in sys.modules)
try:
    shell.run_line_magic("rlinspect", "status")
except rlinspect.ArgumentError as error:
    print(error)
"""
    assert output_of(code)[:5] == ["False", "%rlinspect", "found", "no", "Algorithm"]


def test_type_checkers_and_dir_see_the_same_names():
    tree = ast.parse(inspect.getsource(rlinspect))
    typed = next(node for node in tree.body if isinstance(node, ast.If))
    assert {alias.name for line in typed.body for alias in line.names} == set(PUBLIC)
    assert {name for name in dir(rlinspect) if name[0] != "_"} == set(PUBLIC)
    with pytest.raises(AttributeError, match="atach"):
        _ = rlinspect.atach


def test_everything_public_explains_itself():
    silent = [name for name, value in PUBLIC.items() if not value.__doc__]
    for name, kind in PUBLIC.items():
        if inspect.isclass(kind) and not issubclass(kind, Exception):
            silent += [f"{name}.__repr__"] * (kind.__repr__ is object.__repr__)
            own = (vars(base) for base in kind.__mro__ if base.__module__.startswith("rlinspect"))
            members = {
                key: value for members in own for key, value in members.items() if key[0] != "_"
            }
            callables = [key for key, value in members.items() if hasattr(value, "__get__")]
            silent += [
                f"{name}.{key}" for key in callables if not inspect.getdoc(getattr(kind, key))
            ]
    assert silent == []


def test_every_error_is_ours_and_documented():
    errors = {n: v for n, v in PUBLIC.items() if n.endswith("Error")}
    assert all(issubclass(error, rlinspect.RLInspectError) for error in errors.values())
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in errors if f"`{name}`" not in page] == []
