import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=90_000)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def new_page(browser):
    """Open a page in a fresh profile. A script's error, or a request to any other host, fails the test."""
    errors = []
    own = ("http://127.0.0.1:", "data:", "blob:", "about:")

    def watch(opened):
        opened.on("pageerror", errors.append)
        opened.on("request", lambda request: request.url.startswith(own) or errors.append(request.url))

    with ExitStack() as contexts:

        def open_page():
            context = contexts.enter_context(browser.new_context(viewport={"width": 1280, "height": 800}))
            context.set_default_timeout(90_000)
            context.on("page", watch)
            return context.new_page()

        yield open_page
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()
