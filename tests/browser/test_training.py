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
