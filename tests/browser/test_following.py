"""A job in another process, followed until it dies."""

from playwright.sync_api import expect

from tests.support.local_ray import ROOT

JOB = """
import sys, gymnasium as gym, rlinspect
env = rlinspect.record(gym.make("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3"), path=sys.argv[1])
for _ in range(30):
    env.reset()
    while not any(env.step(env.action_space.sample())[2:4]):
        pass
sys.stdin.readline()
env.reset()
for action in (0, 1, 2, 3, 99):
    env.step(action)
"""


def test_from_a_live_job_to_the_step_that_it_died_on(lab, tmp_path):
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.run(f"""
import subprocess, sys, rlinspect
from rlinspect.disk.folder import claimed
claimed(path := {str(tmp_path)!r})
job = subprocess.Popen([sys.executable, "-c", {JOB!r}, path], stdin=-1, stderr=subprocess.DEVNULL)
""")
    lab.run("ins = rlinspect.load(path, follow=True)\nins")
    header = lab.root.locator(".rli-header")
    expect(header).to_contain_text("30")
    expect(header).to_contain_text("Taxi")
    expect(header.locator(".rli-badge:visible")).to_have_text("live")
    lab.page.screenshot(path=ROOT / "test-results" / "following_live.png")

    lab.value("job.communicate()")
    expect(header.locator(".rli-badge:visible")).to_have_text("dead")
    expect(lab.root.locator(".rli-notice")).to_contain_text("The job did not finish. KeyError: 99")
    lab.root.get_by_role("tab", name="Findings").click()
    crash = lab.root.locator(".rli-finding", has_text="crash")
    expect(crash).to_be_visible()
    lab.page.screenshot(path=ROOT / "test-results" / "following_dead.png")
    crash.get_by_role("button", name="Open the step").click()
    expect(lab.root.locator(".rli-position")).to_have_text("step 4 of 4")
    remark = lab.root.locator(".rli-panel .rli-error")
    expect(remark).to_contain_text("at step 4, on the action 99")
    remark.locator("summary").click()
    expect(remark.locator("pre")).to_contain_text("taxi.py")
    expect(remark.locator("pre")).to_be_visible()
    remark.scroll_into_view_if_needed()
    lab.value("ins.detach()")
