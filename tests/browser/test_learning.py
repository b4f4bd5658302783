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


def test_a_finding_at_the_first_iteration_is_labelled_clear_of_the_title(lab):
    lab.page.set_viewport_size(LAPTOP)
    lab.run("""
import gymnasium as gym, rlinspect
from tests.support.configs import ppo
class Overflowing(gym.wrappers.TransformObservation):
    def __init__(self, _):
        env = gym.make("CartPole-v1")
        super().__init__(env, lambda obs: obs * 3, gym.spaces.Box(-0.1, 0.1, (4,)))
ins = rlinspect.attach(algo := ppo(Overflowing).build_algo())
for _ in range(3):
    algo.train()
ins.dashboard.show("training")
ins""")
    view = lab.root.get_by_role("tabpanel", name="Training")
    expect(view.locator(".textpoint").first).to_contain_text("space")
    label, title, legend, plot = (
        view.locator(part).first.bounding_box()
        for part in (".textpoint", ".annotation-text", ".legendtext", ".rli-plot")
    )
    lab.snap("early-finding")
    assert legend["y"] + legend["height"] <= label["y"] <= title["y"] - label["height"]
    assert plot["x"] <= label["x"] <= plot["x"] + plot["width"] - label["width"]
