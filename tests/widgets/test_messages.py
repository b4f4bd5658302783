import ast

from tests.support import messages
from tests.support.local_ray import ROOT


def test_the_javascript_is_checked_against_todays_messages():
    declared = messages.declarations()
    assert (
        'pick: { key: number; mode?: "only" | "toggle" | "range"; reveal?: boolean };' in declared
    )
    assert messages.FILE.read_text("utf-8") == declared, "Run `make messages`."


def test_views_use_no_private_name_of_another_object():
    files = list(ROOT.glob("rlinspect/widgets/*.py"))
    private = {
        f"{file.name}: {ast.unparse(node)}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr[0] == "_"
        and not node.attr.endswith("__")
        and ast.unparse(node.value) not in ("self", "super()")
    }
    assert len(files) > 10
    assert not private
