"""Optimum's merged decoder and its encoder, in our layout, which can have a static cache.

The branch for the first step makes the keys and values that cross-attention reads. Those nodes move into the
encoder, and the branch with the cache then serves every step.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from workbench.errors import RunError
from workbench.graph import walk
from workbench.graph.builder import Builder
from workbench.graph.editing import Names, clone, remove_dead
from workbench.interface import Input, Role
from workbench.jobs.real_input import pairs
from workbench.jobs.real_input.configs import Configs
from workbench.jobs.runner import Runner
from workbench.measure.inputs import make_inputs
from workbench.model import Model, stamped
from workbench.model_folder import ENCODER
from workbench.passes import Cleanup
from workbench.passes.driver import apply_pass
from workbench.passes.edit import Edit
from workbench.pipeline import Pipeline
from workbench.progress import Progress

_TOLERANCE = 1e-2  # relative L2; a wrong mask gives about 1, and float16 about 1e-3


def separated(pipeline: Pipeline, progress: Progress) -> Pipeline | None:
    """None for any other model, and where the branch with the cache cannot read the first tokens at once."""
    inputs, encoder = pipeline.interface.inputs, pipeline.encoder
    flags = [item.name for item in inputs if item.role is Role.USE_CACHE]
    crossed = {pairs.present_of(i.name) for i in inputs if i.is_encoder_side and i.role is Role.CACHE}
    if not (encoder and flags and crossed and crossed <= {value.name for value in pipeline.ir.graph.outputs}):
        return None
    progress.report("Separating the merged decoder")
    later = _branch(pipeline, flags[0], True, {v.name or "" for v in pipeline.ir.graph.outputs} - crossed)
    with_projections = clone(stamped(encoder))
    first = InlinePass()(
        _branch(pipeline, flags[0], False, crossed)
    ).model  # the two may name functions alike
    _append(with_projections, first, encoder, inputs)
    result = pipeline.with_graphs({"model.onnx": later, ENCODER: with_projections})
    return result if _agree(pipeline, result, progress) else None


def _branch(decoder: Model, flag: str, uses_cache: bool, outputs: set[str]) -> ir.Model:
    """One branch alone, with these outputs and the inputs that they need."""
    model = clone(stamped(decoder))
    (value,) = (value for value in model.graph.inputs if value.name == flag)
    value.replace_all_uses_with(Edit(model).before(model.graph[0]).constant([uses_cache]))
    for output in [output for output in model.graph.outputs if output.name not in outputs]:
        model.graph.outputs.remove(output)
    model = apply_pass(model, Cleanup())[0]
    remove_dead(model.graph)
    for unused in [value for value in model.graph.inputs if not walk.is_used(value)]:
        model.graph.inputs.remove(unused)
    return model


def _append(model: ir.Model, first_step: ir.Model, encoder: Model, inputs: tuple[Input, ...]) -> None:
    """Of the decoder's own inputs the projections read only sizes, so those of one token stand in."""
    graph, added, names = model.graph, first_step.graph, Names.of(model.graph)
    b, hidden = (
        Builder(graph, opset=graph.opset_imports[""], names=names, stem="first_step"),
        graph.outputs[0],
    )
    masks = {item.name for item in encoder.interface.inputs if item.role is Role.MASK}
    batch = b.slice(b.op("Shape", hidden), [0], [1], [0])
    for value in added.inputs:
        (item,) = (item for item in inputs if item.name == value.name)
        if item.is_encoder_side and item.role is not Role.CACHE:
            mask = (one for one in graph.inputs if one.name in masks and item.role is Role.MASK)
            value.replace_all_uses_with(next(mask, hidden))
        else:
            open_size = int(item.role is not Role.CACHE)
            sizes = [size if isinstance(size, int) else open_size for size in item.axes or ()]
            shape = b.concat([batch, b.ints(sizes[1:])]) if len(sizes) > 1 else b.ints(sizes)
            value.replace_all_uses_with(b.expand(b.constant(0, item.dtype), shape))
    results, nodes, weights = list(added.outputs), list(added), list(added.initializers.values())
    for value in [value for value in walk.values(added) if value not in results]:
        value.name = names.fresh(f"first_step/{value.name}")
        if value.const_value is None:
            value.shape = None  # it names the decoder's dimensions
    added.outputs.clear()
    added.initializers.clear()
    added.remove(nodes)
    for node in nodes:
        node.name = names.fresh(f"first_step/{node.name}")
    for weight in weights:
        graph.register_initializer(weight)
    graph.extend(nodes)
    graph.outputs.extend(results)
    model.opset_imports.update(first_step.opset_imports | model.opset_imports)
    remove_dead(graph)


def _agree(before: Pipeline, after: Pipeline, progress: Progress) -> bool:
    """Older exports traced the branch with the cache for one token, and left its causal mask out."""
    configs, logits = Configs(before), []
    count = len(pairs.start_tokens(configs, next(iter(pairs.languages(configs)), None)))
    with Runner("cpu", None, progress) as runner:
        for pair in (before, after):
            assert pair.encoder
            inputs = make_inputs(pair.encoder)
            try:
                given, _ = pairs.encode(runner, pair.encoder, pair, inputs, progress)
                logits.append(pairs.first_step(runner, pair, given, count, progress)[pair.interface.logits])
            except RunError:
                return False
    want, got = (array.astype(np.float64) for array in logits)
    return want.shape == got.shape and bool(np.linalg.norm(got - want) <= _TOLERANCE * np.linalg.norm(want))
