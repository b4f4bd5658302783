"""Writes a release's files, with the tables that it read from them, into a folder beside this file.

    python -m tests.released NAME PACKAGE

PACKAGE is the folder that holds that release's `rlinspect` package.
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.support.local_ray import keep_ray_local, local_ray


def write(folder, scratch):
    import rlinspect
    from rlinspect.checks.checker import CODES
    from tests.offline import marked
    from tests.released import uses

    def keep(name, tables):
        for part, table in tables.items():
            table.to_csv(folder / f"{name}.{part}.csv", index=False, lineterminator="\n")

    for name, config in uses.RECORDED.items():
        ins = rlinspect.attach(
            config().build_algo(), state=lambda env: {"kind": type(env).__name__}
        )
        ins.train(2)
        ins.episodes[:1].pin()
        assert not ins.status.errors
        ins.save(folder / f"{name}.rlinspect")
        keep(name, uses.recording_tables(ins))
        if name == "single":
            recorded = ins.episodes[:2].to_dataframe().drop(columns=["action[0]", "action[1]"])

    for name, config in uses.WITH_A_BUFFER.items():
        ins = rlinspect.attach(config().build_algo())
        ins.train(1)
        ins.replay.update("t == 1", reward=-3)
        ins.replay.remove("t == 2")
        ins.replay.pin(ins.episodes[:1])
        ins.replay.save(folder / f"{name}.replay")
        ins.replay.load(folder / f"{name}.replay")
        keep(name, {"replay": ins.replay.to_dataframe()})

    ins = rlinspect.attach(uses.offline_config(scratch).build_algo())
    ins.offline.add(recorded.assign(action=1), name="table")
    ins.offline.add(rlinspect.read(marked.write_json(scratch / "a.json", 4, 2, 3)), name="read")
    # The list would name its file by a path on this machine.
    ins.offline.remove(ins.offline.datasets[0])
    ins.offline.save(folder / "datasets")
    keep("datasets", uses.dataset_tables(ins.offline.datasets))

    names = {"codes": CODES, **uses.signatures()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in names.items())
    (folder / "names.json").write_text(f"{{\n{lines}\n}}\n", "utf-8")


_, release, package = sys.argv
sys.path.insert(0, package)
keep_ray_local()
with local_ray(), tempfile.TemporaryDirectory() as temporary:
    target = Path(__file__).with_name(release)
    target.mkdir()
    write(target, Path(temporary))
