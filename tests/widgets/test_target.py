import numpy as np

import workbench as wb
from tests.helpers import parse

MODEL = """g (float[2,2] x) => (float y) {
    [stored] a = Det(w)
    ["<b>computed"] b = Det(x)
    [Add_7] y = Add(a, b)
}"""


def filled(ui, side):
    ui.wait(60)
    return [node for node, _ in ui.graph.panes.scene[side]["fills"]]


def test_refused_and_failed_nodes_are_coloured_and_a_mend_is_one_click():
    ui = wb.Workbench(parse(MODEL, w=np.eye(2, dtype="f")))
    assert len(ui.check.check().result().unsupported) == 2
    assert filled(ui, "after") == ["stored", "<b>computed"]
    assert "<b>computed" not in ui.check.answers.value

    assert len(ui.check.actions["mend"]("cleanup").result().unsupported) == 1
    assert str(ui.recipe.passes[-1]) == "cleanup"
    assert (filled(ui, "before"), filled(ui, "after")) == (["stored", "<b>computed"], ["<b>computed"])

    ui.atc_log.pasted.value = "Failed to compile Op [Add_7/Adds]. (optype: [Adds])"
    assert ui.atc_log.explain().result().nodes == filled(ui, "after") == ["Add_7"]
    assert ui.graph.selected == "Add_7"
    ui.close()
