from playwright.sync_api import expect

from tests.browser.keyboard import keyboard_faults

LAPTOP = {"width": 1366, "height": 768}
LIVE = """
import rlinspect
from tests.support.configs import {make}
algo = {make}("{env}", {size}).build_algo()
ins = rlinspect.attach(algo)
algo.train()
parent = ins.episodes.best()[0]
ins.dashboard.show_step(parent.id, 3)
ins
"""
PAIRS = """
import rlinspect
balancing, falling = (
    rlinspect.rollout(lambda obs: int(obs[2] + gain * obs[3] > 0), env="CartPole-v1", max_steps=120)
    for gain in (0.5, 0.01)
)
comparison = balancing.compare(falling, ("<b>new</b>", "old"))
ins = rlinspect.browse(comparison)
ins
"""


def test_render_explain_take_over_hand_back_and_add(lab):
    lab.page.set_viewport_size(LAPTOP)
    lab.run(LIVE.format(make="dqn", env="CartPole-v1", size="steps=80"))
    panel = lab.root.locator(".rli-panel")
    lab.button("Render").click()
    expect(panel).to_contain_text("step 3; 400 × 600 × 3")
    lab.button("Explain").click()
    expect(panel.locator(".barlayer .point")).to_have_count(4)
    panel.get_by_label("Explain the").select_option("value")
    expect(panel).to_contain_text("3, target='value')")
    lab.snap("explain")

    lab.button("Branch here").click()
    expect(panel).to_contain_text("Branch from step 3, now at step 3")
    other = 1 - lab.value("int(parent.actions[3])")
    lab.page.keyboard.press(str(other))
    lab.page.keyboard.press("ArrowRight")
    line = panel.locator(".rli-branch code")
    expect(line).to_contain_text(f"3, [{other}, 1], max_steps=2)")
    assert keyboard_faults(lab) == []
    lab.button("Hand back to the policy").click()
    expect(line).to_contain_text(f"3, [{other}, 1])")
    # The line gives the branch that is shown.
    length = lab.value(f"len({line.inner_text()}[0])")
    expect(panel).to_contain_text(f"ended at step {length}")
    expect(lab.button("Jump to step 3, where they part")).to_be_visible()
    lab.button("Sample 30 branches").click()
    expect(panel.locator(".boxlayer .point")).to_have_count(30)
    lab.button("Add to the replay buffer").click()
    expect(panel).to_contain_text(f"{length} steps were added")
    assert lab.value("int((ins.replay.to_dataframe()['phase'] == 'offline').sum())") == length
    lab.button("Render").click()
    expect(panel.locator(".rli-card img:visible")).to_have_count(2)
    lab.snap("branch")
    lab.button("Close").click()
    expect(lab.button("Branch here")).to_be_visible()


def test_sliders_set_a_continuous_action(lab):
    lab.page.set_viewport_size(LAPTOP)
    lab.run(LIVE.format(make="ppo", env="Pendulum-v1", size="batch=200").replace(", 3)", ", 0)"))
    lab.button("Branch here").click()
    slider = lab.root.get_by_role("slider", name="action[0]")
    slider.press("End")
    slider.press("Enter")
    slider.press("Home")
    lab.button("Take this action").click()
    expect(lab.root.locator(".rli-branch code")).to_contain_text("0, [[2.0], [-2.0]], max_steps=2)")
    lab.snap("sliders")


def test_a_pair_plays_on_one_cursor_from_where_it_parts(lab):
    lab.page.set_viewport_size(LAPTOP)
    lab.run(PAIRS)
    view = lab.root.get_by_role("tabpanel", name="Pairs")
    expect(view).to_contain_text("On 10 shared seeds, <b>new</b> less old is")
    t = lab.value("int(comparison.pairs.nlargest(1, 'difference')['diverges_at'].item())")
    lab.button("Render").click()
    lab.button(f"Jump to step {t}, where they part").click()
    expect(view.locator(".rli-position")).to_contain_text(f"step {t} of")
    expect(view.locator(".rli-stale")).to_have_count(0)
    expect(view.locator(".rli-card img:visible")).to_have_count(2)
    did = view.locator(".rli-did").all_inner_texts()
    assert sorted(did) == ["action 0; reward 1", "action 1; reward 1"]
    assert keyboard_faults(lab) == []
    lab.snap("pairs")
