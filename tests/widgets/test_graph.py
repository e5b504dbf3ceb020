import gzip
import math

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.helpers import parse
from tests.widgets.fakes import click, words
from tests.widgets.models import stack
from workbench.graph import walk
from workbench.graph.excerpt import excerpt
from workbench.widgets import GraphView


def scene(view, side):
    view._background.wait(60)
    return view.panes.scene[side]


def sent(view, side):
    view._background.wait(60)
    return onnx.load_from_string(gzip.decompress(getattr(view.panes, side)))


def node_named(model, name):
    return next(node for node in walk.nodes(model.ir.graph) if node.name == name)


def test_nodes_are_marked(ui):
    before, after = (dict(scene(ui.graph, side)["marks"]) for side in ("before", "after"))
    assert (before["softmax"], before["pick"], after["pick"]) == ("removed", "declined", "declined")
    assert after[ui.model.steps[0].rewritten[0].replacement] == "added"


def test_a_click_on_a_change_leads_both_panes_to_it(ui):
    rewrite = ui.model.steps[1].rewritten[1]
    click(ui.changes, ui.changes.table, "select", rewrite.node)
    shown = [scene(ui.graph, side)["selected"] for side in ("before", "after")]
    assert shown == [rewrite.node, rewrite.replacement]


def test_the_graph_goes_to_the_rewrite_of_the_pass_that_was_touched(ui):
    ui.graph.select("odds")
    ui.control("flash-decoding", "splits").value = 4
    ui.wait(60)
    assert ui.graph.selected == "softmax"
    ui.control("gather-rewrite").value = False
    ui.wait(60)
    assert ui.graph.selected == "softmax"
    ui.control("gather-rewrite").value = True
    ui.wait(60)
    assert ui.graph.selected == "evens"


def test_a_node_that_was_swallowed_leads_to_what_swallowed_it(ui):
    ui.graph.select("keys")
    assert node_named(ui.model, scene(ui.graph, "after")["selected"]).op_type == "FlashDecode"
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'keys'"):
        ui.graph.select("key")


def test_search_goes_by_operator_or_name_and_wraps_round(layer):
    view = GraphView(layer)
    view.search.value = "matmul"
    visited = []
    for _ in range(3):
        visited.append(view.selected)
        view.search._handle_custom_msg({"event": "submit"}, [])
    assert visited == ["scores", "mix", "scores"]
    view.search.value = "ODD"
    assert scene(view, "before")["matches"] == ["odds"]


def test_any_figure_colours_both_sides_on_one_scale(layer):
    view = GraphView(layer)
    view.colour("time", {"scores": 1.0, "mix": 5.0, "pick": math.nan}, {"scores": 5.0})
    before, after = (dict(scene(view, side)["fills"]) for side in ("before", "after"))
    assert before["mix"] == after["scores"] == before["pick"] != before["scores"]
    view.show(layer, layer.apply("gather-rewrite"))
    assert (scene(view, "before")["fills"], view.colour_by.value) == ([], "changes")


@pytest.mark.parametrize("layers", [2, 30])
def test_no_weights_are_sent(layers):
    model = stack(layers)
    view = GraphView(model)
    weights = model.ir.graph.initializers["w0"].const_value.tobytes()
    assert weights[:64] in model.to_proto().SerializeToString()
    assert weights[:64] not in sent(view, "before").SerializeToString()
    assert "w0" in {tensor.name for tensor in sent(view, "before").graph.initializer}


def test_a_large_graph_shows_the_neighbourhood_of_the_selection():
    view = GraphView(stack(30))
    view.select("layer17/softmax")
    layers = {node.name.split("/")[0] for node in sent(view, "before").graph.node}
    assert "layer17" in layers
    assert layers <= {f"layer{n}" for n in range(15, 20)}  # though all thirty read one mask
    _, far_side = scene(view, "before")["beyond"][0]
    view.panes._handle_custom_msg({"select": far_side, "side": "before", "beyond": True}, [])
    assert far_side in {node.name for node in sent(view, "before").graph.node}


def test_an_excerpt_of_a_subgraph_takes_in_what_it_reads_from_outside():
    model = parse(
        """g (bool c, float[2] x) => (float[2] y) {
            [two] k = Constant<value_float=2.0>()
            [outer] a = Relu(x)
            [branch] y = If(c) <
                then_branch = t () => (float[2] r) { [times] m = Mul(a, k)  [plus] r = Add(m, w) },
                else_branch = e () => (float[2] s) { [minus] s = Neg(x) }>
        }""",
        w=np.ones(2, np.float32),
    )
    inner = excerpt(model.ir, node_named(model, "times"), 10)
    assert [node.name for node in inner.proto.graph.node] == ["two", "times", "plus"]
    assert (inner.beyond, [t.name for t in inner.proto.graph.initializer]) == ({"a": "outer"}, ["w"])
    assert excerpt(model.ir, node_named(model, "outer"), 1).beyond == {"a": "branch"}
    assert excerpt(model.ir, node_named(model, "branch"), 10).nodes == ("branch", "outer")
    view = GraphView(model)
    view.select("plus")
    assert "plus" in {node.name for node in sent(view, "after").graph.node}


def test_names_stay_text(layer):
    name = '<img src=x onerror="alert(1)">'
    proto = layer.to_proto()
    proto.graph.name = proto.graph.node[4].name = name
    ui = wb.Workbench(proto)
    ui.wait(60)
    ui.graph.select(name)
    ui.wait(60)
    for markup in (ui.changes.table, ui.graph._detail):
        assert name in words(markup)
        assert "<img" not in markup.value
