from playwright.sync_api import expect

SETUP = """
import rlinspect
from tests.support.configs import ppo
algo = ppo("CartPole-v1", batch=100).build_algo()
ins = rlinspect.attach(algo)
ins
"""


def test_the_training_bar(lab):
    root = lab.root
    status, facts = root.locator(".rli-run-status"), root.locator(".rli-run-facts")
    lab.run(SETUP)
    expect(lab.button("Pause")).to_be_disabled()
    lab.button("Train").click()
    expect(facts).to_contain_text("mean return")
    lab.button("Pause").click()
    expect(status).to_have_text("Paused")
    done = lab.value("algo.iteration")
    lab.button("Step").click()
    expect(facts).to_contain_text(f"{done + 1} iterations")
    expect(status).to_have_text("Paused")
    assert lab.value("algo.iteration") == done + 1
    lab.button("Resume").click()
    expect(status).to_have_text("Running")
    lab.button("Stop").click()
    expect(status).to_have_text("Stopped")

    lab.run("ins.train()", wait=False)
    expect(facts).to_contain_text("interrupt the kernel to stop")
    expect(lab.page.get_by_text("Run: running")).to_contain_text("mean return")
    lab.page.evaluate("window.jupyterapp.commands.execute('notebook:interrupt-kernel')")
    expect(status).to_have_text("Interrupted")
    expect(lab.page.get_by_text("Run: interrupted")).to_be_visible()

    root.get_by_label("Iterations to train").fill("2")
    lab.page.keyboard.press("Enter")
    expect(status).to_have_text("Finished")
    expect(facts).to_contain_text("2 of 2 iterations")

    lab.run("(run := ins.train(1))")
    expect(lab.page.get_by_text("Run: finished, 1 of 1")).to_have_count(1)
    lab.run("run")
    expect(lab.page.get_by_text("Run: finished, 1 of 1")).to_have_count(2)

    lab.run("_ = ins.foreach_env(lambda env: setattr(env, 'tau', None))")
    lab.button("Train").click()
    expect(status).to_have_text("Failed")
    expect(root.locator(".rli-run-error summary")).to_contain_text("Training raised TypeError")
    root.scroll_into_view_if_needed()


def test_a_slow_tab_says_that_it_lags(lab):
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.run(SETUP)
    note, bar = lab.root.locator(".rli-lagging"), lab.root.locator(".rli-tab-bar")
    expect(lab.button("Train")).to_be_visible()
    expect(note).to_be_hidden()
    height = bar.bounding_box()["height"]
    # By this measure, any tab is slow.
    lab.run(
        "from rlinspect.widgets import pacing\nshare, pacing._MAX_SHARE = pacing._MAX_SHARE, 1e-9"
    )
    try:
        lab.button("Train").click()
        expect(note).to_be_visible()
        assert bar.bounding_box()["height"] == height
        assert note.evaluate("note => note.scrollWidth <= note.clientWidth")
        lab.button("Stop").click()
        expect(lab.root.locator(".rli-run-status")).to_have_text("Stopped")
        expect(note).to_be_hidden()
    finally:
        lab.run("pacing._MAX_SHARE = share")
