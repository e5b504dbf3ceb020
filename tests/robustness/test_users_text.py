"""Names and metadata stay text in the widget, in displays and in the scripts of an export."""

import ast
import shlex

import ipywidgets
import numpy as np

import workbench as wb
from tests.helpers import parse
from tests.widgets.fakes import InstantCompare

NAME = '=<wbx a="1">\'$(id)`id`;\nж'


def awkward():
    text = (
        "g (float[n,4] x, int64[2] j) => (float[n,2] y) { a = Gather<axis=1>(x, i)  b = Gather<axis=1>(a, i)"
    )
    proto = parse(text + " y = Gather<axis=1>(b, j) }", i=np.arange(4)[::-1]).to_proto()
    graph = proto.graph
    graph.name = proto.doc_string = proto.producer_name = NAME
    proto.metadata_props.add(key=NAME, value=NAME)
    del graph.value_info[:]
    for node in graph.node:
        node.name = NAME
        node.input[:], node.output[:] = (
            [NAME + name for name in names] for names in (node.input, node.output)
        )
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = NAME + value.name
    for value in (graph.input[0], graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = NAME
    return wb.load(proto)


def markup_in(widget):
    if isinstance(widget, ipywidgets.HTML):
        yield widget.value
    if getattr(widget, "description_allow_html", False):
        yield widget.description
    for child in getattr(widget, "children", ()):
        yield from markup_in(child)


def test_the_widget_its_report_and_its_export(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_HISTORY", str(tmp_path / "history"))
    monkeypatch.setattr("workbench.widgets.state.runs.compare", InstantCompare())
    source = awkward().save(tmp_path / "=<wbx> 'it'.onnx")
    ui = wb.Workbench(source, dims={NAME: 3})
    ui.configure(curve=False)
    ui.wait(60)
    ui.recipe = [wb.GatherRewrite(skip=[NAME])]
    ui.run().result(60)
    export = ui.export(tmp_path / "$(id) <wbx>.onnx")
    ui.wait(60)
    shown = (
        ui.model,
        ui.model.steps[0],
        wb.inspect(ui.model),
        wb.check(ui.model, "cann"),
        export,
        ui.report(),
    )
    for page in ("".join(markup_in(ui)), *(thing._repr_html_() for thing in shown)):
        assert "wbx" in page
        assert "<wbx" not in page
    words = shlex.split((export.folder / "reproduce.sh").read_text())
    assert {str(source), str(export.path), str(ui.recipe.passes[0]), f"{NAME}=3"} <= set(words)
    script = ast.parse((export.folder / "reproduce.py").read_text())
    assert {str(source), NAME} <= {node.value for node in ast.walk(script) if isinstance(node, ast.Constant)}
    assert wb.Recipe.load(export.folder / "recipe.toml") == ui.recipe
    ui.close()
