"""The widget as `workbench lab` opens it, in both its forms. The tests of a form share one page."""

import re
import urllib.error
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browser.servers import Server
from tests.helpers import run
from tests.widgets.models import stack

pytestmark = pytest.mark.browser


def test_the_first_screen_makes_the_point(opened):
    """It comes first, since the others change the page."""
    ui = opened.widget
    expect(ui.status).to_contain_text(re.compile(r"Recorded on NVIDIA.*× faster as a CUDA graph"))
    expect(ui.status).to_contain_text("wb.GraphSession(path)")
    if opened.is_lab:
        expect(ui.button("the lessons")).to_be_visible()
    else:
        expect(ui.status.get_by_text("opens the lessons")).to_be_visible()


def test_the_main_job(ui, tmp_path):
    """Move the slider, run, see graph and plots, export; and the exported file runs."""
    ui.open("sample:decoder")
    expect(ui.button("decoder")).to_be_visible()
    ui.root.get_by_label("Time each split count too").check()
    expect(ui.chosen("before")).to_have_attribute("data-mark", "removed")
    expect(ui.chosen("after")).to_contain_text("FlashDecode")
    slider = ui.card("flash-decoding").locator(".noUi-base")
    slider.click(position={"x": slider.bounding_box()["width"] / 2, "y": 1})
    readout = ui.root.get_by_label("splits, typed")
    expect(readout).to_have_value(re.compile(r"^\d+$"))
    splits = int(readout.input_value())
    expect(ui.chosen("after")).to_contain_text(f"splits = {splits}")

    ui.root.get_by_label("past_sequence_length", exact=True).fill("63")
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
    saved = ui.folder / "decoder-tuned.onnx"
    original = wb.load("sample:decoder")
    feed = wb.make_inputs(original, {"past_sequence_length": 20})
    np.testing.assert_allclose(run(wb.load(saved), **feed)[0], run(original, **feed)[0], rtol=0, atol=1e-4)
    assert wb.Recipe.load(saved).passes[0].splits == splits

    with ui.page.expect_download() as download:
        ui.button("Download").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.read("decoder-tuned.onnx") == saved.read_bytes()
        assert "decoder-tuned-export/latency.png" in archive.namelist()


def test_editing_the_passes_and_reading_the_graph(ui):
    ui.open("sample:decoder")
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


def test_an_invalid_field_blocks_the_run_and_says_why(ui):
    ui.run()
    size = ui.root.get_by_label("length", exact=True)
    size.fill("4k")
    ui.button("Run").click()  # with no Enter
    expect(ui.status.get_by_role("alert")).to_have_text(
        "The size of length must be a whole number, not '4k'."
    )
    expect(ui.status).to_contain_text("Stale")
    expect(size).to_have_value("4k")
    size.fill("1,024")
    ui.run()
    expect(ui.root.locator(".wb-details")).to_contain_text("length=1024")


def test_a_double_click_does_what_one_click_does(ui):
    ui.button("History").click()
    rows = ui.root.locator(".wb-history .wb-scroll tr:has(td)")
    ui.run()
    ui.enter("length", 77)
    ui.button("Run").dblclick()
    expect(rows.first).to_contain_text("length=77")
    count = rows.count()
    rows.first.get_by_title("Forget this run").dblclick()
    expect(rows).to_have_count(count - 1)
    ui.button("Bring it back").click()
    expect(rows).to_have_count(count)
    expect(ui.button("Bring it back")).to_be_hidden()

    (mine := ui.folder / "notes.onnx").write_text("mine")
    ui.button("Export…").click()
    ui.root.get_by_label("Save as", exact=True).fill("notes.onnx")
    ui.button("Save").dblclick()
    expect(ui.button("Replace it")).to_be_visible()
    ui.enter("Save as", "small.onnx")
    expect(ui.root.locator(".wb-export").get_by_role("alert")).to_contain_text("is the open model")
    assert mine.read_text() == "mine"


def test_shortcuts_work_anywhere_in_the_widget_and_leave_text_alone(ui):
    gathers = ui.card("gather-rewrite").get_by_role("checkbox")
    gathers.uncheck()
    ui.button("Target").click()
    log = ui.root.get_by_label("ATC log", exact=True)
    typed = log.input_value()
    log.click()  # waits for the tab; keys alone would not, and would reach Undo
    log.press_sequentially("x")
    log.press("Control+z")
    expect(log).to_have_value(typed)

    for place in (ui.root.get_by_text("Measure", exact=True), ui.chosen("before")):
        place.click()
        with ui.running():
            ui.page.keyboard.press("Control+Enter")
    expect(gathers).not_to_be_checked()
    ui.page.keyboard.press("Control+z")
    expect(gathers).to_be_checked()


def test_a_file_is_browsed_for_and_its_result_names_it_and_leads_to_the_graph(ui):
    (ui.folder / "atc.log").write_text("Failed to compile Op [layer0/step1/Exp]. (optype: [Exp])")
    ui.button("Target").click()
    panel = ui.root.locator(".wb-log")
    ui.button("Browse for ATC log").click()
    panel.get_by_role("button", name=re.compile(r"^atc\.log")).click()
    expect(panel.locator("textarea")).to_have_value("atc.log")
    ui.button("Explain").click()
    expect(panel).to_contain_text(f"Made from small · {ui.folder / 'atc.log'}")

    with ui.window(1024, 560):
        link = panel.get_by_role("button", name="layer0/step1")
        link.evaluate("link => link.scrollIntoView()")
        expect(ui.pane("before")).not_to_be_in_viewport(ratio=0.5)
        link.click()
        ui.expect_in_sight("before", "layer0/step1")

    panel.locator("textarea").fill('"gone.log"')
    panel.locator("textarea").blur()
    expect(panel).to_contain_text("Stale: the log changed")
    ui.button("Explain").click()
    expect(panel.get_by_role("alert")).to_contain_text(f"{ui.folder / 'gone.log'}: No such file")
    expect(link).to_have_count(0)


def test_the_wheel_over_the_graph_scrolls_the_page(ui):
    with ui.window(1280, 500):
        ui.root.locator(".wb-header").evaluate("header => header.scrollIntoView()")
        ui.pane("before").hover(position={"x": 30, "y": 80})

        def place_in_pane():
            return round(ui.chosen("before").bounding_box()["y"] - ui.pane("before").bounding_box()["y"])

        expect(ui.chosen("before")).to_be_in_viewport()
        ui.chosen("before").hover(trial=True)  # which waits until it has stopped moving
        place = place_in_pane()
        ui.page.mouse.wheel(0, 100)
        expect(ui.button("Run")).not_to_be_in_viewport()
        ui.pane("before").hover(trial=True)
        assert place_in_pane() == place


def test_a_region_opens_to_its_body_and_its_code(ui):
    ui.add_pass("compile")
    ui.button("Regions").click()
    with ui.window(1280, 700):
        ui.root.locator(".wb-regions").get_by_text("CUDA C").last.click()
        expect(ui.root.locator(".wb-code pre")).to_be_in_viewport(ratio=0.9)
    ui.button("Open Region").click()
    expect(ui.graph("after").locator(".graph-node", has_text="Tanh").first).to_be_attached()


def test_a_wrong_role_is_corrected(ui):
    ui.button("Roles").click()
    role = ui.root.get_by_label("Role of the input mask")
    role.select_option("data")
    ui.button("Guess again").click()
    expect(ui.button("Guess again")).to_be_hidden()
    expect(role).to_have_value("additive-mask")


def test_a_reload_and_the_cell_run_again_keep_the_work_and_the_kernel(ui, opened):
    ui.enter("splits, typed", 3)
    ui.run()
    kernels = opened.server.kernels()
    ui.page.reload()
    expect(ui.chosen("after")).to_contain_text("splits = 3")
    if opened.is_lab:
        ui.page.locator(".jp-CodeCell .cm-content").first.click()
        ui.page.keyboard.press("Control+Enter")
        expect(ui.status).to_contain_text("Your work was kept")
    expect(ui.status).to_contain_text("Accurate")
    assert opened.server.kernels() == kernels != set()
    ui.button("Undo").click()
    expect(ui.root.get_by_label("splits, typed")).to_have_value("auto")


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


def test_the_server_wants_its_token(opened):
    server = opened.server
    with pytest.raises(urllib.error.HTTPError, match="403"):
        Server(server.address, "", server.folder).ask("kernels/00000000-0000-0000-0000-000000000000")


@pytest.mark.slow
def test_a_decoder_says_the_same_before_and_after(ui):
    ui.open("sample:decoder")
    ui.button("Text").click()
    ui.enter("prompt", "5 900 17")
    expect(ui.root.locator(".wb-agreement")).to_contain_text("The same 32 tokens.")
    expect(ui.root.locator(".wb-said")).to_contain_text(["5 900 17"] * 2)
    ui.button("Stop").click()
    expect(ui.root.locator(".wb-generation")).to_contain_text("Cancelled.")
