"""The widget in notebooks that a user has written."""

import re

import pytest
from playwright.sync_api import expect

from tests.browser.pages import Widget, choose, run_notebook, write_notebook
from tests.browser.servers import serving

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_two_widgets_a_lone_panel_and_the_dark_theme(page, in_lab):
    page.set_viewport_size({"width": 1280, "height": 2800})
    # As on a very busy machine, anywidget's time to start runs out.
    page.add_init_script("""
        const stock = AbortSignal.timeout.bind(AbortSignal);
        AbortSignal.timeout = (ms) => stock(ms === 2000 ? 0 : ms);
    """)
    cells = (
        "import workbench as wb\n(one := wb.Workbench('sample:attention'))",
        "wb.Workbench('sample:detector')",
    )
    run_notebook(page, in_lab, "two.ipynb", *cells, "one.passes")
    one, two = (Widget(page.locator(".wb-workbench").nth(n), in_lab.folder) for n in range(2))
    alone = Widget(page.locator(".wb-passes").nth(2), in_lab.folder)
    expect(two.chosen("before")).to_contain_text("Gather")
    alone.enter("splits, typed", 3)
    expect(one.chosen("after")).to_contain_text("splits = 3")
    expect(two.root.get_by_label("splits, typed")).to_have_value("auto")

    choose(page, "Settings", "Theme", "JupyterLab Dark")
    expect(two.graph("after").locator("body")).to_have_css("background-color", "rgb(17, 17, 17)")
    choose(page, "Settings", "Theme", "JupyterLab Light")
    expect(two.graph("after").locator("body")).not_to_have_css("background-color", "rgb(17, 17, 17)")


def test_two_widgets_in_voila(page, tmp_path):
    cells = ("import workbench as wb", *["wb.Workbench('sample:attention')"] * 2)
    notebook = write_notebook(tmp_path / "two.ipynb", *cells)
    with serving(tmp_path, str(notebook), "--Voila.auto_token=True", program=["voila"]) as server:
        page.goto(f"{server.address}/?token={server.token}")
        one, two = (Widget(page.locator(".wb-workbench").nth(n), server.folder) for n in range(2))
        two.enter("splits, typed", 3)
        expect(two.chosen("after")).to_contain_text("splits = 3")
        expect(one.chosen("after")).to_contain_text("splits = 0")
        page.goto("about:blank")  # before its server goes


def test_the_history_survives_a_restart_of_the_kernel(page, in_lab):
    cell = "import workbench as wb\nui = wb.Workbench('sample:attention', dims={'total_sequence_length': 64})"
    run_notebook(page, in_lab, "history.ipynb", f"{cell}\nui.configure(curve=False)\nui")
    ui = Widget(page.locator(".wb-workbench"), in_lab.folder)
    for splits in (3, 5):
        ui.enter("splits, typed", splits)
        ui.run()

    choose(page, "Kernel", "Restart Kernel and Run All Cells…")
    page.get_by_role("dialog").get_by_role("button", name="Confirm").click()
    expect(ui.root.get_by_label("splits, typed")).to_have_value("auto")
    ui.button("History").click()
    rows = ui.root.locator(".wb-history .wb-scroll tr", has_text="attention")
    for number in range(2):
        rows.nth(number).get_by_role("checkbox").click()
    expect(ui.root.locator(".wb-pair")).to_contain_text(re.compile("splits=3.*splits=5", re.DOTALL))
    rows.nth(1).get_by_text("Restore").click()
    expect(ui.chosen("after")).to_contain_text("splits = 3")
