import contextlib
import re
import shutil
from urllib.parse import urlparse

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.pages import Widget
from tests.browser.servers import PATIENCE, serving

VOILAS_OWN = "https://cdn.jsdelivr.net/npm/@fortawesome/"
OURS = re.compile(r"blob:|srcdoc|widget|start\.js", re.IGNORECASE)  # where our code lives in a page
SLOW_START = (
    "[anywidget] Failed to initialize model."  # its own complaint on a busy machine, which we survive
)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture(scope="module")
def voila(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("voila"), "--app") as server:
        yield server


@pytest.fixture
def once_the_page_is_gone():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def page(browser, tmp_path, once_the_page_is_gone):
    """A page that reaches nothing but localhost, and fails the test if our code tries, or logs an error."""
    context = browser.new_context(viewport={"width": 1280, "height": 1100})
    context.set_default_timeout(PATIENCE * 1000)
    troubles = []

    def refuse(route):
        if not route.request.url.startswith(VOILAS_OWN):
            troubles.append(f"a request to {route.request.url}")
        route.abort()

    def logged(text, place):
        if OURS.search(f"{text} {place}") and text != SLOW_START:
            troubles.append(f"{text} at {place}")

    context.route(lambda url: url.startswith("http") and urlparse(url).hostname != "localhost", refuse)
    page = context.new_page()
    page.on("console", lambda entry: entry.type == "error" and logged(entry.text, entry.location["url"]))
    page.on("pageerror", lambda error: logged(error.message, error.stack))
    yield page
    page.screenshot(path=tmp_path / "last.png")
    seen = list(troubles)
    context.close()
    assert not seen


@pytest.fixture
def in_lab(lab, once_the_page_is_gone):
    @once_the_page_is_gone.callback  # a page that loses its kernel logs errors
    def end_kernels():
        for session in lab.ask("sessions"):
            lab.ask(f"sessions/{session['id']}", "DELETE")

    return lab


@pytest.fixture(params=["in_lab", "voila"])
def ui(request, page):
    """The widget as `workbench lab` opens it, with no click at all, in each of its two forms."""
    server = request.getfixturevalue(request.param)
    notebook = "lab/tree/workbench-notebooks/workbench.ipynb" if request.param == "in_lab" else ""
    page.goto(f"{server.address}/{notebook}?token={server.token}&reset")
    widget = Widget(page.locator(".wb-workbench"), server.folder)
    widget.expect_drawn()
    return widget
