import numpy as np
import pytest

import workbench as wb
from tests.helpers import op_types, parse, run
from workbench.recipes import parse_pass

CACHE = """g (float[batch,past] old, float[batch,1] new, float[batch,"past + 1"] mask, float[?] other)
    => (float[batch,total] y) { all = Concat<axis=1>(old, new)  y = Add(all, mask) }"""


def shapes(model):
    graph = model.to_proto().graph
    return {
        value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }


def test_one_name_is_pinned_everywhere_and_the_others_stay():
    model = parse(CACHE)
    found = shapes(model.apply(wb.FixDims(batch=2)))
    assert (found["old"], found["mask"], found["y"]) == ([2, "past"], [2, "past + 1"], [2, "total"])
    assert shapes(model)["old"] == ["batch", "past"]


@pytest.mark.parametrize("past", [0, 5])
def test_formulas_and_outputs_follow(past):
    found = shapes(parse(CACHE).apply(f"fix-dims:past={past}"))
    assert found["mask"] == found["y"] == ["batch", past + 1]


def test_a_nameless_axis_goes_by_its_position():
    assert shapes(parse(CACHE).apply("fix-dims:other[0]=7"))["other"] == [7]


def test_a_name_that_an_exporter_reused_on_an_output_is_not_believed():
    result = parse("g (float[n] x) => (float[n] y) { y = Concat<axis=0>(x, x) }").apply("fix-dims:n=3")
    assert shapes(result)["y"] == [6]
    assert "comes to 6" in result.steps[0].notes[0]


def test_cleanup_then_folds_what_the_size_decides():
    model = parse(
        "g (int64[n] x) => (int64[n] y) { s = Size(x)  r = Range(zero, s, one)  y = Add(x, r) }",
        zero=np.int64(0),
        one=np.int64(1),
    )
    result = model.apply("fix-dims:n=3", "cleanup")
    assert op_types(result) == ["Add"]
    assert run(result, x=np.ones(3, np.int64))[0].tolist() == [1, 2, 3]


def test_the_text_form_round_trips():
    fixed = wb.FixDims({"a b": 2, "x=y": 0}, batch=np.int64(4))
    assert str(fixed) == 'fix-dims:"a b"=2,"x=y"=0,batch=4'
    assert parse_pass(str(fixed)) == fixed
    assert len({fixed, parse_pass(str(fixed))}) == 1


@pytest.mark.parametrize("size", [-1, 1.5, True, "many", None])
def test_a_size_is_a_whole_number(size):
    with pytest.raises(wb.WorkbenchError, match="batch must be a whole number"):
        wb.FixDims(batch=size)


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'batch'"):
        parse(CACHE).apply("fix-dims:bacth=2")


def test_a_size_must_agree_with_an_inputs_default():
    model = parse("g (float[n] x, float[n] w) => (float[n] y) { y = Add(x, w) }", w=np.ones(3, np.float32))
    with pytest.raises(wb.WorkbenchError, match="its default is"):
        model.apply("fix-dims:n=2")


def test_without_sizes_it_lists_the_names():
    (step,) = parse(CACHE).apply("fix-dims").steps
    assert not step.rewritten
    assert "batch, past" in step.notes[0]
