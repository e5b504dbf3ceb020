import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import workbench as wb
from tests.helpers import op_types, outline, run
from tests.zero_point.layers import DTYPES, FORMS, layer, stored
from tests.zero_point.stock import both_runs, optimised_ops


def convert(model, dtype, **options):
    return wb.load(model).apply(wb.ZeroPoint(dtype=dtype, **options))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_every_form_becomes_every_dtype(bits, dtype):
    rng = np.random.default_rng([bits, DTYPES.index(dtype)])
    for form, g_idx in itertools.product(FORMS, [None, "sorted", "shuffled", "uneven"]):
        made = layer(
            form,
            bits,
            g_idx=g_idx,
            k=int(rng.choice([7, 32, 48, 70, 128, 150])),
            n=int(rng.choice([1, 3, 8])),
            block_size=int(rng.choice([16, 32, 64])),
            dtype=rng.choice([np.float32, np.float16]),
            bias=rng.integers(2),
            flat=rng.integers(2),
            seed=rng.integers(1000),
        )
        opset = int(rng.choice([9, 11, 13, 17, 21, 23]))
        tuned = convert(made.model(opset), dtype)
        assert not tuned.steps[0].declined
        assert not tuned.steps[0].lossy
        assert op_types(tuned).count("MatMulNBits") == 1
        assert tuned.ir.opset_imports[""] == opset
        points = [array.dtype for name, array in stored(tuned).items() if "zero" in name]
        assert points == [dtype] or (dtype == "uint8" and not points)
        made.assert_result(both_runs(tuned, x=made.x))
        assert not convert(tuned, dtype).steps[1].rewritten


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("activations", [np.float32, np.float16])
def test_a_tour_of_the_dtypes_ends_where_it_began(bits, activations):
    made = layer("packed", bits, dtype=activations, flat=True)
    model = made.model()
    for first, second in itertools.permutations(DTYPES[1:], 2):
        tour = convert(convert(convert(model, first), second), "uint8")
        assert [len(step.rewritten) for step in tour.steps] == [1, 1, 1]
        assert tour.steps[1].rewritten[0].description.startswith(f"{first} to {second}")
        assert outline(tour) == outline(model)
        assert sorted(a.tobytes() for a in stored(tour).values()) == sorted(
            a.tobytes() for a in made.tensors.values()
        )


LAYER = "MatMulNBits<K=48, N=2, bits={}, block_size=16>"


@pytest.mark.parametrize(
    ("bits", "dtype", "front", "points"),
    [
        (4, "uint8", [], "[33, 3, 84, 6]"),
        (4, "float32", [], "[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]"),
        (4, "float16", ["t0 = Cast<to=1>([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])"], "t0"),
        (8, "float16", ["t0 = Cast<to=2>([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])"], "t0"),
        (
            8,
            "int8",
            [
                "t0 = Cast<to=1>([[-127, -126, -125], [-124, -123, -122]])",
                "t1 = Add(t0, 128.0)",
                "t2 = Cast<to=2>(t1)",
            ],
            "t2",
        ),
        (
            4,
            "int8",
            [
                "t0 = Cast<to=1>([[1, 2, 3], [4, 5, 6]])",
                "t1 = Concat<axis=1>(t0, [[0.0], [0.0]])",
                "t2 = Reshape(t1, [2, -1, 2])",
                "t3 = MatMul(t2, [1.0, 16.0])",
                "t4 = Cast<to=2>(t3)",
            ],
            "t4",
        ),
    ],
)
def test_whole_graphs(bits, dtype, front, points):
    made = layer("int32", bits, k=48, n=2, block_size=16, points=[[1, 2, 3], [4, 5, 6]])
    scales = made.tensors["scales"].tolist()
    last = f"y = {LAYER.format(bits)}(x, uint8[2, 3, {2 * bits}], {scales}, {points})"
    assert outline(convert(made.model(), dtype)) == [*front, last]


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_runtime_folds_the_conversion_away(bits, dtype, tmp_path):
    assert optimised_ops(convert(layer("packed", bits).model(), dtype), tmp_path) == ["MatMulNBits"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("level", [1, 2, 3, 4])
def test_every_accuracy_level_reads_the_converted_zero_points(bits, dtype, nested, level):
    made = layer("int32", bits, k=256, n=16, block_size=64, dtype=[np.float32, np.float16][level == 2])
    made.attributes["accuracy_level"] = level
    branch = helper.make_graph([made.node(y="a")], "branch", [], [made.declared("a", "N")])
    nodes = [helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)]
    proto = made.proto(nodes=nodes if nested else None)
    proto.graph.input.append(helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))
    for (got,) in both_runs(convert(proto, dtype), x=made.x, flag=np.array(True)):
        assert np.linalg.norm(got - made.want) < 0.02 * np.linalg.norm(made.want)


@pytest.mark.parametrize("form", FORMS[1:])
def test_default_zero_points_are_dropped(form):
    made = layer(form, points=8, bias=True)
    tuned = convert(made.model(), "uint8")
    assert sorted(stored(tuned)) == ["bias", "scales", "w"]
    made.assert_result(both_runs(tuned, x=made.x))


def test_a_float_type_says_what_it_costs():
    notes = " ".join(convert(layer(dtype=np.float16).model(), "float32").steps[0].notes)
    assert "off the GPU" in notes
    assert "fast kernels" in notes


@pytest.mark.parametrize(
    ("points", "dtype"), [(1.5, "uint8"), (1.5, "int32"), (-1.0, "int8"), (16.0, "uint8"), (1.37, "float16")]
)
def test_what_the_type_cannot_hold_is_declined_unless_lossy(points, dtype):
    model = layer("float32", points=points).model()
    exact = convert(model, dtype)
    assert exact.ir is model.ir
    assert "lossy=true" in exact.steps[0].declined[0].reason

    rounded = convert(model, dtype, lossy=True)
    assert rounded.steps[0].lossy
    identity = np.eye(80, dtype=np.float32)[None]
    (old,), (new,) = run(model, x=identity), run(rounded, x=identity)
    reported = float(rounded.steps[0].rewritten[0].description.split("error of ")[1].split()[0])
    assert reported == pytest.approx(np.linalg.norm(new - old) / np.linalg.norm(old), rel=0.01)


def test_lossy_is_claimed_only_where_something_was_lost():
    assert not convert(layer("float32").model(), "uint8", lossy=True).steps[0].lossy


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("g_idx", [None, "uneven"])
@pytest.mark.parametrize(("activations", "dtype"), list(itertools.product(DTYPES[3:], repeat=2)))
def test_fractional_zero_points_stay_exact_in_floats(bits, g_idx, activations, dtype):
    points = np.arange(-1, 17).reshape(6, 3) * 2**bits / 16 + 0.375 * (1 + (bits == 8))
    made = layer("float32", bits, points=points, g_idx=g_idx, dtype=activations, bias=True)
    tuned = convert(made.model(), dtype)
    assert ("MatMulNBits" in op_types(tuned)) == (bits < 8)
    assert max(stored(tuned).values(), key=np.size).dtype == np.uint8
    made.assert_result(both_runs(tuned, x=made.x))


def test_signed_weights_move_up_with_their_zero_points():
    made = layer("uint8", 8)
    for name in ("w", "zeros"):
        made.tensors[name] = (made.tensors[name].astype(int) - 128).astype(np.int8)
    made.assert_result(both_runs(convert(made.model(), "uint8"), x=made.x))


@pytest.mark.parametrize(("name", "shape"), [("w", (6, -1)), ("scales", (6, 3, 1)), ("zeros", (6, 2, 1))])
def test_layouts_that_the_runtime_refuses_are_repaired(name, shape):
    made = layer()
    made.tensors[name] = made.tensors[name].reshape(shape)
    made.assert_result(both_runs(convert(made.model(), "uint8"), x=made.x))


def test_g_idx_may_be_padded_to_whole_blocks():
    made = layer(g_idx="shuffled")
    made.tensors["g_idx"] = np.pad(made.tensors["g_idx"], (0, 16))
    tuned = convert(made.model(), "uint8")
    assert op_types(tuned) == ["Gather", "MatMulNBits"]
    made.assert_result(both_runs(tuned, x=made.x))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"zeros": np.zeros((6, 3), np.int64)}, "zero points is int64, but must be uint8, int8, int32"),
        ({"zeros": np.zeros((6, 3), np.float64)}, "zero points is float64"),
        ({"zeros": np.zeros((6, 4), np.uint8)}, r"is \[6, 4\].* 12 or 18 elements"),
        ({"zeros": np.zeros((6, 2), np.int32)}, r"is \[6, 2\].* be 18 elements"),
        ({"zeros": np.zeros((3, 6), np.int32)}, "in 6 rows"),
        ({"zeros": np.full((6, 3), 16, np.uint8)}, "is 16, .* 0 to 15"),
        ({"zeros": np.full((6, 3), -1, np.int8)}, "is -1, .* 0 to 15"),
        ({"zeros": np.full((6, 3), np.nan, np.float32)}, "is nan"),
        ({"w": np.zeros((6, 3, 16), np.int8)}, "weights is int8, but must be uint8"),
        ({"w": np.zeros((6, 3, 8), np.uint8)}, "288 elements"),
        ({"scales": np.ones((6, 3), np.float16)}, "scales is float16, but must be float32"),
        ({"scales": np.ones(6, np.float32)}, "18 elements"),
        ({"bias": np.ones(5, np.float32)}, "6 elements"),
        ({"bias": np.ones(6, np.float16)}, "bias is float16"),
        ({"g_idx": np.zeros(80, np.int64)}, "g_idx is int64, but must be int32"),
        ({"g_idx": np.zeros(79, np.int32)}, "80 or 96"),
        ({"g_idx": np.full(80, 3, np.int32)}, "holds 3.* 0 to 2"),
        ({"bits": 3}, "bits is 3"),
        ({"block_size": 24}, "block_size is 24"),
    ],
)
def test_refusals_name_the_node_the_finding_and_the_rule(change, words):
    made = layer()
    (made.attributes if change.keys() <= made.attributes.keys() else made.tensors).update(change)
    with pytest.raises(wb.WorkbenchError, match=f"layer_y .*{words}"):
        convert(made.model(), "uint8")
    assert convert(made.model(), "uint8", skip=["layer_y"]).steps[0].declined


def test_zero_points_that_a_caller_may_override_are_declined():
    proto = layer().proto()
    proto.graph.input.append(helper.make_tensor_value_info("zeros", onnx.TensorProto.UINT8, [6, 2]))
    assert "between runs" in convert(proto, "int8").steps[0].declined[0].reason


@pytest.mark.parametrize("dtype", DTYPES)
def test_constant_nodes(dtype):
    made = layer("int32", g_idx="shuffled")
    proto = made.proto()
    constants = [helper.make_node("Constant", [], [t.name], value=t) for t in proto.graph.initializer]
    proto = made.proto(nodes=[*constants, made.node()])
    del proto.graph.initializer[:]
    made.assert_result(both_runs(convert(proto, dtype), x=made.x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("flag", [True, False])
def test_branches_and_functions_share_one_converted_tensor(dtype, flag):
    made = layer("uint8", g_idx="shuffled")
    names = list(made.node().input)
    call = helper.make_node("Linear", names, ["b"], domain="local")
    branches = {
        f"{side}_branch": helper.make_graph([node], side, [], [made.declared(node.output[0], "N")])
        for side, node in (("then", made.node(y="a")), ("else", call))
    }
    proto = made.proto(nodes=[helper.make_node("If", ["flag"], ["y"], **branches)])
    proto.graph.input.append(helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))
    proto.functions.append(
        helper.make_function("local", "Linear", names, ["y"], [made.node()], proto.opset_import)
    )
    proto.opset_import.append(helper.make_opsetid("local", 1))
    tuned = convert(proto, dtype)
    assert len(tuned.steps[0].rewritten) == 2
    assert [array.dtype for name, array in stored(tuned).items() if "zero" in name] == [dtype]
    made.assert_result(both_runs(tuned, x=made.x, flag=np.array(flag)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_bfloat16_layers_convert_though_no_cpu_kernel_runs_them(dtype):
    made = layer("int32", g_idx="uneven", dtype=ml_dtypes.bfloat16)
    tuned = convert(made.model(), dtype)
    onnx.checker.check_model(tuned.to_proto(), full_check=True)
    assert not convert(tuned, dtype).steps[1].rewritten
    assert outline(convert(tuned, "uint8")) == outline(convert(made.model(), "uint8"))


def test_a_model_that_names_no_standard_opset():
    made = layer()
    proto = made.proto()
    del proto.opset_import[0]
    made.assert_result(both_runs(convert(proto, "int8"), x=made.x))


def test_ir_version_3_gains_no_inputs():
    made = layer()
    proto = made.proto(9)
    proto.ir_version = 3
    tuned = convert(proto, "int8")
    assert {value.name for value in tuned.to_proto().graph.input} == {"x", "w", "scales"}
    assert not convert(tuned, "int8").steps[1].rewritten
    made.assert_result(both_runs(tuned, x=made.x))
