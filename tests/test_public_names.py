import inspect

import rlinspect
from tests.support.local_ray import ROOT

PUBLIC = {name: getattr(rlinspect, name) for name in rlinspect.__all__}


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
