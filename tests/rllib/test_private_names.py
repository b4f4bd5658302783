"""Ray's private names that rlinspect uses. A failure lists what a new release has dropped."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest
import ray

from tests.support.configs import OLD_RAY
from tests.support.local_ray import ROOT

PACKAGE = ROOT / "rlinspect"
PRIVATE = re.compile(r"_(?!rlinspect)[a-z]\w*[a-z0-9]")
# The methods of named tuples, the start of several names, and names of torch and Gymnasium.
NOT_RAYS = {"_asdict", "_fields", "_make", "_replace", "_module_to", "_parameters"}
NOT_RAYS |= {"_autoreset_envs", "_observations", "_elapsed_steps", "_version"}
# The oldest Ray has another name for this, and the package takes either.
ABSENT = {"_ongoing_episodes"} if OLD_RAY else set()
ALLOWED = {
    "rllib": "recovery",
    "rllib/datasets": "drawing",
    "rllib/new_stack": "buffer_internals loop offline read_options units",
    "rllib/new_stack/buffer": "lanes requirements structure",
    "rllib/old_stack": "loop player prediction",
    "rllib/old_stack/buffer": "hooks requirements ring",
    "rllib/old_stack/remote": "postprocessing worker_tap",
    "rllib/remote": "aggregating internals learner_tap learner_thread left_behind prediction "
    "runner_tap",
    # Here they are the field names of a file format.
    "formats": "episode_states",
}


@pytest.fixture(scope="module")
def foreign():
    """Each private name that the package uses and does not define, with the files that use it."""
    used, defined = defaultdict(set), set(NOT_RAYS)
    for file in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef):
                defined.add(node.name)
            elif isinstance(node, ast.AnnAssign):
                defined.add(ast.unparse(node.target))
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                defined.add(node.attr)
            elif isinstance(node, ast.Attribute):
                used[node.attr].add(file.relative_to(PACKAGE).as_posix())
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                used[node.value].add(file.relative_to(PACKAGE).as_posix())
    return {n: files for n, files in used.items() if PRIVATE.fullmatch(n) and n not in defined}


@pytest.fixture(scope="module")
def in_ray():
    folders = [Path(ray.__file__).with_name(name) for name in ("rllib", "data", "tune", "air")]
    folders.append(Path(ray.__file__).with_name("experimental"))
    texts = (file.read_text("utf-8") for folder in folders for file in folder.rglob("*.py"))
    return {word for text in texts for word in re.findall(r"\b_\w+", text)}


def test_the_installed_ray_has_them(foreign, in_ray):
    used = {n: files for n, files in foreign.items() if any(f.startswith("rllib/") for f in files)}
    assert "_env_to_module" in used
    known = in_ray | ABSENT
    assert {name: files for name, files in used.items() if name not in known} == {}


def test_they_stay_in_the_files_that_hook_or_rebuild_rllibs_objects(foreign, in_ray):
    files = {file for name in foreign.keys() & in_ray for file in foreign[name]}
    allowed = {f"{folder}/{name}.py" for folder, names in ALLOWED.items() for name in names.split()}
    assert files == allowed, "Add a function to rllib/remote/internals.py instead."
