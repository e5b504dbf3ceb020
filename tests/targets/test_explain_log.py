"""The logs here are written for the tests, in the forms that ATC's source and manual give."""

import json
import random
import time

import pytest

import workbench as wb
from tests.helpers import parse
from workbench.cli import main
from workbench.reports.render.text import printable


def built(name, op_type, stack=""):
    return (
        f"Failed to compile Op [{name}]. (oppath: [Pre-compile /opt/ascend-toolkit/7.0.RC1/impl/op.py failed "
        f"with errormsg/stack: {stack}], optype: [{op_type}])\n"
        f"Pre-compile op[{name}] failed, oppath[/opt/op.py], optype[{op_type}], taskID[7].[FUNC:Report]\n"
    )


SILENT = (
    "atc --model=net.onnx --framework=5 --soc_version=Ascend310B4\n"
    + built("Concat_11", "ConcatD")
    + built("Pow_3/Square", "Square")
    + built("PartitionedCall_Transpose_26_Transpose_5", "Transpose")
    + built("trans_Cast_2", "Cast")
    + "[SubGraphOpt][Pre-Comp][Node Mul_1] Failed to pre-compile. Tid is [281470000000001], TaskId is [9]\n"
    + "[SubGraphOpt][Pre-Comp][Node Mul_18] Failed to pre-compile. Tid is [281470000000001], TaskId is [9]\n"
    + "[SubGraphOpt][Pre-Comp]Failed to pre-compile graph [partition0_rank1]\n回复\n"
)
TRACED = [
    ("Concat_11", "ConcatD", "Concat_11", "node"),
    ("Pow_3/Square", "Square", "Pow_3", "part"),
    ("PartitionedCall_Transpose_26_Transpose_5", "Transpose", "Transpose_26", "part"),
    ("trans_Cast_2", "Cast", None, "compiler"),
    ("Mul_1", None, "Mul_1", "node"),
    ("Mul_18", None, "Mul_18", "node"),
]


def model_with(*names):
    proto = parse("g (float[batch,3] images) => (float[batch,3] y) { y = Relu(images) }").to_proto()
    for name in names:
        op_type = name.rpartition("/")[2].partition("_")[0]
        proto.graph.node.add(name=name, op_type=op_type, input=["images"] * 3, output=[f"{name}.out"])
    return wb.load(proto)


@pytest.fixture(scope="module")
def model():
    return model_with("Concat_11", "Pow_3", "Transpose_26", "Transpose_5", "Cast_2", "Mul_1", "Mul_18")


def traced(explanation):
    return [(f.name, f.op_type, f.node, f.origin) for f in explanation.failures]


def test_a_log_pasted_twice_names_each_failure_once_and_blames_the_toolchain(model):
    for found in (wb.explain_log(text=SILENT * 2, model=model), wb.explain_log(text=SILENT * 2)):
        assert traced(found) == TRACED
        assert list(found.by_operator) == ["Mul", "Concat", "Pow", "Transpose", "Cast"]
        for words in ("6 nodes", "likely", "toolchain", "TE_PARALLEL_COMPILER=1", "Arm", "7.0.RC1", "310B4"):
            assert words in found.diagnosis


def test_one_kind_of_node_failing_is_not_blamed_on_the_toolchain():
    found = wb.explain_log(text="".join(built(f"Resize_{n}", "ResizeD") for n in range(5)))
    assert "toolchain" not in found.diagnosis
    assert "does not say why" in found.diagnosis


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.upper().encode(),
        lambda text: text.lower().encode(),
        lambda text: text.encode("gbk"),
        lambda text: text.replace(" ", "\xa0").encode(),
        lambda text: text.replace("\n", "").encode(),
        lambda text: text.replace("\n", "\x1b[0m\n   \x1b[31m").encode(),
    ],
)
def test_a_log_is_read_however_it_was_saved(saved, model, tmp_path):
    (log := tmp_path / "日志 1.log").write_bytes(saved(SILENT))
    found = wb.explain_log(log, model)
    assert [(f.node, f.origin) for f in found.failures] == [row[2:] for row in TRACED]
    assert [f.op_type and f.op_type.lower() for f in found.failures] == [
        r[1] and r[1].lower() for r in TRACED
    ]
    assert "toolchain" in found.diagnosis


FORMS = [
    (
        "E19010: No parser is registered for Op [/a[0]/warp_3, optype [ai.onnx::11::warp]].",
        [("/a[0]/warp_3", "warp")],
        "custom",
    ),
    (
        "E19010: [PID: 41] 2025-01-02-03:04:05.678.901 No parser is registered for Op "
        "[/c/Conv, optype [ai.onnx::21::Conv]].",
        [("/c/Conv", "Conv")],
        "opset, 21, is too new",
    ),
    ("No parser is registered for Op [n, optype [ai.onnx::17::Relu]].", [("n", "Relu")], "newer CANN"),
    ("E13010: No operator plugin is registered for Op: my op, optype: Mine.", [("my op", "Mine")], "plugin"),
    ("E10501: IR for Op n_1 with optype Mine is not registered.", [("n_1", "Mine")], "ASCEND_OPP_PATH"),
    ("IR for Op [n_1] with optype [Mine] is not registered.", [("n_1", "Mine")], "prototype"),
    (
        "EZ3003: No supported Ops kernel and engine are found for [Det_4], optype [Det].",
        [("Det_4", "Det")],
        "OPP",
    ),
    (
        "EZ3002: Optype [Add] of Ops kernel [AIcoreEngine] is unsupported. Reason: no DT_DOUBLE.",
        [],
        "AIcoreEngine refuses Add: no DT_DOUBLE",
    ),
    (
        "E10001: Value [-1] for parameter [images] is invalid. Reason: maybe you should set input_shape to "
        "specify its shape",
        [("images", None)],
        "--input_shape=images:1,3,224,224",
    ),
    ("E10001: Value [9] for parameter [--framework] is invalid. Reason: too large.", [], "--framework: too"),
    ("E10016: Op name image specified in --input_shape is not found in the model.", [("image", None)], "own"),
    ("E16005: The model has [2] [--domain_version] fields, but only one is allowed.", [], "2 opset imports"),
    ("E10054: The required parameter --soc_version for ATC is empty.", [], "npu-smi"),
    (
        "E20101: Value [Ascend1] for parameter [ge.socVersion] is invalid. Reason: The platform "
        "configuration file cannot be found based on the configured soc_version.",
        [],
        "does not know the chip",
    ),
    (
        "EE1001: ModelCheckCompatibility failed, supported socVersion=Ascend910B3, but the model "
        "socVersion=Ascend910B",
        [],
        "--soc_version=Ascend910B3",
    ),
    ("EC0010: Failed to import Python module [ModuleNotFoundError: No module named 'attr'.].", [], "l attrs"),
    ("AttributeError: `np.float_` was removed in the NumPy 2.0 release.", [], "numpy<2"),
    (
        "E89999: Inner Error!\nE89999 op[Add_7], dims 3 and 4 differ[FUNC:X]\nVerifying Add_7 failed.\n"
        "Call InferShapeAndType for node:Add_7(Add) failed[FUNC:Infer]",
        [("Add_7", "Add")],
        "says: op[Add_7], dims 3 and 4 differ.",
    ),
    ("[ERROR] GE(1,atc): Current available mem is too small", [], "2 GB"),
    (
        "E40021: Failed to compile Op [Conv_1,Relu_2,]. (optype: [Conv2D])",
        [("Conv_1", "Conv2D"), ("Relu_2", None)],
        "Conv_1",
    ),
    (
        built("Pad_1,", "PadV3", "Traceback:\n  File x[0], line 3\nRuntimeError: pads [9] too wide\n"),
        [("Pad_1", "PadV3")],
        "RuntimeError: pads [9] too wide",
    ),
    (
        "Failed to pre-compile node /l.1/Slice_2. thread id is [1], task is [2].",
        [("/l.1/Slice_2", None)],
        "why",
    ),
]


@pytest.mark.parametrize(("log", "failures", "words"), FORMS)
def test_each_known_form(log, failures, words):
    found = wb.explain_log(text=f"ATC start working now.\n{log}\nbuild graph failed")
    assert [(f.name, f.op_type) for f in found.failures] == failures
    assert words in found.diagnosis
    assert len(found.causes) == 1


def test_a_stack_that_a_paste_wrapped_is_not_taken_for_an_empty_one():
    log = "".join(built(f"{kind}_1", kind, "OSError: disk full") for kind in ("Mul", "Add", "Relu"))
    found = wb.explain_log(text=log.replace(" failed with", "\nfailed with"))
    assert [failure.message for failure in found.failures] == ["OSError: disk full"] * 3
    assert "empty" not in found.diagnosis


def test_a_log_that_a_forum_escaped():
    escaped = SILENT.replace("_", "\\_").replace("[", "\\[").replace("]", "\\]")
    assert traced(wb.explain_log(text=escaped)) == TRACED


def test_another_program_s_error_and_a_success_are_not_called_atc_s_failure():
    assert "no known ATC line" in wb.explain_log(text="No module named 'torch'").diagnosis
    assert wb.explain_log(text=SILENT + "ATC run success").diagnosis.startswith("ATC reports success")
    assert "success" not in wb.explain_log(text="ATC run success\n" + SILENT).diagnosis


def test_a_node_with_no_name_is_not_given_one():
    found = wb.explain_log(text="No parser is registered for Op [, optype [ai.onnx::11::Foo]].")
    assert not found.failures
    assert "operator Foo" in found.diagnosis


def test_a_missing_module_explains_the_failures_after_it():
    found = wb.explain_log(text=SILENT + "ModuleNotFoundError: No module named 'decorator'")
    assert [advice.cause for advice in found.causes] == ["missing-module", "build-failed"]
    assert "toolchain" not in found.diagnosis


def test_an_input_is_no_node_and_gets_the_model_s_own_shapes():
    found = wb.explain_log(text=FORMS[8][0] + "\n" + FORMS[10][0], model=model_with("images_1"))
    assert [(f.node, f.origin) for f in found.failures] == [(None, "input"), (None, "unknown")]
    assert "--input_shape=images:1,3" in found.diagnosis
    assert "Did you mean images?" in found.diagnosis


@pytest.mark.parametrize(
    ("name", "node"),
    [
        ("/m/Slice_1_ascend_mbatch_batch_5", "/m/Slice_1"),
        ("/m/Slice_ascend_mbatch_batch_5", "/m/Slice"),
        ("PartitionedCall_/m/Slice_StridedSlice_1", "/m/Slice"),
        ("PartitionedCall_/m/Slice_1_StridedSlice_9", "/m/Slice_1"),
        ("If_4_0_then_branch/Mul_1", "Mul_1"),
        ("Mul_1Relu_2", "Mul_1"),
        ("Mul_18", None),
        ("/m/Slice_2", None),
    ],
)
def test_names_are_traced_to_whole_nodes_only(name, node):
    found = wb.explain_log(
        text=built(name, "X"), model=model_with("/m/Slice", "/m/Slice_1", "Mul_1", "Mul_4")
    )
    assert found.failures[0].node == node
    assert bool(found.notes) == (node is None)


def test_the_command(tmp_path, capsys, model):
    (log := tmp_path / "atc.log").write_text(SILENT, encoding="utf-8")
    assert main(["explain-log", str(log), "--model", str(model.save(tmp_path / "m.onnx")), "--json"]) == 0
    said = json.loads(capsys.readouterr().out)
    assert [(f["name"], f["op_type"], f["node"]) for f in said["failures"]] == [row[:3] for row in TRACED]

    log.write_text("make: *** [all] Error 1\nE77777: something new\n")
    assert main(["explain-log", str(log)]) == 0
    assert (
        "No known ATC failure line was found in this log. It has the error code E77777"
        in capsys.readouterr().out
    )

    log.write_text(SILENT, encoding="utf-16")
    assert main(["explain-log", str(log)]) == main(["explain-log", str(tmp_path / "none")]) == 2
    assert "save it as UTF-8" in capsys.readouterr().err


def test_names_stay_text_in_a_notebook_and_in_advice():
    advice = wb.explain_log(text=FORMS[8][0].replace("images", "$(echo a)")).diagnosis
    assert "--input_shape='$(echo a):1,3,224,224'" in advice
    assert "<img" not in wb.explain_log(text=built("<img src=x>", "Mul", "<img>"))._repr_html_()


def test_mangled_logs_are_explained_without_a_crash(model):
    draw, lines = random.Random(0), [*SILENT.splitlines(), *(form[0] for form in FORMS)]
    for _ in range(400):
        text = "\n".join(draw.choices(lines, k=5))
        for _ in range(draw.randrange(8)):
            at = draw.randrange(len(text) + 1)
            text = (
                text[:at]
                + draw.choice(["", *"[](),.:/_\n²İ\0", "::", "9" * 30])
                + text[at + draw.randrange(9) :]
            )
        found = wb.explain_log(text=text, model=draw.choice([None, model]))
        names = [failure.name for failure in found.failures]
        assert all(names) and len(set(names)) == len(names)  # noqa: PT018
        assert json.dumps(found.to_dict())
        assert printable(found.causes[0].summary) in repr(found)
        assert "\0" not in repr(found)


@pytest.mark.parametrize(
    "piece",
    [
        "[",
        "_1",
        "[Node ",
        "Failed to compile Op [",
        "IR for Op ",
        "for parameter ",
        "errormsg/stack: ]",
        "a.",
    ],
)
def test_no_pattern_takes_more_than_linear_time(piece, model):
    log = f"No parser is registered for Op [{piece * 25}, optype [{piece * (20_000 // len(piece))}"
    began = time.process_time()
    wb.explain_log(text=log, model=model)
    assert time.process_time() - began < 3  # ten times what it takes
