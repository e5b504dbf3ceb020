"""What holds for every fused operator, from its declaration alone. A new one needs only its folder."""

import importlib
import textwrap

import numpy as np
import onnx_ir as ir
import pytest

import workbench as wb
from tests.helpers import run
from tests.kernels.emulated import CARDS, Emulated
from tests.kernels.examples import WRITTEN, assert_agrees, called, every_example
from workbench import ops
from workbench.graph.facts import Facts
from workbench.kernels import build
from workbench.kernels.images import kernel_variants, registrations_for

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
EXAMPLES = pytest.mark.parametrize(("op", "dtype"), every_example(), ids=lambda x: x.name)


@EXAMPLES
def test_the_kernel_gives_what_the_body_does(backend, op, dtype):
    model, feed = called(op, dtype)
    assert_agrees(backend.session(model.to_proto()).run(None, feed), run(model, **feed))


@EXAMPLES
def test_c_and_python_agree_on_the_shapes(emulator, op, dtype):
    model, feed = called(op, dtype)
    proto, launches = model.to_proto(), emulator.get("launches")
    for output in proto.graph.output:
        output.type.tensor_type.ClearField("shape")
    session, facts = emulator.session(proto), Facts(model.ir)
    real = [array.shape for array in session.run(None, feed)]
    assert emulator.get("launches") > launches
    assert [tuple(output.shape) for output in session.get_outputs()] == real
    assert [facts.shape(output) for output in model.ir.graph.outputs] == real


@pytest.mark.parametrize("op", WRITTEN, ids=lambda op: op.name)
def test_fp16_keeps_the_call(op):
    model, feed = called(op, FLOAT)
    half = model.apply("fp16")
    assert {(variant.op, variant.dtype) for variant in kernel_variants(half.ir)} == {(op.name, HALF)}
    for new, old in zip(run(half, **feed), run(model, **feed), strict=True):
        np.testing.assert_allclose(new, old, rtol=5e-3, atol=5e-3)


def test_no_generic_code_names_an_operator():
    sources = [
        path for folder in (build.DEVICE, build.LAUNCHER, build.DEVICE.parent) for path in folder.glob("*.*")
    ]
    assert len(sources) > 10
    assert not [
        (path.name, op.name) for path in sources for op in ops.OPERATORS if op.name in path.read_text()
    ]


TOY = {
    "__init__.py": """
        import numpy as np
        import onnx_ir as ir
        from workbench.ops.emit import Body
        from workbench.ops.spec import Example, WrittenOp, Slot

        class Square(WrittenOp):
            name, types, entries = "Square", (ir.DataType.FLOAT16, ir.DataType.FLOAT), ("square",)
            inputs, outputs = (Slot("x"),), (Slot("y"),)

            def body(self, name, signature, opset):
                body = Body(name, ["x"], opset, "Each element times itself.")
                return body.finish([body.build.op("Mul", *body.inputs * 2)])

            def example(self, dtype):
                return Example([np.linspace(-3, 3, 77).astype(dtype.numpy())])
        """,
    "arguments.h": "typedef struct { const char *x; char *y; long long count; } Arguments;",
    "kernel.cu": """
        #include "arguments.h"
        #include "elements.cuh"
        KERNEL(32) void square(PARAMETER(Arguments) a) {
          long long i = blockIdx.x * 32ll + threadIdx.x;
          if (i < a.count) write_element(a.y, i, read_element(a.x, i) * read_element(a.x, i));
        }
        """,
    "node.c": """
        #include "arguments.h"
        #include "launcher.h"
        static OrtStatus *infer(const Operator *op, OrtShapeInferContext *context) {
          Shape shape;
          TRY(input_shape(context, 0, 1, &shape));
          return set_output_shape(context, 0, 1, shape);
        }
        static OrtStatus *square(Run *run) {
          Arguments a = {run->inputs->data, .count = run->inputs->sizes[0]};
          TRY(make_output(run, 0, run->inputs->sizes, 1, &a.y));
          return launch(run, (Launch){.blocks = (a.count + 31) / 32, .threads = 32}, &a) ? NULL : failed(run);
        }
        const Behaviour Square_behaviour = {infer, square};
        """,
}


def test_a_new_operator_is_one_folder_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "toy_square").mkdir()
    for name, text in TOY.items():
        (tmp_path / "toy_square" / name).write_text(textwrap.dedent(text))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    square = importlib.import_module("toy_square").Square()
    monkeypatch.setattr(ops, "OPERATORS", [*ops.OPERATORS, square])

    model, feed = called(square, FLOAT)
    half = wb.load(model.apply("fp16").save(tmp_path / "half.onnx"))
    variants = kernel_variants(half.ir)
    (image,) = build.images_of(registrations_for([90], variants))
    assert build.cubin(image).read_bytes().startswith(b"\x7fELF")
    card = Emulated(tmp_path / "card", variants)
    card.set(**CARDS["hopper"])
    (squares,) = card.session(half.to_proto()).run(None, feed)
    assert card.get("launches") == 1
    np.testing.assert_allclose(squares, feed["x0"] ** 2, rtol=2e-3)
