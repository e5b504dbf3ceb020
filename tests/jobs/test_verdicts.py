"""Wrong models that one run on plain inputs would pass, and right ones that it would fail."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import parse
from workbench.jobs.reference import Reference
from workbench.measure.accuracy import Difference
from workbench.reports.comparison import errors_table

pytestmark = pytest.mark.usefixtures("in_process")

PLAIN = "(float[8] x) => (float[8] y)"
BRANCHES = (
    "y = If(flag) <then_branch = a () => (float[8] p) {{ p = {}(x) }},"
    " else_branch = b () => (float[8] q) {{ q = {}(x) }}>"
)


def model(body, signature=PLAIN, **weights):
    return parse(f"g {signature} {{ {body} }}", **weights)


def compare(before, after, **settings):
    return wb.compare(before, after, provider="cpu", seconds=0, **settings)


@pytest.mark.parametrize(
    ("inputs", "right", "wrong"),
    [
        ("float[8] x, bool flag", BRANCHES.format("Abs", "Neg"), BRANCHES.format("Relu", "Neg")),
        ("float[8] x, bool flag", BRANCHES.format("Abs", "Neg"), BRANCHES.format("Abs", "Relu")),
        ("float[1, 8] x, float[1, 8] mask", "y = Mul(x, mask)", "y = Identity(x)"),
        ("float[8] x, float[1] scale", "y = Mul(x, scale)", "y = Identity(x)"),
        ("uint8[99] x", "y = Cast<to = 1>(x)", "signed = Cast<to = 3>(x)  y = Cast<to = 1>(signed)"),
    ],
    ids=["then", "else", "the mask of a single row", "a factor", "bright pixels"],
)
def test_a_fault_that_plain_values_would_hide(inputs, right, wrong):
    before, after = (model(body, f"({inputs}) => (float[] y)") for body in (right, wrong))
    assert compare(before, before).accuracy.verdict == "pass"
    assert compare(before, after).accuracy.verdict == "fail"


def test_a_fault_that_needs_another_size_names_it():
    signature = "(float[1, 3, h, w] x) => (int64[4] y)"
    after = model("t = Transpose<perm = [0, 1, 3, 2]>(x)  y = Shape(t)", signature)
    accuracy = compare(model("y = Shape(x)", signature), after).accuracy
    assert accuracy.verdict == "fail"
    assert "at h=192, w=160" in accuracy.reason


def test_outputs_that_show_nothing_qualify_the_pass():
    empty = model("y = Slice(x, zero, zero)", "(float[8] x) => (float[] y)", zero=[0])
    for blank in (empty, model("y = Sub(x, x)")):
        assert "Accuracy: pass (blank outputs)" in str(compare(blank, blank))
    assert compare(model("y = Abs(x)"), model("y = Abs(x)")).accuracy.caveat is None


def test_a_changed_interface_is_noted():
    before = model("a = Abs(x)  b = Neg(x)", "(float[8] x, float[8] idle) => (float[8] a, float[8] b)")
    after = model("a = Abs(x)  n = Neg(x)  b = Cast<to = 11>(n)", "(float[8] x) => (double[8] b, float[8] a)")
    assert compare(before, after).notes == (
        "The second model lacks inputs: idle.",
        "The second model has outputs of another type: b.",
        "The second model has its outputs in another order.",
    )


def test_a_model_that_the_provider_never_ran_is_not_called_wrong():
    unloadable = model("y = Add(x, x)", "(bfloat16[8] x) => (bfloat16[8] y)")
    assert compare(unloadable, unloadable).accuracy.reason.startswith("The model does not run")
    accuracy = compare(unloadable, unloadable.apply("cleanup")).accuracy
    assert (accuracy.verdict, accuracy.reason[:18]) == ("error", "Neither model runs")


def test_a_model_that_needs_positive_inputs_gets_them():
    logarithm = model("low = ReduceMin(x)  y = Log(low)", "(float[50] x) => (float[1] y)")
    assert compare(logarithm, logarithm).accuracy.verdict == "pass"


def test_an_overflow_that_the_original_has_too_is_not_the_rewrites():
    narrowing = model("y = Cast<to = 10>(x)", "(float[2] x) => (float16[2] y)")
    assert compare(narrowing, narrowing, inputs={"x": [1.0, 1e6]}).accuracy.verdict == "pass"


def test_nameless_random_operators_draw_the_same_noise_wherever_they_stand():
    before = model("r = RandomNormalLike(x)  y = Add(x, r)")
    after = model("same = Identity(x)  r = RandomNormalLike(same)  y = Add(x, r)")
    assert compare(before, after).accuracy.verdict == "pass"


@pytest.mark.parametrize(
    "drift", [Difference(2.0, 1.17), Difference(np.inf, np.inf, problem="has shape [9]")]
)
def test_a_model_that_the_provider_alone_throws_off(monkeypatch, drift):
    errors = Reference.errors
    monkeypatch.setattr(
        Reference,
        "errors",
        lambda self, target, *rest: {"y": drift} if target.optimized else errors(self, target, *rest),
    )
    report = compare(model("y = Abs(x)"), model("n = Neg(x)  y = Abs(n)"))
    for shown in (repr(report), report._repr_html_(), repr(wb.Sweep((report,)))):
        assert "pass (on the CPU with optimisations off only)" in shown
    assert errors_table(report.accuracy).rows[0][-2:] == ["0", "pass"]
    assert wb.Comparison.from_dict(report.to_dict()) == report
    assert compare(model("y = Abs(x)"), model("y = Relu(x)")).accuracy.verdict == "error"


def quantised(gain):
    """Rounding a step differently flips a level now and then, and the sine makes much of that."""
    return model(
        """scaled = Mul(x, gain)  levels, step, zero = DynamicQuantizeLinear(scaled)
           whole = Cast<to = 1>(levels)  angle = Mul(whole, turn)  y = Sin(angle)""",
        "(float[20000] x) => (float[20000] y)",
        gain=np.full(20000, gain, np.float32),
        turn=np.float32(3),
    )


def test_quantised_activations_are_allowed_what_rounding_does_to_the_original():
    gain = 1.3 * (1 + np.random.default_rng(1).uniform(-1e-5, 1e-5, 20000))
    accuracy = compare(quantised(1.3), quantised(gain)).accuracy
    assert (accuracy.verdict, accuracy.caveat) == ("pass", "coarse")
    assert compare(quantised(1.3), quantised(1.3)).accuracy.caveat is None
    assert compare(quantised(1.3), quantised(-1.3)).accuracy.verdict == "fail"


@pytest.mark.parametrize("record", ['version = 1\npasses = ["prune:ratio=2"]', "version = 2"])
def test_a_file_from_a_later_version_is_still_of_use(record):
    proto = model("same = Identity(x)  y = Abs(same)").to_proto()
    proto.metadata_props.add(key="workbench.recipe", value=record)
    tuned = wb.load(wb.load(proto).apply("cleanup").to_proto())
    assert compare(model("y = Abs(x)"), tuned).accuracy.verdict == "pass"
    kept = " ".join(tuned.ir.metadata_props.values())
    assert "cleanup" in kept
    assert "prune:ratio=2" in kept or record in kept


def test_provider_options_that_cannot_work():
    same = model("y = Abs(x)")
    assert "ignored use_tf32" in compare(same, same, provider_options={"use_tf32": 0}).notes[0]
    with pytest.raises(wb.WorkbenchError, match="device_id must be a whole number"):
        compare(same, same, provider_options={"device_id": "one"})


def test_results_show_themselves_in_a_prompt_and_a_notebook(tmp_path):
    source = model('["<i>"] same = Identity(x)  y = Abs(same)')
    optimized, found = (
        wb.optimize(source, tmp_path / "out.onnx", "cleanup", provider="cpu"),
        wb.inspect(source),
    )
    for shown in (repr(optimized), optimized._repr_html_()):
        assert all(words in shown for words in ("cleanup", "Accuracy: pass", "Saved"))
    for shown in (repr(found), found._repr_html_()):
        assert all(words in shown for words in ("2 nodes", "flash-decoding"))
    assert "<i>" not in optimized._repr_html_() + found._repr_html_()


def test_a_lossy_pass_that_fails_on_generated_inputs_asks_for_real_ones():
    proto = model("q = QuantizeLinear(x, step)  y = DequantizeLinear(q, step)", step=np.float32(9)).to_proto()
    proto.metadata_props.add(key="workbench.recipe", value=wb.Recipe(["quantize"]).to_text())
    assert "Try real ones" in compare(model("y = Abs(x)"), proto).notes[0]
    assert compare(model("y = Abs(x)"), proto, inputs={"x": np.ones(8)}).notes == ()
