"""How ONNX Runtime finds the operator, and what the launcher makes of a call."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from tests.kernels.calls import assert_matches, random_call, wrong_body
from workbench.ops import FLASH_DECODE

HEAD = '<ir_version: 10, opset_import: ["": 18, "workbench": 1, "local": 1]>'
INPUTS = "float[1,2,1,8] q, float[1,1,50,8] k, float[1,1,50,8] v"


def parse(text):
    model = onnx.parser.parse_model(HEAD + text)
    model.functions.extend(wrong_body(name, ["q", "k", "v"], ["o"]) for name in FLASH_DECODE.kernel_names)
    return model


def test_every_name_reaches_the_kernel(backend):
    call = random_call(np.float32, 1, 2, 1, 1, 50, 8, scale=0.5)
    outputs = ", ".join(f"float[1,2,1,8] o_{name}" for name in FLASH_DECODE.kernel_names)
    nodes = "\n".join(
        f"o_{name} = workbench.{name}<scale=0.5>(q, k, v)" for name in FLASH_DECODE.kernel_names
    )
    for output in backend.session(parse(f"g ({INPUTS}) => ({outputs}) {{ {nodes} }}")).run(None, call.feeds):
        assert_matches([output], call)


@pytest.mark.parametrize(("flag", "scale"), [(True, 0.5), (False, 0.25)])
def test_calls_inside_a_branch_and_inside_a_function(backend, flag, scale):
    model = parse(f"""
        g ({INPUTS}, bool flag) => (float[1,2,1,8] o) {{
            o = If(flag) <
                then_branch = a () => (float[1,2,1,8] x) {{
                    x = workbench.FlashDecode_2<scale=0.5>(q, k, v)
                }},
                else_branch = b () => (float[1,2,1,8] y) {{ y = local.Layer<factor=0.25>(q, k, v) }}>
        }}
        <domain: "local", opset_import: ["": 18, "workbench": 1]>
        Layer <factor> (q, k, v) => (o) {{ o = workbench.FlashDecode<scale: float = @factor>(q, k, v) }}""")
    call = random_call(np.float32, 1, 2, 1, 1, 50, 8, scale=scale)
    assert_matches(backend.session(model).run(None, call.feeds | {"flag": np.array(flag)}), call)


@pytest.mark.parametrize(
    ("q", "k", "v", "shape"),
    [
        ("b,4,m,8", "b,2,n,8", "b,2,n,6", ["b", 4, "m", 6]),
        ("1,4,m,8", "b,2,n,8", "1,2,n,w", ["b", 4, "m", "w"]),
        ("b,4,m,8", "3,2,n,8", "c,2,n,6", [3, 4, "m", 6]),
        ("b,4,m,8", "c,2,n,8", "c,2,n,6", [None, 4, "m", 6]),
        ("", "", "", [None] * 4),
    ],
)
def test_the_shape_of_the_output_is_inferred(emulator, q, k, v, shape):
    model = parse(
        f"g (float[{q}] q, float[{k}] k, float[{v}] v) => (float[] o) {{o = workbench.FlashDecode(q, k, v)}}"
    )
    inferred = emulator.session(model).get_outputs()[0].shape
    new_names = {size for size in inferred if str(size).startswith("workbench_")}
    assert [None if size in new_names else size for size in inferred] == shape
    assert len(new_names) == shape.count(None)


@pytest.mark.parametrize(
    ("name", "replacement", "message"),
    [
        ("q", np.ones((4, 1, 8), np.float16), "Q has rank 3"),
        ("q", np.ones((2, 3, 1, 8), np.float16), "heads must be a multiple"),
        ("q", np.ones((3, 4, 1, 8), np.float16), "batches must be equal or 1"),
        ("q", np.ones((2, 4, 1, 9), np.float16), "same head size"),
        ("v", np.ones((2, 2, 11, 8), np.float16), "same heads and length"),
        ("v", np.ones((2, 2, 10, 257), np.float16), "up to 256"),
        ("terms", [np.ones((3, 10), np.float16)], r"does not broadcast to the scores, \[2, 4, 1, 10\]"),
        ("terms", [np.ones((1, 1, 1, 1, 10), bool)], "has rank 5"),
        ("terms", [np.ones(10, np.int32)], "last dimension must be 1"),
        ("terms", [np.ones(10, np.int64)], "ONNX type 7"),
        ("attributes", {"splits": -1}, "splits is -1"),
    ],
)
def test_a_call_outside_the_contract_is_refused(emulator, name, replacement, message):
    call = random_call(np.float16, 2, 4, 2, 1, 10, 8)
    setattr(call, name, replacement)
    with pytest.raises(InvalidArgument, match=message):
        emulator.run(call)
    assert emulator.get("launches") == 0


@pytest.mark.parametrize(("size", "architecture"), [(64, 90), (32, 100), (32, 75)])
def test_a_missing_image_is_named(emulator, size, architecture):
    emulator.set(architecture=architecture)
    with pytest.raises(
        Fail, match=f"no float16 kernel for head sizes {size} and {size} on sm_{architecture}"
    ):
        emulator.run(random_call(np.float16, 1, 1, 1, 1, 10, size))


def test_a_steady_run_is_one_launch_and_a_first_capture_needs_no_zeroing(emulator):
    call = random_call(np.float16, 1, 2, 1, 1, 3000, 32, splits=11)
    session = emulator.session(call.model())
    outputs = []
    for capturing, launches, memsets in [(1, 2, 0), (0, 1, 1), (0, 1, 0), (1, 1, 0)]:
        emulator.set(capturing=capturing, launches=0, memsets=0)
        outputs.append(session.run(None, call.feeds)[0].tobytes())
        assert (emulator.get("launches"), emulator.get("memsets")) == (launches, memsets)
    assert len(set(outputs)) == 1


@pytest.mark.parametrize(("splits", "keys", "blocks"), [(1, 3000, 2), (5, 3000, 10), (1000, 1, 2), (0, 1, 2)])
def test_the_split_count_is_obeyed_while_there_are_keys(emulator, splits, keys, blocks):
    emulator.run(random_call(np.float16, 1, 2, 2, 1, keys, 32, splits=splits))
    assert emulator.get("attend_blocks") == blocks


@pytest.mark.parametrize("multiprocessors", [8, 32])
def test_auto_fills_the_card(emulator, multiprocessors):
    emulator.set(multiprocessors=multiprocessors)
    emulator.run(random_call(np.float16, 1, 2, 2, 1, 20_000, 32))
    assert multiprocessors <= emulator.get("attend_blocks") <= 2 * multiprocessors


VISIBLE = np.arange(8000) < 500


@pytest.mark.parametrize(
    ("term", "share"),
    [
        (np.array([500], np.int32), 0.1),
        (VISIBLE, 0.2),
        (np.where(VISIBLE, 0, -np.inf).astype(np.float16), 0.2),
        (np.where(VISIBLE, 0, np.finfo(np.float32).min).astype(np.float32), 0.2),
        (
            np.where(VISIBLE, 0, -65504).astype(np.float16),
            0.6,
        ),  # K is read, since a score could outweigh this
    ],
)
def test_masked_keys_are_not_read(emulator, term, share):
    call = random_call(np.float16, 1, 1, 1, 1, 8000, 32, terms=[term], splits=1)
    emulator.check(call)
    assert emulator.get("copied_bytes") < share * (call.k.nbytes + call.v.nbytes)
