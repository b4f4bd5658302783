import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import rlinspect
from rlinspect.exporting import export_table, free_name
from tests.support.configs import ppo
from tests.support.envs import Ledger
from tests.support.packets import inspector_of, packet


@pytest.fixture
def shell():
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("load_ext", "rlinspect")
    yield shell
    shell.reset()
    InteractiveShell.clear_instance()


def test_attach_export_status_detach(shell, build):
    algo = shell.user_ns["algo"] = shell.user_ns["alias"] = build(ppo(Ledger))
    with pytest.raises(rlinspect.ArgumentError, match="Run %rlinspect first"):
        shell.run_line_magic("rlinspect", "status")
    ins = shell.run_line_magic("rlinspect", "--memory 20MB --render --view episodes")
    assert ins is rlinspect.attach(algo)
    shell.user_ns["ins"] = ins
    algo.train()
    assert ins.episodes[0].frames is not None
    status = shell.run_line_magic("rlinspect", "status")
    assert (status.held_steps, status.memory_limit) == (60, 20_000_000)

    with pytest.raises(rlinspect.ArgumentError, match="No episodes are selected"):
        shell.run_line_magic("rlinspect", "export")
    ins.selection = ins.episodes[:2]
    shell.run_line_magic("rlinspect", "export algo -o steps")
    assert shell.user_ns["steps"].equals(shell.run_line_magic("rlinspect", "export"))
    assert len(shell.user_ns["steps"]) == 10
    shell.run_line_magic("rlinspect", "detach")
    assert "not attached" in repr(ins)


@pytest.mark.parametrize(
    ("names", "line", "message"),
    [
        ([], "", "found no Algorithm"),
        (["one", "two"], "", "found several: one, two"),
        (["one"], "onr", "no variable 'onr'. Did you mean 'one'"),
        (["one"], "number", "needs a built RLlib Algorithm"),
        (["one"], "--memroy 1GB", "unrecognized arguments: --memroy"),
        (["one"], "--view epsiodes", "Did you mean 'episodes'"),
        (["one"], "export -o 1x", "cannot be the name of a variable"),
    ],
)
def test_bad_lines(shell, names, line, message):
    shell.user_ns.update({name: inspector_of([]) for name in names}, number=3)
    with pytest.raises(rlinspect.RLInspectError, match=message):
        shell.run_line_magic("rlinspect", line)


def test_export_replaces_only_a_dataframe(shell):
    ins = inspector_of([packet(0, 3)])
    ins.selection = ins.episodes
    shell.user_ns.update(ins=ins, notes=["mine"], df=None)
    for name, held in {"ins": ins, "notes": ["mine"]}.items():
        with pytest.raises(rlinspect.ArgumentError, match=f"such as {name}2, or run: del {name}"):
            shell.run_line_magic("rlinspect", f"export -o {name}")
        assert shell.user_ns[name] == held
    for _ in range(2):
        shell.run_line_magic("rlinspect", "export -o df")
        assert len(shell.user_ns["df"]) == 3
        shell.user_ns["df"] = shell.user_ns["df"].head(1)


def test_a_suggested_name_never_replaces_the_users_dataframe():
    own, first, second = (pd.DataFrame({"a": [n]}) for n in range(3))
    namespace = {"df": own}
    assert free_name(namespace, "df") == "df2"
    export_table(namespace, "df2", first)
    export_table(namespace, "df2", second)
    assert namespace["df2"] is second
    namespace["df2"] = own
    with pytest.raises(rlinspect.ArgumentError, match="df2 already holds a DataFrame"):
        export_table(namespace, "df2", first)
    assert namespace["df2"] is own
