import os

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.lab import Lab, find_chromium, jupyter_server, launch
from tests.support.local_ray import ROOT

expect.set_options(timeout=40_000)


# Not for the whole session: Playwright keeps an event loop running, which other tests need.
@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        chromium = find_chromium(playwright)
        if chromium is None:
            stop = pytest.fail if os.environ.get("RLINSPECT_REQUIRE_BROWSER") else pytest.skip
            stop(
                "No Chromium found: put one on PATH, or run `.venv/bin/playwright install chromium`."
            )
        yield launch(playwright, chromium)


# One for all tests: loading JupyterLab and importing Ray take longer than most of them.
@pytest.fixture(scope="package")
def shared_lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with jupyter_server(folder) as (address, token):
        lab = Lab(browser, folder, address, token)
        yield lab
        lab.close()


@pytest.fixture
def lab(shared_lab, request):
    """An empty notebook. Its last screen is saved in test-results/."""
    lab = shared_lab
    lab.reset()
    yield lab
    lab.page.screenshot(path=ROOT / "test-results" / f"{request.node.name}.png")
    failures = lab.page.locator(".rli-failure:visible").all_inner_texts()
    assert not failures
    assert not lab.outside_requests
    assert not lab.page_errors
