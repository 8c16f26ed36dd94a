"""Each test gets its own coordinator, and pages that are logged in to it."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from lab import PATIENCE_S, Lab, chromium

expect.set_options(timeout=PATIENCE_S * 1000)


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="session")
def browser(playwright):
    return chromium(playwright)


@pytest.fixture
def lab(tmp_path):
    lab = Lab(Path(os.environ["LANTERN_PROGRAMS"]), tmp_path)
    try:
        lab.open()
        yield lab
    finally:
        lab.close()


@pytest.fixture
def agent(lab):
    """The home of the agent firefly, which is online."""
    lab.add_agent()
    return lab.agent


@pytest.fixture
def visit(browser, lab):
    """Opens a page with these options. A script's error on it fails the test."""
    contexts, errors = [], []

    def open_page(path="/", browser=browser, **options):
        contexts.append(browser.new_context(**options))
        contexts[-1].set_default_timeout(PATIENCE_S * 1000)
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        if path:
            page.request.get(lab.cli("dashboard"), max_redirects=0)
            page.goto(lab.url(path))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
