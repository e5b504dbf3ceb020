import json

import pytest

from tests.jobs.conftest import in_process  # noqa: F401


@pytest.mark.usefixtures("in_process")
def test_the_tabs_colour_the_graph_and_fill_the_report_until_they_are_stale(ui, monkeypatch):
    ui.recipe = ["flash-decoding", "fp16"]
    ui.configure(provider="cpu", tolerance=1e-6, dims={"length": 9})
    ui.wait(60)
    found = ui.diagnosis.diagnose().result()
    ui.wait(60)
    assert (ui.graph.colour_by.value, ui.graph.selected) == ("error", found.first_divergence)
    assert found.first_divergence in dict(ui.graph.panes.scene["after"]["fills"])

    before, after = ui.profile.profile().result().by_rewrite
    assert "softmax" in before.keys() & after.keys()  # the attention stands beside its call
    assert "mix" not in before
    ui.wait(60)
    assert ui.graph.colour_by.value == "time"
    assert "mix" in dict(ui.graph.panes.scene["before"]["fills"])
    sent = []
    monkeypatch.setattr(ui.profile.page, "send", lambda message, buffers=(): sent.extend(buffers))
    ui.profile.trace.click()
    assert json.loads(sent[0])["traceEvents"]

    ui.configure(tolerance=0.1)  # which a profile does not depend on
    page = ui.report().html
    assert ("Where the time goes" in page, "Errors along the graph" in page) == (True, False)
    assert "flash-decoding" in page
