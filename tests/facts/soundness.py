"""Holding every claim of `Facts` against a real run."""

import numpy as np
import onnx
import onnxruntime as ort

from workbench.graph.facts import Facts, Size


def run_everything(model, feed):
    """Every tensor of the main graph, by name."""
    proto = model.to_proto()
    del proto.graph.value_info[:], proto.graph.output[:]
    names = [name for node in proto.graph.node for name in node.output if name]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = ort.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return {**feed, **dict(zip(names, session.run(names, feed), strict=True))}


def assert_sound(model, feed):
    """No claim is false: each symbol has one value that fits them all. Gives the share of known ranks."""
    facts, real = Facts(model.ir), run_everything(model, feed)
    facts.survey()
    values = [*model.ir.graph.inputs, *(value for node in model.ir.graph for value in node.outputs)]
    values = [value for value in values if isinstance(real.get(value.name), np.ndarray)]
    claims = []
    for value in values:
        array, shape = real[value.name], facts.shape(value)
        if facts.dtype(value) is not None:
            assert facts.dtype(value).numpy() == array.dtype, value.name
        if shape is not None:
            assert len(shape) == array.ndim, f"{value.name}: {shape} is really {array.shape}"
            claims += [(value.name, dim, size) for dim, size in zip(shape, array.shape, strict=True)]
        if (elements := facts.elements(value)) is not None:
            pairs = zip(elements, array.ravel().tolist(), strict=True)
            claims += [(value.name, element, number) for element, number in pairs if element is not None]
        if (constant := facts.constant(value)) is not None:
            assert (constant.dtype, constant.shape) == (array.dtype, array.shape), value.name
            np.testing.assert_allclose(constant.astype(float), array, rtol=1e-3, err_msg=value.name)
    _assert_consistent(claims)
    return sum(facts.shape(value) is not None for value in values) / len(values)


def _assert_consistent(claims):
    symbols, unsolved, count = {}, {}, -1
    while count != len(symbols):
        count = len(symbols)
        for name, dim, size in claims:
            rest = dim.substituted(symbols) if isinstance(dim, Size) else dim
            if isinstance(rest, int):
                assert rest == size, f"{name}: {dim} is really {size}, with {symbols}"
            elif len(rest.symbols) == 1 and max(map(len, rest.terms)) == 1:
                (symbol,) = rest.symbols
                symbols[symbol], remainder = divmod(size - rest.terms.get((), 0), rest.terms[symbol,])
                assert symbols[symbol] >= 0, f"{name}: {dim} cannot be {size}"
                assert not remainder, f"{name}: {dim} cannot be {size}"
            else:
                assert unsolved.setdefault(dim, size) == size, f"{name}: {dim} has two values"
