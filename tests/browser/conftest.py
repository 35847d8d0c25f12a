import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=90_000)


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def browser(playwright):
    return playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def firefox(playwright):
    """The system's own Firefox, driven through WebDriver BiDi."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    launched = playwright.firefox.launch(channel="moz-firefox", executable_path=path)
    yield launched
    launched.close()


@pytest.fixture
def new_page():
    """Open a page in a fresh profile. A script's error, or a request to any other host, fails the test."""
    errors = []
    own = ("http://127.0.0.1:", "data:", "blob:", "about:")

    def watch(opened):
        opened.on("pageerror", errors.append)
        opened.on("request", lambda request: request.url.startswith(own) or errors.append(request.url))

    with ExitStack() as contexts:

        def open_in(browser):
            context = contexts.enter_context(browser.new_context(viewport={"width": 1280, "height": 800}))
            context.set_default_timeout(90_000)
            context.on("page", watch)
            return context.new_page()

        yield open_in
    assert errors == []


@pytest.fixture
def page(browser, new_page):
    return new_page(browser)
