"""Lessons that are opened from the widget, run, saved, and opened again without their kernel."""

import json
from urllib.parse import urlparse

import pytest
from playwright.sync_api import expect

from tests.browser.servers import PATIENCE

pytestmark = pytest.mark.browser
LESSON = "workbench-notebooks/3-gather-as-a-view.ipynb"
CHOICE = "[0, 1, 3, 6, 10, 15]"


@pytest.fixture
def page(browser, once_the_page_is_gone):
    """Unlike the usual one, it lets JupyterLab log that the saved widgets are gone."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.route(
            lambda url: urlparse(url).hostname not in ("localhost", None), lambda route: route.abort()
        )
        yield context.new_page()


def open_lesson(page, lab, path):
    page.set_viewport_size({"width": 1280, "height": 9000})  # so that every cell is drawn
    page.goto(f"{lab.address}/lab/tree/{path}?token={lab.token}&reset")
    expect(page.get_by_text("Python 3 (ipykernel) | Idle")).to_be_visible()


def run_cell(page, text):
    page.locator(".jp-CodeCell", has_text=text).locator(".jp-InputPrompt").first.click()
    page.keyboard.press("Control+Enter")


def visible(page, text):
    return page.locator(".jp-OutputArea").get_by_text(text).filter(visible=True)


def test_the_first_screen_leads_to_the_first_lesson(page, in_lab):
    """It has its own page, because ipywidgets throws if a notebook is closed before it has a kernel."""
    page.goto(f"{in_lab.address}/lab/tree/workbench-notebooks/workbench.ipynb?token={in_lab.token}&reset")
    page.get_by_role("button", name="the lessons", exact=True).click()
    expect(page.get_by_role("tab", name="1-five-minutes.ipynb", selected=True)).to_be_visible()
    expect(page.get_by_role("heading", name="five minutes")).to_be_visible()


def test_a_saved_lesson_keeps_its_predictions_and_pictures(page, in_lab):
    open_lesson(page, in_lab, LESSON)
    for cell in ("gpu := GPU()", "def lattice", "loops_question = "):
        run_cell(page, cell)
    page.get_by_label(CHOICE).check()
    expect(page.get_by_text("(your prediction)")).to_be_attached()
    for cell in ("def find_loops", "def rewrite"):
        run_cell(page, cell)
    expect(page.get_by_label(CHOICE)).to_be_disabled()
    page.get_by_label("indices").fill("20 15 10 5")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Saved with indices = 20 15 10 5")).to_be_attached()
    expect(visible(page, "Saved with")).to_have_count(0)
    with page.expect_response(lambda reply: reply.request.method == "PUT" and LESSON in reply.url):
        page.locator("[data-command='docmanager:save']").click()
    saved = in_lab.folder / LESSON

    handed_in = json.loads(saved.read_text("utf-8"))
    handed_in["metadata"]["from"] = "a student"  # so that its signature is unknown, and it is not trusted
    (in_lab.folder / "handed-in.ipynb").write_text(json.dumps(handed_in))
    (in_lab.folder / "trusted.ipynb").write_bytes(saved.read_bytes())  # which opens with a new kernel
    for name in ("trusted.ipynb", "handed-in.ipynb"):
        open_lesson(page, in_lab, name)
        for text in (f"{CHOICE} (your prediction)", "Well predicted", "Saved with indices = 20 15 10 5"):
            expect(visible(page, text)).to_have_count(1)
        expect(page.locator(".jp-OutputArea img[src^='data:']").filter(visible=True)).to_have_count(2)
        expect(page.get_by_text("Loading widget")).to_have_count(0)
        expect(visible(page, "Error displaying widget")).to_have_count(0)
        page.screenshot(path=in_lab.folder / f"{name}.png")
