"""Tracing one graph into an ONNX file, and checking that file against PyTorch."""

import ast
import contextlib
import dataclasses
import io
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, InlinePass, RemoveUnusedOpsetsPass
from onnxscript.optimizer import fold_constants

from workbench.checkpoints import layers
from workbench.checkpoints.bfloat16 import widen_bfloat16
from workbench.checkpoints.checkpoint import first_line
from workbench.checkpoints.experts import without_routing
from workbench.checkpoints.graphs import BATCH, ENCODED, NEW, PAST, TOTAL, TRACED, TorchGraph
from workbench.checkpoints.result import TOLERANCE, ExportedFile
from workbench.errors import WorkbenchError
from workbench.graph import walk, writing
from workbench.graph.editing import Names, remove_dead
from workbench.graph.reading import read_file

OPSET = 18

CHECKED = (
    {BATCH: 1, NEW: 6, PAST: 0, ENCODED: 9, "height": 224, "width": 224, "num_samples": 16000},
    {BATCH: 3, NEW: 1, PAST: 11, ENCODED: 4, "height": 96, "width": 64, "num_samples": 5000},
    {BATCH: 2, NEW: 13, PAST: 4, ENCODED: 1, "height": 75, "width": 101, "num_samples": 7001},
)


class _Positional(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, graph: TorchGraph) -> None:
        super().__init__()
        self.model, self._graph = graph.model, graph

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(self._graph.compute(dict(zip(self._graph.inputs, tensors, strict=True))).values())


def write(graph: TorchGraph, path: Path, every_layer: bool = False) -> bool:
    """Whether every layer was traced. Where the layers are alike, most are copies, unless `every_layer`."""
    model = None if every_layer else _repeated(graph)
    is_whole, model = model is None, model or _traced(graph)
    _name_after_modules(model.graph)
    widen_bfloat16(model)
    fold_constants(model, input_size_limit=2**31, output_size_limit=2**31, should_fold=_folds)
    remove_dead(model.graph)
    _name_dimensions(model.graph, graph)
    RemoveUnusedOpsetsPass()(model)
    ClearMetadataAndDocStringPass()(model)  # stack traces, with this machine's paths
    writing.write_file(model, path, external_data=False)
    return is_whole


def _repeated(graph: TorchGraph) -> ir.Model | None:
    if not (stacks := layers.find_stacks(graph.model)):
        return None
    inputs = {name: dims for name, dims in graph.inputs.items() if layers.is_traced(name)}
    try:
        with contextlib.ExitStack() as shortened:
            for stack in stacks:
                shortened.enter_context(stack.shortened())
            model = _traced(dataclasses.replace(graph, inputs=inputs))
        for stack in stacks:
            layers.repeat(model.graph, stack, "model")
    except (layers.Unlike, WorkbenchError):
        return None
    by_name = {value.name: value for value in model.graph.inputs}
    if by_name.keys() != graph.inputs.keys():
        return None
    model.graph.inputs.clear()
    model.graph.inputs.extend(by_name[name] for name in graph.inputs)
    return model


def _traced(graph: TorchGraph) -> ir.Model:
    feed = graph.feed(TRACED)
    free = torch.export.Dim.DYNAMIC
    dynamic = tuple(
        {axis: free for axis, dim in enumerate(dims) if isinstance(dim, str)}
        for dims in graph.inputs.values()
    )
    module, arguments = _Positional(graph).eval(), tuple(feed.values())

    def convert(source: Any, output_names: list[str]) -> Any:
        return torch.onnx.export(
            source,
            arguments,
            input_names=list(feed),
            output_names=output_names,
            dynamic_shapes=(dynamic,),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,  # its rules drop an Add of 1e-8
            verbose=False,
        )

    try:
        with (
            torch.no_grad(),
            without_routing(graph.model),
            contextlib.redirect_stderr(io.StringIO()),  # a failure prints its whole graph
        ):
            output_names = list(graph.compute(feed))
            try:
                program = convert(module, output_names)
            except torch.onnx.OnnxExporterError:
                # This tracer may assume that no size is 0 or 1. The check tries both.
                traced = torch.export.export(module, arguments, dynamic_shapes=(dynamic,))
                program = convert(traced, output_names)
    except Exception as error:  # whatever the architecture's own code raises
        cause = first_line(error.__cause__ or error)
        raise WorkbenchError(f"PyTorch cannot export {type(graph.model).__name__}: {cause}") from error
    return InlinePass()(program.model).model


def _folds(node: ir.Node) -> bool | None:
    """Fold what would otherwise hide a weight, such as a Linear's Transpose, but copy no tied one."""
    stored = [value for value in node.inputs if value is not None and value.const_value is not None]
    if any(value.const_value.size > 4096 and len(value.uses()) > 1 for value in stored if value.const_value):
        return False
    return False if node.op_type in ("Expand", "Tile", "ConstantOfShape") else None


def _name_after_modules(graph: ir.Graph) -> None:
    """Names such as `model.layers.0.mlp/MatMul`, which tell a reader of a report where a node is."""
    names, scope = Names(), ""
    for node in walk.nodes(graph):
        if scopes := node.metadata_props.get(layers.SCOPES):
            scope = "".join(ast.literal_eval(scopes)[-2:-1]).removeprefix("model.")
        node.name = names.fresh(f"{scope}/{node.op_type}")


def _name_dimensions(traced: ir.Graph, graph: TorchGraph) -> None:
    """Replace the tracer's symbols, such as `s3 + s7`, by the usual names."""
    sizes: dict[str, str] = {}
    for value, dims in zip(traced.inputs, graph.inputs.values(), strict=True):
        sizes |= {
            str(old): new for old, new in zip(value.shape or (), dims, strict=True) if isinstance(new, str)
        }
    by_name = {name: symbol for symbol, name in sizes.items()}
    if PAST in by_name:
        total = TOTAL if TOTAL in by_name else f"{PAST} + {NEW}"
        past, new = by_name[PAST], by_name[NEW]
        sizes |= {f"{past} + {new}": total, f"{new} + {past}": total}
    for value in walk.values(traced):
        if value.shape is not None:
            value.shape = ir.Shape([d if isinstance(d, int) else sizes.get(str(d)) for d in value.shape])
    for value, dims in zip(traced.inputs, graph.inputs.values(), strict=True):
        value.shape = ir.Shape(dims)


def check(graph: TorchGraph, path: Path) -> ExportedFile:
    named = {dim for dims in graph.inputs.values() for dim in dims}
    runs = tuple({name: size for name, size in sizes.items() if name in named} for sizes in CHECKED)
    error: float | None = None
    try:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        error, output = max(_worst_output(graph, session, sizes) for sizes in CHECKED)
        problem = None if error <= TOLERANCE else f"{output} is off by {error:.2g} (relative L2)."
    except Exception as failure:  # ONNX Runtime's errors share no base class
        problem = first_line(failure)
    written = read_file(path)[0].graph
    return ExportedFile(
        name=path.name,
        nodes=sum(1 for _ in walk.nodes(written)),
        size_bytes=sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*")),
        inputs=tuple(graph.inputs),
        outputs=tuple(value.name or "" for value in written.outputs),
        checked_at=runs,
        rel_l2=error,
        problem=problem,
    )


def _worst_output(graph: TorchGraph, session: Any, sizes: dict[str, int]) -> tuple[float, str]:
    feed = graph.feed(sizes)
    with torch.no_grad():
        expected = graph.compute(feed)
    results = session.run(list(expected), {name: tensor.numpy() for name, tensor in feed.items()})
    errors = []
    for (name, tensor), got in zip(expected.items(), results, strict=True):
        want = tensor.numpy().astype(np.float64)
        if got.shape != want.shape:
            raise ValueError(f"{name} has the shape {list(got.shape)}, not {list(want.shape)}.")
        if not (np.isfinite(got).all() and np.isfinite(want).all()):
            raise ValueError(f"{name} is not finite.")
        errors.append((float(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1)), name))
    return max(errors)
