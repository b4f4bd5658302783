import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import rlinspect
from rlinspect.errors import ArgumentError, RLInspectWarning
from rlinspect.formats.errors import FileError
from tests.replay import buffers
from tests.replay.buffers import demonstration, dqn, draw, fill
from tests.replay.test_conversion import nested
from tests.support import configs
from tests.support.envs import ledger


def assert_same(one, other):
    pd.testing.assert_frame_equal(one, other, check_like=True, check_exact=True)


@pytest.mark.parametrize("kind", buffers.ALL)
def test_a_new_dqn_gets_the_same_rows_and_priorities(build, tmp_path, kind):
    algo, path = build(dqn(kind)), tmp_path / "buffer.zip"
    ins = rlinspect.attach(algo)
    algo.train()
    ins.replay.remove("t == 1")
    ins.replay.update("t == 2", reward=-3, terminated=True)
    ins.replay.add(demonstration(1, 5, "ab" if "Multi" in kind else (None,)), pin=True)
    ins.replay.save(path)

    fresh = build(dqn(kind))
    other = rlinspect.attach(fresh)
    assert other.replay.load(path).changed == len(ins.replay)
    assert_same(other.replay.to_dataframe(), ins.replay.to_dataframe())
    drawn = [each for each in draw(fresh) if each.uid != 1]
    assert {(each.reward, each.terminated) for each in drawn if each.start == 2} == {(-3, True)}
    assert 1 not in {each.start for each in drawn}
    fresh.train()
    # The file's own algorithm is still in the middle of an episode that the file holds part of.
    algo.train()
    ins.replay.load(path)
    algo.train()


def test_a_file_keeps_the_envs_values_beside_the_modules(build, tmp_path):
    algo = build(nested())
    fill(algo, 7)
    ins = rlinspect.attach(algo, state=lambda env: {"episodes": len(env.shown)})
    algo.train()
    ins.replay.add(ins.episodes[1])
    table, steps = ins.replay.to_dataframe(), ins.episodes.to_dataframe()
    # The first steps came before attach, so only the module's view of them is known.
    assert table["obs.z[0]"].isna().tolist() == [True] * 7 + [False] * (len(table) - 7)
    for name in ("obs.z[0]", "next_obs.a", "model.obs[4]", "action[1]", "model.action[1]"):
        assert table[name][7:-5].tolist() == steps[name].tolist()
    assert table["obs.z[0]"][-5:].tolist() == ins.episodes[1].to_dataframe()["obs.z[0]"].tolist()
    ins.replay.save(tmp_path / "buffer.zip")
    other = rlinspect.attach(build(nested()))
    other.replay.load(tmp_path / "buffer.zip")
    # The last step before attach gains its next_obs from the step after it.
    assert_same(other.replay.to_dataframe().drop(index=6), table.drop(index=6))


def test_a_bad_file_leaves_the_buffer_as_it_was(build, tmp_path):
    class Secret:
        pass

    algo = build(dqn(env=ledger(info=lambda self: {"object": Secret()})))
    ins, good, bad = rlinspect.attach(algo), tmp_path / "good.zip", tmp_path / "bad.zip"
    with pytest.warns(RLInspectWarning):  # noqa: PT031
        fill(algo, 30)
        ins.replay.save(good)
    fill(algo, 5)
    before, data = ins.replay.to_dataframe(["reward", "priority"]), good.read_bytes()

    def rewritten(change):
        with zipfile.ZipFile(good) as source, zipfile.ZipFile(bad, "w") as target:
            header = json.loads(source.read("replay.json"))
            change(header)
            target.writestr("replay.json", json.dumps(header))
            for name in set(source.namelist()) - {"replay.json"}:
                target.writestr(name, source.read(name))
        return bad.read_bytes()

    flipped = np.frombuffer(data, np.uint8).copy()
    flipped[len(data) // 2] ^= 1
    for content, message in [
        (b"", "damaged"),
        (data[:-40], "damaged"),
        (flipped.tobytes(), "damaged"),
        (rewritten(lambda header: header.update(version=2)), "version 2"),
        (rewritten(lambda header: header["parts"][0][0].update(length=9)), "length"),
        (rewritten(lambda header: header["parts"][0][0].update(episode=9)), "damaged"),
        (rewritten(lambda header: header["episodes"].pop()), "damaged"),
    ]:
        bad.write_bytes(content)
        with pytest.raises(FileError, match=message):
            ins.replay.load(bad)
    with pytest.raises(FileError, match="no file"):
        ins.replay.load(tmp_path / "missing.zip")
    with pytest.raises(FileError, match="Cannot write"):
        ins.replay.save(good / "below")
    assert_same(ins.replay.to_dataframe(["reward", "priority"]), before)
    assert ins.replay.history == ()

    other = rlinspect.attach(build(configs.dqn("CartPole-v1")))
    with pytest.raises(FileError, match="does not suit this algorithm"):
        other.replay.load(good)
    ins.replay.resize(20)
    with pytest.raises(ArgumentError, match=r"resize\(30\)"):
        ins.replay.load(good)
    ins.replay.resize(30)
    ins.replay.load(good)
    assert "Secret" in algo.local_replay_buffer.episodes[0].get_infos(1)["object"]


def test_written_episodes_are_added_by_their_path(build, tmp_path):
    algo = build(dqn())
    ins = rlinspect.attach(algo)
    algo.env_runner.sample(num_episodes=2)
    ins.episodes.write(tmp_path / "episodes.parquet")
    assert ins.replay.add(tmp_path / "episodes.parquet").changed == 10
    assert {each.reward for each in draw(algo)} == set(ins.episodes.to_dataframe()["reward"])
