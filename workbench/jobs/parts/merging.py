"""Our export of an encoder and a decoder, in the layout that Optimum loads.

Our encoder also makes the keys and values that cross-attention reads. Optimum expects them from the first
step of a "merged" decoder. So their nodes move into an If at the head of the decoder.
"""

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from workbench.errors import WorkbenchError
from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.editing import Names, clone, remove_dead
from workbench.interface import LENGTH_AXIS, Role
from workbench.jobs.real_input.pairs import present_of
from workbench.model import stamped
from workbench.model_folder import ENCODER, MERGED
from workbench.pipeline import Pipeline

HIDDEN = "encoder_hidden_states"


def can_merge(pipeline: Pipeline) -> bool:
    encoder, inputs = pipeline.encoder, pipeline.interface.inputs
    given = {value.name for value in encoder.ir.graph.outputs} if encoder else set()
    wanted = {present_of(item.name) for item in inputs if item.is_encoder_side and item.role is Role.CACHE}
    is_growing = pipeline.interface.cache.static_length is None
    return bool(wanted) and wanted < given and len(pipeline.graphs) == 2 and is_growing


def merged(pipeline: Pipeline) -> Pipeline:
    assert pipeline.encoder
    encoder, decoder = clone(stamped(pipeline.encoder)), clone(stamped(pipeline))
    _take_projections(decoder, InlinePass()(clone(encoder)).model)  # the two may name functions alike
    del encoder.graph.outputs[1:]
    remove_dead(encoder.graph)
    return pipeline.with_graphs({MERGED: decoder, ENCODER: encoder})


def _take_projections(decoder: ir.Model, encoder: ir.Model) -> None:
    graph, names = decoder.graph, Names.of(decoder.graph)
    made = {value.name: value for value in encoder.graph.outputs}
    pasts = [value for value in graph.inputs if present_of(value.name or "") in made]
    results = [made[present_of(past.name or "")] for past in pasts]
    last = encoder.graph.outputs[0]
    batch, _, length, _ = list(pasts[0].shape or ())
    hidden = ir.Value(name=HIDDEN, type=last.type, shape=ir.Shape([batch, length, [*(last.shape or ())][-1]]))
    flag = ir.Value(name="use_cache_branch", type=ir.TensorType(ir.DataType.BOOL), shape=ir.Shape([1]))
    first_step = _after(encoder.graph, last, hidden, results, names)
    readers = [list(past.uses()) for past in pasts]
    later_steps = ir.Graph([], [], nodes=[], name="later_steps")
    passing = Builder(later_steps, opset=graph.opset_imports[""], names=names, stem="cross_attention")
    for past in pasts:
        later_steps.outputs.append(passed := passing.op("Identity", past))
        passed.type = past.type
    head = Builder(graph, opset=graph.opset_imports[""], names=names, stem="cross_attention", before=graph[0])
    choice = head.node("If", flag, outputs=len(pasts), then_branch=later_steps, else_branch=first_step)
    for past, present, uses in zip(pasts, choice.outputs, readers, strict=True):
        assert past.shape is not None
        present.name, present.type, present.shape = present_of(past.name or ""), past.type, past.shape.copy()
        past.shape = past.shape.copy()
        past.shape[LENGTH_AXIS] = f"{length}_out"  # Optimum feeds an empty one in the first step
        for node, index in uses:
            node.replace_input_with(index, present)
    for values, more in ((graph.inputs, [hidden, flag]), (graph.outputs, choice.outputs)):
        ordered = sorted([*values, *more], key=_optimums_order)
        values.clear()
        values.extend(ordered)
    decoder.opset_imports.update(encoder.opset_imports | decoder.opset_imports)


def _after(
    graph: ir.Graph, last: ir.Value, hidden: ir.Value, results: list[ir.Value], names: Names
) -> ir.Graph:
    """The part of the encoder from its `last` hidden state to `results`, as a branch that reads `hidden`."""
    graph.outputs.clear()
    last.replace_all_uses_with(hidden)
    graph.outputs.extend(results)
    remove_dead(graph)
    for value in graph.inputs:
        shared = 2 if len(value.shape or ()) == 2 else 1  # the batch and, for tokens, the length
        for node, index in list(value.uses()):
            if not (walk.is_op(node, "Shape") and 0 < node.attributes.get_int("end", 0) <= shared):
                raise WorkbenchError(
                    f"Cannot write the pair for Optimum: {node.name} needs the encoder's input."
                )
            node.replace_input_with(index, hidden)
    graph.inputs.clear()
    for node in graph:
        node.name = names.fresh(f"first_step/{node.name}")
    for value in [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]:
        value.name = names.fresh(f"first_step/{value.name}")
        if value.const_value is None:
            value.shape = None  # it names the encoder's dimensions
    return graph


def _optimums_order(value: ir.Value) -> tuple[int, list[str]]:
    """It feeds the cache by position: for each layer, the decoder's key and value, then the encoder's."""
    prefix, _, rest = (value.name or "").partition(".")
    layer, *parts = rest.split(".")
    return (int(layer), parts) if prefix in ("past_key_values", "present") else (-1, [])
