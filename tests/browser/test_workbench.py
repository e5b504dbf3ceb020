"""One module, so that the two servers start once."""

import re
import urllib.error
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browser.pages import Widget, choose, run_notebook, write_notebook
from tests.browser.servers import Server, serving
from tests.helpers import run
from tests.widgets.models import stack

pytestmark = pytest.mark.browser


def test_the_main_job(ui, tmp_path):
    """Move the slider, run, see graph and plots, export; and the exported file runs."""
    expect(ui.chosen("before")).to_have_attribute("data-mark", "removed")
    expect(ui.chosen("after")).to_contain_text("FlashDecode")
    slider = ui.card("flash-decoding").locator(".noUi-base")
    slider.click(position={"x": slider.bounding_box()["width"] / 2, "y": 1})
    readout = ui.root.get_by_label("splits, typed")
    expect(readout).to_have_value(re.compile(r"^\d+$"))
    splits = int(readout.input_value())
    expect(ui.chosen("after")).to_contain_text(f"splits = {splits}")

    ui.root.get_by_label("past_sequence_length").fill("63")
    ui.page.keyboard.press("Control+Enter")
    expect(ui.root.locator(".wb-details")).to_contain_text("past_sequence_length=63")
    expect(ui.button("Run")).to_be_visible()
    expect(ui.status).to_contain_text("Accurate")
    for plot in ("latency", "errors", "splits"):
        expect(ui.plot(plot)).to_be_visible()
        assert ui.plot(plot).evaluate("image => image.decode().then(() => image.naturalWidth)") > 400

    ui.card("gather-rewrite").get_by_role("checkbox").uncheck()
    expect(ui.status).to_contain_text("Stale")
    expect(ui.plot("latency")).to_have_css("opacity", "0.35")
    ui.button("Export…").click()
    expect(ui.root.locator(".wb-preview")).to_contain_text("Not verified")
    ui.button("Undo").click()
    expect(ui.root.locator(".wb-preview")).to_contain_text(re.compile("^Verified.*workbench.session"))
    expect(ui.plot("latency")).to_have_css("opacity", "1")

    ui.button("Save").click()
    expect(ui.root.locator(".wb-export")).to_contain_text("Saved")
    (saved,) = ui.folder.rglob("decoder-tuned.onnx")
    original = wb.load("sample:decoder")
    feed = wb.make_inputs(original, {"past_sequence_length": 20})
    np.testing.assert_allclose(run(wb.load(saved), **feed)[0], run(original, **feed)[0], rtol=0, atol=1e-4)
    assert wb.Recipe.load(saved).passes[0].splits == splits

    with ui.page.expect_download() as download:
        ui.button("Download").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.read("decoder-tuned.onnx") == saved.read_bytes()
        assert "decoder-tuned-export/latency.png" in archive.namelist()


@pytest.mark.parametrize("ui", ["voila", pytest.param("in_lab", marks=pytest.mark.slow)], indirect=True)
def test_editing_the_passes_and_reading_the_graph(ui):
    ui.add_pass("cleanup")
    expect(ui.passes).to_have_text(["flash-decoding", "gather-rewrite", "zero-point", "cleanup"])
    ui.button("Apply cleanup earlier").click()
    expect(ui.passes).to_have_text(["flash-decoding", "gather-rewrite", "cleanup", "zero-point"])
    ui.button("Remove zero-point").click()
    expect(ui.passes).to_have_text(["flash-decoding", "gather-rewrite", "cleanup"])

    # By keyboard, which must not reach the notebook's own shortcuts nor lose its place at a redraw.
    ui.enter("splits, typed", 7)
    expect(ui.chosen("after")).to_contain_text("splits = 7")
    handle = ui.card("flash-decoding").get_by_role("slider")
    handle.focus()
    for key, splits in (("ArrowRight", 8), ("Control+z", 7), ("Control+Shift+z", 8)):
        ui.page.keyboard.press(key)
        expect(ui.chosen("after")).to_contain_text(f"splits = {splits}")
    expect(handle).to_be_focused()

    ui.button("Open FlashDecode").click()
    expect(ui.graph("after").locator(".graph-node", has_text="Exp").first).to_be_attached()
    expect(ui.graph("after").get_by_title("Back")).to_be_visible()

    steps = wb.load("sample:decoder").apply("gather-rewrite").steps
    declined, rewritten = steps[0].declined[0].node, steps[0].rewritten[-1].node
    rows = ui.root.locator(".wb-change")
    rows.get_by_title(declined, exact=True).click()
    for side in ("before", "after"):
        ui.expect_in_sight(side, declined)
        expect(ui.chosen(side)).to_have_attribute("data-mark", "declined")
    row = rows.filter(has=ui.page.get_by_title(rewritten, exact=True)).first
    row.get_by_text("Leave out").click()
    expect(row).to_contain_text("You left it out")
    expect(ui.graph("after").locator(f'[data-name="{rewritten}"]')).to_have_attribute("data-mark", "declined")

    ui.root.get_by_label("Find").fill("matmulnbits")
    expect(ui.chosen("before")).to_contain_text("MatMulNBits")
    ui.root.get_by_label("Find").press("Enter")
    expect(ui.root.locator(".wb-found")).to_contain_text("2/")
    ui.root.get_by_label("Colour").select_option("weight size")
    expect(ui.chosen("before")).to_have_attribute("style", re.compile("--fill: #"))
    ui.button("Properties").click()
    expect(ui.graph("before").locator("#sidebar")).to_contain_text("com.microsoft")

    ui.open("<img src=x>.onnx")
    expect(ui.status.get_by_role("alert")).to_contain_text("<img src=x>.onnx: No such file")
    expect(ui.button("decoder")).to_be_visible()


@pytest.mark.slow
def test_a_thirty_layer_model_and_cancel_during_its_run(ui):
    ui.open(stack(30).save(ui.folder / "stack.onnx"))
    expect(ui.pane("before")).to_contain_text(re.compile(r"\d+ of 2,\d\d\d nodes"))
    expect(ui.card("flash-decoding")).to_contain_text("30 rewritten")
    ui.root.get_by_label("Find").fill("layer29/softmax")
    ui.expect_in_sight("before", "layer29/softmax")
    expect(ui.chosen("after")).to_contain_text("FlashDecode")
    assert ui.graph("before").locator(".graph-node").count() < 200
    ui.graph("before").locator('[data-name="layer29/mix"]').click()
    expect(ui.root.locator(".wb-detail")).to_contain_text("layer29/mix")

    ui.enter("length", 4096)
    ui.button("Run").click()
    expect(ui.status.get_by_role("progressbar")).to_have_attribute("aria-valuenow", re.compile("[1-9]"))
    ui.root.get_by_role("checkbox", name="flash-decoding").uncheck()  # the widget still answers
    expect(ui.chosen("after")).to_have_attribute("data-name", "layer29/mix")
    ui.button("Cancel").click()
    expect(ui.status).to_contain_text("Cancelled")
    expect(ui.button("Run")).to_be_visible()


@pytest.mark.slow
@pytest.mark.parametrize("ui", ["in_lab"], indirect=True)
def test_a_reload_of_the_page_keeps_the_work(ui):
    ui.enter("splits, typed", 3)
    expect(ui.chosen("after")).to_contain_text("splits = 3")
    ui.page.reload()
    expect(ui.chosen("after")).to_contain_text("splits = 3")


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize("form", ["lab", "voila"])
def test_the_server_wants_its_token(form, request):
    server = request.getfixturevalue(form)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        Server(server.address, "", server.folder).ask("kernels/00000000-0000-0000-0000-000000000000")


@pytest.mark.slow
@pytest.mark.parametrize("ui", ["voila"], indirect=True)
def test_a_decoder_says_the_same_before_and_after(ui):
    ui.button("Text").click()
    ui.enter("prompt", "5 900 17")
    expect(ui.root.locator(".wb-agreement")).to_contain_text("The same 32 tokens.")
    expect(ui.root.locator(".wb-said")).to_contain_text(["5 900 17"] * 2)
    ui.button("Stop").click()
    expect(ui.root.locator(".wb-generation")).to_contain_text("Cancelled.")
