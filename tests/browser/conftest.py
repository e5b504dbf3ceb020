import contextlib
import re
import shutil
from types import SimpleNamespace
from urllib.parse import urlparse

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.pages import Widget
from tests.browser.servers import PATIENCE, serving
from tests.widgets.models import stack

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


@pytest.fixture
def once_the_page_is_gone():
    with contextlib.ExitStack() as stack:
        yield stack


@contextlib.contextmanager
def watched_page(browser):
    """A page that reaches nothing but localhost, and a list of what our code tried or logged as an error."""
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
    with context:
        yield page, troubles


@pytest.fixture
def page(browser, tmp_path, once_the_page_is_gone):
    with watched_page(browser) as (page, troubles):
        yield page
        page.screenshot(path=tmp_path / "last.png")
        assert not troubles


@pytest.fixture
def in_lab(lab, once_the_page_is_gone):
    @once_the_page_is_gone.callback  # a page that loses its kernel logs errors
    def end_kernels():
        for session in lab.ask("sessions"):
            lab.ask(f"sessions/{session['id']}", "DELETE")

    return lab


@pytest.fixture(scope="module", params=["lab", pytest.param("app", marks=pytest.mark.slow)])
def opened(request, browser, tmp_path_factory):
    """The widget as `workbench lab` opens it, with no click at all, in each of its two forms."""
    is_lab = request.param == "lab"
    with (
        serving(tmp_path_factory.mktemp(request.param), *["--app"] * (not is_lab)) as server,
        watched_page(browser) as (page, troubles),
    ):
        stack(1, padding=12).save(server.folder / "small.onnx")
        notebook = "lab/tree/workbench-notebooks/workbench.ipynb" * is_lab
        page.goto(f"{server.address}/{notebook}?token={server.token}")
        widget = Widget(page.locator(".wb-workbench"), server.folder)
        widget.expect_drawn()
        yield SimpleNamespace(widget=widget, server=server, is_lab=is_lab, troubles=troubles)


@pytest.fixture
def ui(opened, tmp_path):
    """The shared widget, with a small model that has just been opened."""
    opened.troubles.clear()
    opened.widget.start_over("small.onnx")
    yield opened.widget
    opened.widget.page.screenshot(path=tmp_path / "last.png")
    assert not opened.troubles
