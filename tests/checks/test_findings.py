"""How findings read, and how they are muted, plotted and saved."""

import json

import numpy as np
import pytest

import rlinspect
from rlinspect.cli import main
from rlinspect.model.packet import Segment
from tests.support.dashboards import ask, showing
from tests.support.folders import Job
from tests.support.packets import inspector_of, packet

LONG_ID = "0123456789abcdef0123456789abcdef"


def troubled():
    steps = [packet(n, 12, reward=-1.0, ending=2, iteration=1 + n // 10) for n in range(30)]
    broken = packet(99, 5, reward=np.nan, iteration=4)
    broken.segments[0] = Segment(LONG_ID, *broken.segments[0][1:])
    return [*steps, broken]


def test_a_finding_has_a_title_and_a_short_id_that_finds_its_episode():
    ins = inspector_of(troubled())
    finding = ins.check()["non-finite"]
    assert repr(finding).splitlines()[:2] == [
        "error [non-finite] An observation, action or reward is NaN or infinite",
        "  Seen: reward is nan at step 0 in episode 01234567; 5 steps in all.",
    ]
    assert finding.message == f"{finding.seen} {finding.advice}"
    assert finding.iteration == 4
    assert ins.episodes["01234567"].id == LONG_ID
    with pytest.raises(rlinspect.NotFoundError):
        ins.episodes["0123"]


def test_a_constant_channel_is_one_quiet_line():
    obs = np.column_stack([np.arange(301), np.zeros(301)]).astype(np.float32) / 100
    findings = inspector_of([packet(0, 300, obs=obs)]).check()
    assert repr(findings) == "note [constant-observation] obs[1] never changed in 300 steps"


def test_a_plot_marks_the_offending_steps_while_they_are_held():
    ins = inspector_of([packet(0, 9, reward=2.0)])
    ins.add_check(lambda steps: steps["t"].isin([3, 5]), code="<b>odd</b>")
    figure = ins.check()[0].plot()
    rewards, marks = figure.data
    assert (list(rewards.y), list(marks.x)) == ([2] * 9, [3, 5])
    assert (
        "<b>" not in figure.layout.title.text + ins.check()._repr_html_().partition("<code>")[2][:9]
    )


def test_muting(tmp_path, capsys):
    ins = inspector_of(troubled())
    with pytest.raises(rlinspect.ArgumentError, match="Did you mean 'non-finite'"):
        ins.mute("nonfinite")
    ins.mute("non-finite")
    assert (
        [f.code for f in ins.check()]
        == [f.code for f in ins.episodes.check()]
        == ["constant-reward"]
    )
    assert ins.dashboard.header_findings == (1, "warning")
    ins.save(path := tmp_path / "run.rlinspect")
    assert main(["check", str(path)]) == 0
    capsys.readouterr()
    assert main(["check", str(path), "--json", "--mute", "constant-reward"]) == 0
    assert json.loads(capsys.readouterr().out) == []
    loaded = rlinspect.load(path)
    loaded.unmute("non-finite")
    assert loaded.check()[0].code == "non-finite"


def test_saved_findings_keep_their_words_and_plots(tmp_path):
    with Job(tmp_path / "folder") as job:
        job.write(*troubled())
    ins = inspector_of(troubled(), memory=15_000)
    ins.check()
    ins.save(tmp_path / "file")
    assert ins.status.evicted_steps
    for path, source in (("file", ins), ("folder", job.ins)):
        loaded = rlinspect.load(tmp_path / path)
        assert loaded._store.saved_findings
        assert loaded.check() == source.check()
        assert loaded.check()["constant-reward"].plot() == source.check()["constant-reward"].plot()


def test_the_view_draws_the_opened_finding_and_mutes_it():
    ins = inspector_of(troubled())
    board = showing(ins, "findings")
    assert [finding["open"] for finding in board.findings_findings] == [True, False]
    ask(board, "findings", "open", index=1, code="constant-reward")
    assert board.findings_evidence["layout"]["yaxis"]["title"]["text"] == "return"
    ask(board, "findings", "mute", code="constant-reward")
    assert (board.findings_muted, len(ins.check())) == (["constant-reward"], 1)
    assert board.findings_evidence["layout"]["yaxis"]["title"]["text"] == "reward"
    ask(board, "findings", "unmute", code="constant-reward")
    assert board.header_findings == (2, "error")
