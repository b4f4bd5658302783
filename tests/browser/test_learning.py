from playwright.sync_api import expect

LAPTOP = {"width": 1366, "height": 768}
FROZEN = """
import rlinspect
from tests.support.configs import ppo
config = ppo("CartPole-v1", batch=500).training(lr=1e-10)
algo = config.evaluation(evaluation_interval=2).build_algo()
ins = rlinspect.attach(algo)
for _ in range(7):
    algo.train()
"""
GAMES = """
import rlinspect
from tests.checks.records import duel
from tests.support.packets import inspector_of
names = ["main", "<i>snapshot</i>", "random"]
ins = inspector_of(duel(n, names[n % 3], names[n // 3 % 3], n % 5 - 1) for n in range(90))
"""


def test_from_an_iteration_to_its_episodes_and_from_a_finding_to_its_evidence(lab):
    lab.page.set_viewport_size(LAPTOP)
    lab.run(FROZEN)
    lab.run("%rlinspect --view training")
    view = lab.root.get_by_role("tabpanel", name="Training")
    expect(view.locator(".annotation-text").nth(2)).to_have_text("KL divergence")
    lab.type(view.get_by_label("A figure to add"), "max.obs[2]")
    lab.page.keyboard.press("Enter")
    expect(view.locator(".annotation-text").last).to_have_text("max.obs[2]")
    view.get_by_label("Remove").select_option("policy loss")
    expect(view.locator(".annotation-text")).to_have_count(6)
    lab.click_point(view.locator(".scatterlayer .point").nth(2))
    expect(view).to_contain_text("Iteration 3")
    lab.snap("training")
    view.get_by_role("button", name="Select its").click()
    expect(lab.root.locator(".rli-selected").first).to_contain_text("episodes selected")
    assert lab.value("all(3 in e.to_dataframe()['iteration'].values for e in ins.selection)")

    lab.button("1 finding").click()
    view = lab.root.get_by_role("tabpanel", name="Findings")
    expect(view.locator(".rli-finding")).to_contain_text(
        "The policy of default_policy does not move"
    )
    expect(view.locator(".ytitle")).to_have_text("change in the weights")
    lab.snap("findings")
    lab.button("Mute").click()
    expect(lab.button("no findings")).to_be_visible()
    lab.button("Unmute not-learning").click()
    expect(view.locator(".rli-finding")).to_be_visible()


def test_a_cell_of_the_win_matrix_opens_its_games(lab):
    lab.page.set_viewport_size(LAPTOP)
    lab.run(GAMES)
    lab.run("%rlinspect --view matchups")
    cell = lab.root.get_by_role("button", name="main against <i>snapshot</i>")
    wins, draws, losses = lab.value(
        "ins.episodes.matchups().query('module == \"main\"').iloc[0, 3:].astype(int).tolist()"
    )
    expect(cell).to_contain_text(f"{wins}–{draws}–{losses}")
    lab.snap("matchups")
    cell.click()
    expect(lab.root).to_contain_text(f"{wins + draws + losses} episodes selected")
