from playwright.sync_api import expect

TRAIN = """
import rlinspect
from tests.support.configs import ppo
from tests.support.envs import Walk
algo = ppo(Walk, {"bound": 0.99}, batch=200).build_algo()
ins = rlinspect.attach(algo)
for _ in range(3):
    algo.train()
"""


def test_from_a_batch_row_and_from_a_finding_to_the_step(lab):
    root = lab.root
    lab.run(TRAIN)
    lab.run("%rlinspect --view batches")
    view = root.get_by_role("tabpanel", name="Batches")
    expect(view.locator(".gtitle").last).to_contain_text("Explained variance")
    view.get_by_label("Batch", exact=True).select_option(label="iteration 2")
    histogram, zoomed = view.locator(".js-plotly-plot").first, "p => !p._fullLayout.xaxis.autorange"
    lab.drag(histogram, (0.2, 0.2), (0.5, 0.8))
    lab.page.wait_for_function(zoomed, arg=histogram.element_handle())
    view.get_by_role("gridcell", name="raw_advantages").click()
    expect(view.locator(".xtitle").first).to_have_text("raw_advantages")
    assert not histogram.evaluate(zoomed)
    view.get_by_label("Filter the rows").fill("t == 4 and kind == 'step'")
    lab.page.keyboard.press("Enter")
    rows = "ins.batches[1].to_dataframe().query('t == 4 and kind == \"step\"')"
    expect(view).to_contain_text(f"of {lab.value(f'len({rows})')} rows")
    lab.snap("batches")
    view.locator("tbody").last.locator("tr").nth(1).click()

    panel = root.locator(".rli-panel:visible")
    expect(panel).to_contain_text(lab.value(f"{rows}['episode_id'].iloc[1][:8]"))
    expect(panel.locator(".rli-position")).to_contain_text("step 4 of")
    shown = (
        panel.locator(".rli-leaf", has_text="advantage")
        .locator(".rli-value")
        .get_attribute("title")
    )
    assert lab.value(f"bool({rows}['advantages'].iloc[1] == float({shown!r}))")
    expect(panel.locator(".infolayer text", has_text="now.value")).to_be_visible()

    lab.button("In Episodes").click()
    expect(root.get_by_role("tabpanel", name="Episodes")).to_contain_text("step 4 of")
    assert lab.value("ins.selection[0].id") == lab.value(f"{rows}['episode_id'].iloc[1]")

    lab.button("1 finding").click()
    expect(root.locator(".rli-finding")).to_contain_text("outside-space")
    lab.button("Open the step").click()
    episode_id, t = lab.value("ins.check()[0].steps[['episode_id', 't']].to_numpy().tolist()[0]")
    expect(panel).to_contain_text(episode_id[:8])
    expect(panel.locator(".rli-position")).to_contain_text(f"step {t} of")
