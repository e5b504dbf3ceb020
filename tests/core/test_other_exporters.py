"""Passes on models from exporters other than today's PyTorch."""

import numpy as np
import onnx
import pytest

from tests.helpers import op_types, parse, run
from workbench.graph import walk


@pytest.mark.parametrize("text", ["cleanup", "fp16", "quantize"])
def test_a_search_operator_keeps_the_names_of_its_subgraph(text):
    model = parse(
        """g (int32[b, n] input_ids, int32[1] length) => (int32[b, ?] logits) {
            logits = com.microsoft.GreedySearch(input_ids, length)<
                eos_token_id = 1, pad_token_id = 0,
                decoder = d (int32[b, n] input_ids) => (float[b, n, 32] logits) {
                    rows = Gather(table, input_ids)  copy = Identity(rows)  logits = MatMul(copy, w) }> }""",
        table=np.ones((32, 32), np.float32),
        w=np.eye(32, dtype=np.float32),
    )
    tuned = model.apply(text)
    (decoder,) = walk.subgraphs(tuned.ir.graph[-1])
    assert tuned.steps[0].rewritten
    for graph in (decoder, tuned.ir.graph):
        assert (graph.inputs[0].name, graph.outputs[0].name) == ("input_ids", "logits")


@pytest.mark.parametrize("opset", [7, 8])
@pytest.mark.parametrize(
    ("text", "ir_version"), [("cleanup", 3), ("gather-rewrite", 3), ("fuse", 3), ("fp16", 3), ("quantize", 4)]
)
def test_old_opsets_get_no_integer_constant_nodes(opset, text, ir_version):
    model = parse(
        """g (float[n, 2, 16] x, float[32, 6] w, int64[1] first, int64[1] rest, int64[2, 3] picks)
            => (float[n, 2, 3] y) {
            target = Concat<axis = 0>(first, rest)  flat = Reshape(x, target)  z = MatMul(flat, w)
            y = Gather<axis = 1>(z, picks) }""",
        opset=opset,
        ir_version=3,
        w=np.ones((32, 6), np.float32),
        first=[-1],
        rest=[32],
        picks=np.arange(6).reshape(2, 3),
    )
    tuned, x = model.apply(text), np.ones((2, 2, 16), np.float32)
    onnx.checker.check_model(tuned.to_proto(), full_check=True)
    assert tuned.ir.ir_version == ir_version
    np.testing.assert_allclose(run(tuned, x=x), run(model, x=x), rtol=1e-3)
    assert op_types(tuned.apply(text)) == op_types(tuned)


@pytest.mark.parametrize(("stale", "right"), [("1, 1, 2", "[3,None,2]"), ("0, time, 2", "[3,time,2]")])
def test_fix_dims_corrects_stale_outputs(stale, right):
    model = parse(f"g (float[batch, time, 2] x) => (float[{stale}] y) {{ y = Relu(x) }}")
    pinned = model.apply("fix-dims:batch=3")
    assert str(pinned.ir.graph.outputs[0].shape) == right
    assert "was declared as" in pinned.steps[0].notes[0]
