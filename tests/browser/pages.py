"""The widget and the notebook, as a user's hands and eyes meet them."""

import contextlib
import re

import nbformat
from playwright.sync_api import expect

NOTE_A_RUN = """root => {
  root.dataset.hasRun = false;
  new MutationObserver((_, observer) => {
    if (![...root.querySelectorAll("button")].some(button => button.textContent.trim() === "Cancel")) return;
    root.dataset.hasRun = true;
    observer.disconnect();
  }).observe(root, { childList: true, characterData: true, subtree: true });
}"""


class Widget:
    def __init__(self, root, folder):
        self.root, self.page, self.folder = root, root.page, folder
        self.status = root.locator(".wb-status")
        self.passes = root.locator(".wb-card-head .widget-checkbox")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def card(self, name):
        return self.root.locator(f".wb-pass-{name}")

    def pane(self, side):
        return self.root.locator(f".wb-pane[data-side={side}]")

    def graph(self, side):
        return self.pane(side).frame_locator("iframe")

    def chosen(self, side):
        return self.graph(side).locator(".chosen")

    def plot(self, name):
        return self.root.locator(f"[data-plot={name}] img")

    def expect_drawn(self):
        expect(self.root.locator(".wb-pane[data-state=drawn]")).to_have_count(2)

    def expect_in_sight(self, side, name):
        """The node is selected, and inside its pane's window."""
        expect(self.chosen(side)).to_have_attribute("data-name", name)
        expect(self.chosen(side)).to_be_in_viewport(ratio=0.9)

    def enter(self, label, value):
        field = self.root.get_by_label(label, exact=True)
        field.fill(str(value))
        field.press("Enter")

    def open(self, source):
        self.root.locator(".wb-model-name").click()
        self.enter("Path or address", source)
        expect(self.root.get_by_label("Path or address")).to_be_hidden()

    def add_pass(self, name):
        menu = self.root.get_by_label("Add a pass")
        menu.select_option(label=menu.locator("option", has_text=re.compile(f"^{name}:")).text_content())

    def start_over(self, source):
        """With this model and the first passes, whatever an earlier test has left."""
        self.open(source)
        expect(self.root.locator(".wb-about")).to_contain_text(source)
        self.root.get_by_label("Add a pass").select_option(label="Start over with the preset default")
        expect(self.card("flash-decoding")).to_contain_text("1 rewritten")
        expect(self.root.get_by_label("splits, typed")).to_have_value("auto")
        self.root.get_by_label("Time each split count too").uncheck()
        self.button("Changes").click()
        self.expect_drawn()

    @contextlib.contextmanager
    def running(self):
        """The block starts a run, whose end is then awaited."""
        # The page does the watching, because a short run can begin and end between two polls.
        self.root.evaluate(NOTE_A_RUN)
        yield
        expect(self.root).to_have_attribute("data-has-run", "true")
        expect(self.button("Run")).to_be_visible()

    def run(self):
        with self.running():
            self.button("Run").click()

    @contextlib.contextmanager
    def window(self, width, height):
        usual = self.page.viewport_size
        self.page.set_viewport_size({"width": width, "height": height})
        try:
            yield
        finally:
            self.page.set_viewport_size(usual)


def write_notebook(path, *cells):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel)
    nbformat.write(notebook, path)
    return path


def run_notebook(page, server, name, *cells):
    """Open a new notebook in JupyterLab and run all its cells."""
    write_notebook(server.folder / name, *cells)
    page.goto(f"{server.address}/lab/tree/{name}?token={server.token}&reset")
    expect(page.get_by_text("| Idle")).to_be_visible()
    choose(page, "Run", "Run All Cells")


def choose(page, menu, *items):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    for item in items:
        page.locator(".lm-Menu-itemLabel").get_by_text(item, exact=True).click()
