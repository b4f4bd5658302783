"""episodes.compare and episodes.plot_states, on steps whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

import rlinspect
from rlinspect import ArgumentError
from rlinspect.model.packet import TRUNCATED
from rlinspect.tables import step_columns
from tests.support.configs import per_agent, ppo
from tests.support.envs import TOGETHER, Game, Ledger
from tests.support.packets import inspector_of, packet


def two_kinds():
    """Ten episodes of each kind, which differ in obs[1], in a text, and in how they end."""
    rng, packets = np.random.default_rng(0), []
    for number in range(20):
        good = number < 10
        obs = rng.normal([0, 2.0 * good, 0], 1, (41, 3))

        def info(t, good=good):
            gait = "walk" if good or t % 4 != 1 else "<b>hop</b>"
            return {"gait": gait, "won": good and t == 40, "clock": t}

        packets.append(packet(number, 40, obs=obs, infos=info))
    episodes = inspector_of(packets).episodes
    return episodes[:10], episodes[10:]


def test_the_planted_differences_rank_first():
    one, other = two_kinds()
    comparison = one.compare(other, ("good", "bad"))
    table = comparison.differences.set_index("column")
    assert table.index[:3].tolist() == ["last info.won", "obs[1]", "info.gait"]
    assert table["difference"][
        ["last info.won", "info.gait", "info.won"]
    ].tolist() == pytest.approx([1, 0.25, 1 / 40])
    assert (table["difference"][["action", "reward", "info.clock"]] == 0).all()
    steps = one.to_dataframe(), other.to_dataframe()
    for name in ("obs[0]", "obs[1]"):
        expected = ks_2samp(steps[0][name], steps[1][name]).statistic, steps[1][name].mean()
        assert table.loc[name, ["difference", "mean bad"]].tolist() == pytest.approx(expected)
    assert comparison.summary().loc["good"].tolist() == [10, 400, 40, 40, 1]
    assert "last info.won" in repr(comparison)


def test_the_means_cover_only_whole_finished_episodes():
    whole = [packet(0, 10, reward=2), packet(1, 20, reward=2, ending=TRUNCATED)]
    others = [packet(2, 3, ending=0), packet(3, 4, t=5), packet(4, 1, ending=0)]
    episodes = inspector_of(whole + others).episodes
    expected = pd.DataFrame(
        [[5, 38, 30, 15, 0.5], [3, 8, np.nan, np.nan, np.nan]],
        ["A", "B"],
        ["episodes", "steps", "return_mean", "length_mean", "terminated"],
    )
    pd.testing.assert_frame_equal(episodes.compare(episodes[2:]).summary(), expected)


def test_an_unfinished_episode_has_no_last_step():
    def play(number, won, **ending):
        return packet(number, 20, infos=lambda t: {"won": won and t == 20}, **ending)

    running = [play(n, False, ending=0, source=str(n)) for n in range(20, 30)]
    episodes = inspector_of([play(n, n >= 10) for n in range(20)] + running).episodes
    table = episodes[:10].compare(episodes[10:]).differences.set_index("column")
    assert table.loc["last info.won", ["mean A", "mean B"]].tolist() == [0, 1]
    unfinished = episodes[10:20].compare(episodes[20:])
    assert not unfinished.differences["column"].str.startswith("last").any()
    with pytest.raises(ArgumentError, match="needs a finished episode"):
        unfinished.plot_distributions(["last info.won"])


def test_a_column_that_one_side_lacks_differs_by_how_often_it_is_there():
    one = inspector_of([packet(0, 8, infos=lambda t: {"cost": 1.0} if t % 2 else None)])
    other = inspector_of([packet(0, 8, reward=np.nan)])
    table = one.episodes.compare(other.episodes).differences.set_index("column")
    assert table["difference"][["reward", "info.cost", "obs[1]"]].tolist() == [1, 0.5, 0]


def test_figures_show_the_recorded_values():
    one, other = two_kinds()
    comparison = one.compare(other)
    lines = comparison.plot_trajectories()
    assert lines.layout.yaxis.title.text == "obs[1]"
    for line, episode in zip(lines.data, [*one, *other], strict=True):
        np.testing.assert_array_equal(line.y, episode.observations[:-1, 1])
    paths = comparison.plot_trajectories("obs[1]", "obs[0]", lines=2)
    assert [line.name for line in paths.data] == ["A (2 of 10)"] * 2 + ["B (2 of 10)"] * 2
    np.testing.assert_array_equal(paths.data[3].x, other[-1].observations[:-1, 0])

    bars = comparison.plot_distributions(["info.gait", "obs[1]", "last info.won"])
    assert bars.layout.xaxis.ticktext == ("&lt;b&gt;hop&lt;/b&gt;", "walk")
    heights = [list(bar.y) for bar in bars.data]
    assert heights[:2] + heights[4:] == [[0, 1], [0.25, 0.75], [0, 1], [1, 0]]
    means = [np.dot(bar.x, bar.y) for bar in bars.data[2:4]]
    assert means == pytest.approx([2, 0], abs=0.15)
    assert comparison.plot_distributions().layout.xaxis.title.text == "action"


def test_bad_comparisons_are_refused():
    one, other = two_kinds()
    comparison = one.compare(other)
    for call, message in [
        (lambda: one.compare(other[:0]), "'B' has no steps"),
        (lambda: one.compare(other, ("A", "A")), "two different names"),
        (lambda: one.compare(other, "AB"), "two different names"),
        (lambda: comparison.plot_trajectories("info.gait"), "one number"),
        (lambda: comparison.plot_trajectories(lines=0), "1 or more"),
        (lambda: comparison.plot_distributions("info.gate"), "Did you mean 'info.gait'"),
        (lambda: comparison.plot_distributions([]), "not a column"),
        (lambda: comparison.for_agent("a"), "single-agent"),
        (lambda: one.plot_states("obs[0]", "obs[7]"), "not a column"),
        (lambda: one.plot_states("obs[0]", "obs[1]", color="vists"), "Did you mean 'visits'"),
        (lambda: one.plot_states("obs[0]", "obs[1]", iteration=(3, 1)), "first and the last"),
        (lambda: one[:0].plot_states("obs[0]", "obs[1]"), "no steps"),
        (lambda: one.passing_through({"obs[0]": (1, 0)}), "not a box"),
        (lambda: one.passing_through({"obs": (0, 1)}), "not a column"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()


def cells(figure):
    return np.nan_to_num(figure.data[0].z, nan=-1).tolist()


def test_a_grid_world_has_a_cell_for_each_square():
    walks = [[(0, 0), (1, 0), (1, 1), (2, 1)], [(0, 0), (0, 0), (2, 0), (2, 1)]]
    walks += [[(0, 0), (np.nan, 0), (2, 1)]]
    episodes = inspector_of(
        packet(i, len(walk) - 1, obs=np.array(walk, float), reward=4.0 * i, iteration=i + 1)
        for i, walk in enumerate(walks)
    ).episodes

    def draw(**options):
        return cells(episodes.plot_states("obs[0]", "obs[1]", **options))

    assert draw() == [[4, 1, 1], [-1, 1, 3]]
    assert draw(color="reward") == [[4, 0, 4], [-1, 0, -1]]
    assert draw(color="action") == [[0, 1, 0], [-1, 0, -1]]
    assert draw(iteration=2) == [[2, -1, 1], [-1, -1, 1]]
    assert draw(iteration=(2, 3)) == [[3, -1, 1], [-1, -1, 2]]
    without_batches = episodes.plot_states("obs[0]", "obs[1]", color="value")
    assert "No train batch" in without_batches.layout.annotations[0].text
    assert [e.id for e in episodes.passing_through({"obs[0]": (1, 2)})] == ["e0", "e1", "e2"]
    assert [e.id for e in episodes.passing_through({"obs[0]": (1, 2), "t": (0, 9)})] == ["e0", "e1"]
    assert [e.id for e in episodes.passing_through({"obs[0]": (1, 2)}, iteration=2)] == ["e1"]


@settings(max_examples=30)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(0, 99), st.integers(1, 40))
def test_maps_and_boxes_agree_with_the_observations(lengths, seed, steps_per_piece):
    rng = np.random.default_rng(seed)
    episodes = inspector_of(
        packet(i, n, obs=rng.normal(size=(n + 1, 2))) for i, n in enumerate([2, *lengths])
    ).episodes
    steps = pd.concat(
        pd.DataFrame(e.observations, columns=["obs[0]", "obs[1]"]).assign(episode_id=e.id)
        for e in episodes
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step_columns, "_STEPS_PER_PIECE", steps_per_piece)
        drawn = episodes.plot_states("obs[0]", "obs[1]").data[0].z
        boxed = episodes.passing_through({"obs[0]": (0, 1), "obs[1]": (-0.5, np.inf)})
    expected = np.histogram2d(steps["obs[1]"], steps["obs[0]"], len(drawn))[0]
    np.testing.assert_array_equal(np.nan_to_num(drawn), expected)
    inside = steps[steps["obs[0]"].between(0, 1) & (steps["obs[1]"] >= -0.5)]
    assert [e.id for e in boxed] == list(inside["episode_id"].unique())


def test_values_come_from_the_train_batch(build):
    algo = build(ppo(Ledger, {"uid": 1}, batch=22))
    ins = rlinspect.attach(algo)
    algo.train()
    rows = ins.batches[-1].to_dataframe().query("kind == 'step'")
    expected = rows.pivot_table("value", "obs[2]", "obs[1]")
    drawn = ins.episodes.plot_states("obs[1]", "obs[2]", color="value").data[0].z
    np.testing.assert_allclose(drawn, expected, rtol=1e-6)


def test_agents_are_pooled_or_taken_alone_also_after_loading(build, tmp_path):
    algo = build(per_agent(ppo(Game, {"script": TOGETHER}, batch=24), "ab"))
    live = rlinspect.attach(algo)
    algo.train()
    live.save(tmp_path / "run")
    for episodes in (live.episodes, rlinspect.load(tmp_path / "run").episodes):
        comparison = episodes[:2].compare(episodes[2:4])
        assert comparison.summary().loc["A", ["steps", "return_mean"]].tolist() == [24, 10.5]
        assert comparison.differences["column"][0] == "obs[1]"
        alone = comparison.for_agent("b")
        assert alone.summary().loc["A", ["steps", "return_mean"]].tolist() == [12, -10.5]
        paid = pd.DataFrame([line.y for line in alone.plot_trajectories("reward").data])
        assert paid.to_numpy().tolist() == [[-t / 2 for t in range(1, 7)]] * 4
        figure = episodes.plot_states("obs[2]", "obs[0]", color="reward", agent="a")
        assert cells(figure) == [[1, 2, 3, 4, 5, 6]]
