import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=90_000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """Fails the test on a script's error, or on a request to any other host."""
    faults = []
    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        context.set_default_timeout(90_000)
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        own = ("http://127.0.0.1:", "data:", "blob:")
        opened.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        yield opened
    assert faults == []
