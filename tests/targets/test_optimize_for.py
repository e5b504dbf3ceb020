import json

import pytest

import workbench as wb
from tests.helpers import op_types, parse
from workbench.cli import main


def test_a_tuned_decoder_for_migraphx(tmp_path, capsys):
    tuned = wb.load("sample:decoder").apply("flash-decoding").save(tmp_path / "tuned.onnx")
    line = ["optimize", str(tuned), "-o", str(out := tmp_path / "amd.onnx"), "--for", "MIGraphX", "--json"]
    assert main([*line, "--dim", "past_sequence_length=15"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert (said["accuracy"]["verdict"], said["check"]["unsupported"]) == ("pass", [])
    assert wb.check(out, "migraphx").passed
    assert not wb.check(tuned, "migraphx", mend=False).passed


def test_cann_gets_its_opset_and_a_command_for_the_new_file(tmp_path):
    model = parse("g (float[n,4] x) => (float[n,4] y) { y = Gelu(x) }", opset=20)
    result = wb.optimize(model, tmp_path / "npu.onnx", target="cann", dims={"n": 3})
    assert wb.load(result.saved).ir.opset_imports == {"": 18}
    assert f"--model={result.saved}" in result.check.command
    assert "x:3,4" in repr(result)


def test_what_no_pass_mends_is_not_saved(tmp_path, capsys):
    assert main(["optimize", "sample:decoder", "-o", str(tmp_path / "out.onnx"), "--for", "tensorrt"]) == 1
    assert "does not support com.microsoft.MatMulNBits" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("dims", [{}, {"n": 5}])
def test_sizes_are_pinned_only_if_the_user_gave_them(tmp_path, dims):
    model = parse(
        "g (float[n] x) => (int64[1] y, float[n] z) { s = Shape(x)  y = BitwiseNot(s)  z = Neg(x) }"
    )
    result = wb.optimize(model, tmp_path / "out.onnx", target="tensorrt", dims=dims)
    assert (result.saved is not None, "BitwiseNot" not in op_types(result.model)) == (bool(dims), bool(dims))


def test_an_unknown_destination(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'cann'"):
        wb.optimize("sample:detector", tmp_path / "out.onnx", target="can")
