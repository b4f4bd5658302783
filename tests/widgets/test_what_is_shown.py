"""Agents, running episodes, clocks, ids and names, as the views give them."""

import sys

import numpy as np
import pytest

import rlinspect
from rlinspect import magic
from rlinspect.figures.replay import reward_figure
from rlinspect.tables.query import matches
from rlinspect.widgets.datasets_view import _told_apart
from rlinspect.widgets.pictures import as_url
from tests.support.configs import per_agent, ppo
from tests.support.dashboards import ask, column, mid_run, showing, unpacked
from tests.support.envs import Game
from tests.support.packets import inspector_of, packet
from tests.support.recorded import played


class Crowd(Game):
    """Five agents. In the even episodes the first is absent, and the last earns what the others lose."""

    def reset(self, **options):
        number = self.episode + 1
        agents = "abcde"[1 - number % 2 :]
        paid = {**dict.fromkeys(agents, number), "e": -number}
        self.script = [{"shown": agents, "paid": paid}] * 3
        return super().reset(**options)


@pytest.fixture
def crowd(build):
    config = per_agent(ppo(Crowd, {"script": [{"shown": "abcde"}] * 3}), list("abcde"))
    ins = rlinspect.attach(build(config))
    ins.sample(episodes=6)
    return ins


def test_all_five_agents_are_drawn_each_in_its_own_colour_with_its_return(crowd):
    dashboard, colors = crowd.dashboard, {}
    for episode in crowd.episodes[:2]:
        dashboard.show_step(episode.id)
        agents = dashboard.episodes_panel_episode["agents"]
        returns = {name: f"{own.episode_return:g}" for name, own in episode.agents.items()}
        assert {agent["name"]: agent["episode_return"] for agent in agents} == returns
        lines = [t for t in dashboard.episodes_panel_figure["figure"]["data"] if "line" in t]
        drawn = {(line["name"][0], line["line"]["color"]) for line in lines}
        assert drawn == {(agent["name"], agent["color"]) for agent in agents}
        colors[len(agents)] = drawn
    assert colors[4] < colors[5]
    assert len({color for _, color in colors[5]}) == 5


def test_best_and_worst_go_by_the_chosen_agent(crowd):
    dashboard = showing(crowd, "compare")
    codes = {name: code for code, name in dashboard.compare_controls["agents"]}
    ask(dashboard, "compare", "agent", code=codes["e"])
    best, worst = (float(values[3]) for _, _, values in dashboard.compare_summary["sides"])
    returns = np.sort(crowd.episodes.filter("status == 'terminated'").summary()["return.e"])
    assert (best, worst) == (returns[-3:].mean(), returns[:3].mean())
    comparison = eval(dashboard.compare_summary["code"], {"ins": crowd})
    assert comparison.summary()["return_mean"].tolist() == [best, worst]


def test_a_running_episode_grows_and_ends_where_the_mean_counts_it(tmp_path):
    ins = inspector_of([packet(0, 3), packet(1, 4, ending=0)])
    dashboard = ins.dashboard
    dashboard.show_step("e1", 2)
    assert "train running" in [
        trace["name"] for trace in dashboard.episodes_overview["figure"]["data"]
    ]
    ins._store.take(packet(1, 6, t=4, iteration=3))
    dashboard.refresh()
    shown = dashboard.episodes_panel_episode
    assert (shown["last"], shown["cursor"], shown["grown"]) == (10, 2, True)
    assert "terminated" in shown["facts"]
    ins.save(tmp_path / "run")
    for each in (dashboard, rlinspect.load(tmp_path / "run").dashboard):
        points, mean = each.episodes_overview["figure"]["data"]
        assert unpacked(points["x"]).round().tolist() == unpacked(mean["x"]).tolist() == [1, 3]
        assert unpacked(points["y"]).tolist() == unpacked(mean["y"]).tolist() == [3, 10]


def test_the_shown_id_finds_its_episode():
    ins = played("CartPole-v1")
    ids = [episode.id for episode in ins.episodes]
    short = ids[1][:8]
    assert ins.episodes[short].id == ids[1]
    for query, found in [
        (f"episode_id == {short!r}", ids[1:2]),
        (f"episode_id != {short!r} and length > 0", ids[::2]),
        (f"episode_id in {[ids[0], short]}", ids[:2]),
        (f"episode_id.isin([{short!r}])", ids[1:2]),
    ]:
        assert [episode.id for episode in ins.episodes.filter(query)] == found
    ask(ins.dashboard, "episodes", "filter", query=f"episode_id == {short!r}")
    assert column(ins.dashboard.episodes_table, "episode_id") == ids[1:2]


def test_a_cell_keeps_the_value_that_it_rounds():
    table = inspector_of([packet(0, 1, reward=1 / 3), packet(1, 1)]).dashboard.episodes_table
    assert column(table, "episode_return") == ["0.333333", "1"]
    assert [row["exact"] for row in table["rows"]] == [{"episode_return": repr(1 / 3)}, {}]


def test_a_batch_column_without_a_number_says_so(build):
    ins = rlinspect.attach(algo := build(ppo("CartPole-v1")))
    ins.add_batch_column("lost", lambda _: np.nan)
    algo.train()
    dashboard = showing(ins, "batches")
    names = dashboard.views["batches"].columns.frame["column"].tolist()
    ask(dashboard, "batches.columns", "pick", key=names.index("lost"))
    assert not dashboard.batches_distribution["data"]
    assert not dashboard.batches_history["data"]
    (note,) = dashboard.batches_distribution["layout"]["annotations"]
    assert note["text"] == "All 60 values of lost<br>are NaN or infinite."


@pytest.mark.parametrize(
    "rewards", [[0, 0, 1, -5.5], np.linspace(-3, 1e-3, 500), np.arange(7) + 1e6]
)
def test_each_bar_of_the_rewards_lists_the_rows_that_it_counts(rewards):
    (bars,) = reward_figure(rewards := np.array(rewards, float), None)["data"]
    counts = [
        matches(q, ["reward"], lambda _: rewards, len(rewards)).sum() for q in bars["customdata"]
    ]
    assert (counts, sum(counts)) == (bars["y"].tolist(), len(rewards))


def test_long_paths_can_be_told_apart():
    tail = "rollouts/2025/output/worker-0/episodes.parquet"
    names = _told_apart([f"/data/runs/expert/{tail}", f"/data/runs/random/{tail}", "short"])
    assert ["expert" in names[0], "random" in names[1], names[2]] == [True, True, "short"]
    assert max(map(len, names)) <= 28


def test_the_magic_exports_named_episodes_and_has_help(capsys):
    best = played("CartPole-v1").episodes.best(2)
    assert magic.run("export best", {"best": best}).equals(best.to_dataframe())
    assert magic.run("--help", {}) is magic.run("export -h", {}) is None
    assert capsys.readouterr().out.count("%rlinspect status|check|detach") == 2


def test_each_kind_of_export_writes_what_its_line_of_python_does(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    ins = rlinspect.attach(build(ppo("CartPole-v1")))
    ins.sample(episodes=1)
    ins.selection, dashboard = ins.episodes[0], ins.dashboard
    kinds = [kind for kind, _ in dashboard.episodes_export["kinds"][1:]]
    endings = [".gif", ".html", ".mp4", ".parquet", ".rlinspect"]
    # Minari needs Python 3.11.
    if sys.version_info < (3, 11):
        kinds.remove("minari")
    else:
        endings.insert(0, "-v0")
    for kind in kinds:
        ask(dashboard, "episodes", "export_kind", kind=kind)
        name = dashboard.episodes_export["name"]
        with mid_run(ins):
            ask(dashboard, "episodes", "export", name=name)
            assert bool(dashboard.pending) == (kind in (".mp4", ".gif"))
        dashboard.refresh()
        assert dashboard.failure is None
        exec(dashboard.episodes_export["code"].replace("episodes", "again"), {"ins": ins})
    written = [path.name for path in [*tmp_path.glob("*.*"), *tmp_path.glob("minari/*")]]
    assert sorted(written) == [
        stem + ending for stem in ("again", "episodes") for ending in endings
    ]


def test_a_run_without_episodes_or_steps_still_makes_a_page(tmp_path):
    for packets in ([], [packet(0, 0, ending=0)]):
        inspector_of(packets).to_html(tmp_path / "run.html")
        assert ('id="episode-0"' in (tmp_path / "run.html").read_text()) == bool(packets)


@pytest.mark.parametrize(("most", "note"), [(0, "all 0"), (9, "0 (black) to 9 (white)")])
def test_a_dark_picture_says_what_its_shades_mean(most, note):
    pixels = np.zeros((8, 12, 3), np.uint8)
    pixels[0, 0] = most
    assert as_url(pixels)[1] == f"8 × 12 × 3, {note}"
