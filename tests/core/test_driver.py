"""What the driver does for every pass, shown on a toy."""

from dataclasses import dataclass

import numpy as np
import pytest

import workbench as wb
from tests.helpers import op_types, outline, parse, run
from workbench.graph import walk
from workbench.passes.base import NodePass


@dataclass(frozen=True)
class DropDoubleNeg(NodePass):
    """Neg(Neg(x)) is x."""

    name = "drop-double-neg"
    looks_for = frozenset({"Neg"})

    def match(self, node, facts):
        if not walk.is_op(node, "Neg"):
            return None
        return node if walk.is_op(node.inputs[0].producer(), "Neg") else "It stands alone."

    def rewrite(self, match, edit):
        edit.replace(match.outputs[0], match.inputs[0].producer().inputs[0])
        return "dropped"


CHAIN = "g (float[2] x) => (float[2] y) { [one] a = Neg(x)  [two] b = Neg(a)  y = Relu(b) }"


def test_the_record_and_the_untouched_source():
    model = parse(CHAIN)
    before = model.to_proto()
    tuned = model.apply(DropDoubleNeg())
    (step,) = tuned.steps
    assert outline(tuned) == ["y = Relu(x)"]
    assert [(item.node, item.description) for item in step.rewritten] == [("two", "dropped")]
    assert [(item.node, item.reason) for item in step.declined] == [("one", "It stands alone.")]
    assert (model.to_proto(), model.steps) == (before, ())


def test_an_output_keeps_its_name():
    tuned = parse("g (float[2] x) => (float[2] y) { a = Neg(x)  y = Neg(a) }").apply(DropDoubleNeg())
    assert outline(tuned) == ["y = Identity(x)"]


def test_skip_leaves_a_node_alone_and_a_misspelt_one_is_an_error():
    tuned = parse(CHAIN).apply(DropDoubleNeg(skip=["two"]))
    assert op_types(tuned) == ["Neg", "Neg", "Relu"]
    assert tuned.steps[0].declined[-1].reason == "It is listed in skip."
    with pytest.raises(wb.WorkbenchError, match=r"Unknown node 'twoo'.*Did you mean 'two'"):
        parse(CHAIN).apply(DropDoubleNeg(skip=["twoo"]))


def test_subgraphs_and_local_functions_are_reached():
    model = parse("""
        <ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2] x, bool c) => (float[2] y) {
            y = If(c) <
                then_branch = t () => (float[2] p) { a = Neg(x)  p = Neg(a) },
                else_branch = e () => (float[2] q) { q = local.Twice(x) }
            >
        }
        <domain: "local", opset_import: ["": 18]>
        Twice (u) => (w) { v = Neg(u)  n = Neg(v)  w = Abs(n) }
    """)
    tuned = model.apply(DropDoubleNeg())
    assert [node.op_type for node in walk.nodes(tuned.ir.graph)] == ["If", "Identity", "Abs"]
    x = np.array([-1, 2], np.float32)
    assert [run(tuned, x=x, c=np.array(c))[0].tolist() for c in (True, False)] == [[-1, 2], [1, 2]]


def test_functions_of_another_opset_with_attributes_and_results_that_are_inputs():
    model = parse("""
        <ir_version: 10, opset_import: ["": 20, "local": 1]>
        g (float[2] x) => (float[2] y, float[2] same) {
            a, same = local.Outer<slope = 0.5>(x)
            b, unused = local.Outer(a)
            y = local.Bounded(b)
        }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Outer <slope: float = 0.25> (u) => (w, u) { v = local.Inner<alpha: float = @slope>(u)  w = Add(v, u) }
        <domain: "local", opset_import: ["": 18]>
        Inner <alpha> (u) => (w) { [n] v = Neg(u)  x = Neg(v)  w = LeakyRelu<alpha: float = @alpha>(x) }
        <domain: "local", opset_import: ["": 18]>
        Bounded (u, low) => (w) { v = Neg(u)  w = Clip(v, low) }
    """)
    tuned = model.apply(DropDoubleNeg())
    assert outline(tuned) == [
        "t0 = LeakyRelu<alpha=0.5>(x)",
        "t1 = Add(t0, x)",
        "same = Identity(x)",
        "t3 = LeakyRelu<alpha=0.25>(t1)",
        "t4 = Add(t3, t1)",
        "t5 = Neg(t4)",
        "y = Clip(t5, )",
    ]
    assert [item.node for item in tuned.steps[0].declined][:2] == ["n", "n_2"]
    assert not tuned.ir.functions
    y, same = run(tuned, x=np.array([-8, 2], np.float32))
    assert (y.tolist(), same.tolist()) == ([15, -8], [-8, 2])


def test_a_function_whose_operators_mean_something_else_in_the_models_opset_stays():
    model = parse("""
        <ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[2, 2] x) => (float[2, 2] y) { y = local.Old(x) }
        <domain: "local", opset_import: ["": 11]> Old (u) => (w) { v = Neg(u)  n = Neg(v)  w = Softmax(n) }
    """)
    assert model.apply(DropDoubleNeg()).ir is model.ir


def test_a_pass_declares_what_tune_may_try():
    assert [one.splits for one in wb.FlashDecoding.tune_candidates()] == ["auto", 4, 16, 64]
    assert wb.Cleanup.tune_candidates() == [wb.Cleanup()]
    assert DropDoubleNeg.tune_candidates() == []
