from playwright.sync_api import expect

from tests.browser.keyboard import keyboard_faults
from tests.offline.marked import write_json

ATTACH = """
import rlinspect
from tests.offline.marked import marks, old_stack
algo = old_stack([{a!r}, {b!r}]).build_algo()
ins = rlinspect.attach(algo)
ins
"""


def test_read_then_add_open_and_remove(lab, tmp_path):
    root = lab.root
    a, b = write_json(tmp_path / "a.json", 1), write_json(tmp_path / "b.json", 2)
    d = write_json(tmp_path / "d.json", 4, episodes=20)
    lab.run(f"import rlinspect\nrlinspect.read({d!r})")
    expect(root.locator(".rli-header")).to_contain_text("d.json")
    expect(root).to_contain_text("20 episodes")

    lab.run(ATTACH.format(a=a, b=b))
    expect(root.locator(".rli-empty:visible")).to_contain_text("in the Datasets tab")
    root.get_by_role("tab", name="Datasets").click()
    sources = root.get_by_label("Table of datasets").locator("tbody tr")
    expect(sources).to_have_count(2)
    path = root.get_by_label("Path of a dataset to add")
    path.fill(d)
    path.press("x")
    path.press("Enter")
    expect(root.locator(".rli-failure")).to_contain_text("Did you mean 'd.json'?")
    path.fill(d)
    lab.button("Add").dblclick()
    expect(sources).to_have_count(3)

    # A dataset that the filter hides cannot be removed.
    sources.first.click()
    lab.type(root.get_by_label("Filter the datasets"), "orign == 'added'")
    lab.page.keyboard.press("Tab")
    expect(root.get_by_text("Click a dataset to see")).to_be_visible()
    lab.type(root.get_by_label("Filter the datasets"), "")
    expect(sources).to_have_count(3)
    sources.first.click()
    lab.button("Remove dataset").click()
    expect(sources).to_have_count(2)
    assert lab.value("sorted(marks(ins, algo, 3))") == [2, 4]

    sources.last.click()
    view = root.locator(".rli-datasets-view")
    view.get_by_label("Table of episodes").locator("tbody tr").nth(3).click()
    expect(view.locator(".rli-panel")).to_contain_text("return 40")
    expect(view.locator(".rli-panel .scatterlayer .trace").first).to_be_visible()
    assert keyboard_faults(lab) == []
