import collections
import ctypes
import importlib.util
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx_ir as ir
import psutil
import pytest

import workbench as wb
from tests.helpers import op_types, parse, run
from workbench.jobs import decoders, warm
from workbench.jobs.decoder_graph import for_generation
from workbench.kernels import toolchain
from workbench.measure import decoding
from workbench.measure.decoding import loop
from workbench.runtime import host, tensors
from workbench.runtime.sessions import Target

PROMPTS = [
    (np.array([[0, 0, 5, 900, 17], [1, 2, 3, 4, 5]]), np.array([[0, 0, 1, 1, 1], [1] * 5])),
    (np.array([[7, 8], [0, 9]]), np.array([[1, 1], [0, 1]])),
    (np.array([[3, 1, 4]]), np.array([[1, 1, 1]])),
]
needs_bindings = pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="no cuda-bindings")


@pytest.fixture(scope="module")
def decoder():
    return wb.load("sample:decoder")


@pytest.fixture(scope="module")
def static(decoder):
    return decoder.apply("llm-decode:max_length=16")


@pytest.fixture
def decode(tmp_path, monkeypatch):
    """Generates in this process, from the model as it is."""
    monkeypatch.setattr(host, "_sessions", {})
    monkeypatch.setattr(loop, "_captured", {})
    paths = {}

    def call(model, ids, mask, count, graph=False, **more):
        path = paths.get(model) or paths.setdefault(model, model.save(tmp_path / f"{len(paths)}.onnx"))
        cache = model.interface.cache
        target = Target(path, in_place=tuple(cache.names.items()) if cache.static_length else ())
        plan = decoding.plan(model.ir, len(ids), ids.shape[1], count)
        target = target.with_graph() if graph else target
        return decoding.decode(wb.Progress(), target, plan, ids, mask, count, **more)[0].tolist()

    return call


class HostChooser:
    """What choose.cu does, to buffers that lie on the host."""

    def __init__(self, target, rows):
        self.pending, self.inputs, self.most_pending = collections.deque(), None, 0

    def feed(self, inputs):
        self.inputs = [self.view(value) for value in inputs]

    def view(self, value):
        raw = (ctypes.c_char * value.tensor_size_in_bytes()).from_address(value.data_ptr())
        return np.frombuffer(raw, ir.DataType(value.element_type()).numpy()).reshape(value.shape())

    def queue(self, logits, mask_column=0):
        self.pending.append(chosen := self.view(logits)[:, -1].argmax(-1))
        self.most_pending = max(self.most_pending, len(self.pending))
        tokens, positions, mask = self.inputs
        tokens[:, 0], mask[:, mask_column : mask_column + 1] = chosen, 1
        positions += 1

    def take(self):
        return self.pending.popleft()

    def reset(self, buffers):
        self.pending.clear()
        for buffer in buffers:
            self.view(buffer)[:] = 0


def test_a_loop_that_feeds_itself_serves_one_prompt_after_another(decoder, static, decode, monkeypatch):
    wanted = [decode(decoder, *prompt, 12) for prompt in PROMPTS]
    assert decode(static, *PROMPTS[0], 12, graph=True) == wanted[0]  # without NVRTC, the host feeds it
    made = []
    monkeypatch.setattr(loop, "_chooser", lambda *given: made.append(HostChooser(*given)) or made[-1])
    stopped = decode(static, *PROMPTS[0], 12, graph=True, stop={row[3] for row in wanted[0]})
    assert stopped == [row[: len(stopped[0])] for row in wanted[0]]
    assert len(stopped[0]) <= 4
    assert [decode(static, *prompt, 12, graph=True) for prompt in PROMPTS] == wanted
    assert [chooser.most_pending for chooser in made] == [2, 2]  # one for each size of batch


def test_a_plan_for_padding_on_the_right_also_takes_the_token_that_warms_a_gpu_up(decoder, tmp_path):
    plan = replace(decoding.plan(decoder.ir, 1, 1, 1), pads_right=True)
    chosen = loop._warm_up(Target(decoder.save(tmp_path / "model.onnx")), plan, 1, {})
    assert chosen == wb.generate(decoder, [0], 1, provider="cpu").tokens


def other_prompts(lengths):
    random = np.random.default_rng(0)
    return [(random.integers(1, 900, (2, n)), np.arange(n) >= [[random.integers(n)], [0]]) for n in lengths]


@pytest.mark.parametrize(("is_lean", "captured"), [(True, {1, 3, 4}), (False, {1})])
def test_the_first_length_and_one_that_comes_again_get_a_graph(
    is_lean, captured, decoder, static, decode, monkeypatch
):
    prompts = other_prompts([3, 2, 1, 4, 4, 3, 5, 5, 4])
    wanted = [decode(decoder, *prompt, 5) for prompt in prompts]
    monkeypatch.setattr(loop, "_chooser", HostChooser)
    monkeypatch.setattr(loop, "MOST_GRAPHS", 3)
    model = for_generation(static, "cpu") if is_lean else static
    assert [decode(model, *prompt, 5, graph=True) for prompt in prompts] == wanted
    (kept,) = loop._captured.values()
    assert set(kept._graphs) == captured


@pytest.mark.parametrize(
    "passes", [(), ("llm-decode:max_length=16",), ("llm-decode:max_length=16,splits=4",)]
)
def test_the_graph_for_generation_gives_the_same_tokens(passes, decoder, decode):
    model = decoder.apply(*passes)
    lean = for_generation(model, "cpu")
    assert decode(lean, *PROMPTS[0], 12) == decode(model, *PROMPTS[0], 12)
    feed = wb.make_inputs(model, {"past_sequence_length": 2, "sequence_length": 5})
    np.testing.assert_allclose(run(lean, **feed)[0], run(model, **feed)[0][:, -1:], atol=1e-4)


@pytest.mark.parametrize("trim", ["true", "false"])
def test_the_empty_part_of_a_cache_is_left_unread_on_the_cpu_alone(decoder, trim):
    static = decoder.apply(f"llm-decode:max_length=16,trim={trim}")
    feed = wb.make_inputs(static, {"past_sequence_length": 2, "sequence_length": 1})
    wanted = run(static, **feed)[0]
    for name in static.interface.cache.names:
        feed[name][:, :, 3:] = np.nan
    np.testing.assert_allclose(run(for_generation(static, "cpu"), **feed)[0], wanted, atol=1e-4)
    on_cuda = for_generation(static, "cuda")
    assert np.isnan(run(on_cuda, **feed)[0]).all()  # its sizes are fixed, as a CUDA graph needs
    assert op_types(on_cuda).count("FlashDecode") == op_types(static).count("FlashDecode") > 0


@pytest.mark.parametrize(
    ("tail", "positions"),
    [
        ("c = Tanh(s) logits = Mul(c, bias)", 1),
        ("low = MatMul(h, down) c = MatMul(low, up) logits = Add(s, c)", 1),
        ("low = MatMul(h, down) sums = CumSum(low, axis) c = MatMul(sums, up) logits = Add(s, c)", 3),
        ("logits = CumSum(s, axis)", 3),
        ("c = CumSum(s, axis) logits = Add(s, c)", 3),
    ],
)
def test_a_tied_head_is_cut_only_where_positions_stay_apart(tail, positions):
    random = np.random.default_rng(0)
    model = parse(
        "g (int64[b, n] input_ids) => (float[b, n, 9] logits) {"
        f"h = Gather(table, input_ids) turned = Transpose(table) s = MatMul(h, turned) {tail} }}",
        table=random.random((9, 4), np.float32),
        bias=random.random(9, np.float32),
        axis=np.array(1),
        down=random.random((4, 6), np.float32),
        up=random.random((6, 9), np.float32),
    )
    lean, ids = for_generation(model, "cuda"), np.array([[1, 2, 3], [4, 5, 6]])
    np.testing.assert_allclose(
        run(lean, input_ids=ids)[0], run(model, input_ids=ids)[0][:, -positions:], 1e-5
    )
    assert any(node.op_type == "Transpose" for node in lean.ir.graph) == (positions > 1)


def test_a_model_stays_loaded_until_its_file_changes_or_the_memory_is_needed(static, decoder, tmp_path):
    def worker_of(path):
        with decoders.warm_runner(decoders.load(path), "cpu", None, wb.Progress()) as runner:
            return runner.worker._process.pid

    path = static.save(tmp_path / "model.onnx")
    first = worker_of(path)
    assert worker_of(path) == first
    decoder.save(path)
    assert (second := worker_of(path)) != first
    with pytest.raises(wb.Cancelled), decoders.warm_runner(decoders.load(path), "cpu", None, wb.Progress()):
        raise wb.Cancelled
    third = worker_of(path)
    warm.unload()
    assert not any(map(psutil.pid_exists, (first, second, third)))


def test_loading_is_reported_apart(static):
    cold, again = (wb.generate(static, [[3, 1, 4]], 4, provider="cpu") for _ in range(2))
    assert cold.tokens.tolist() == again.tokens.tolist()
    assert 0 < again.load_ms < cold.load_ms / 2


@needs_bindings
def test_the_kernel_compiles():
    from workbench.runtime.choosing import SOURCE

    assert b"choose" in toolchain.compile_cuda(SOURCE.read_text(), 80, [])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_the_device_chooses_as_numpy_does(dtype):
    import onnxruntime as ort

    from workbench.runtime.choosing import Chooser

    random, chooser = np.random.default_rng(0), Chooser(0, 5)
    for width in (1, 33, 2049, 50257, 262144):
        logits = random.standard_normal((5, 2, width)).round(1).astype(dtype)  # with many ties
        logits[1], logits[2] = -np.abs(logits[1]), -np.inf
        logits[3, 1, width // 2 :: 7] = np.nan
        element = tensors.to_value(logits).element_type()
        value = ort.OrtValue.ortvalue_from_shape_and_type(list(logits.shape), element, "cuda", 0)
        value.update_inplace(tensors.as_bits(logits))
        chooser.queue(value)
        assert chooser.take().tolist() == logits[:, 1].astype(np.float32).argmax(-1).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize(
    "passes", [(), ("llm-decode:max_length=16",), ("llm-decode:max_length=16,trim=true",)]
)
def test_one_prompt_after_another_on_the_gpu(passes, decoder, decode):
    model = decoder.apply(*passes)
    for ids, mask in [*PROMPTS, *other_prompts([3, 4, 3, 1, 4, 3, 2, 4])]:
        result = wb.generate(
            model, ids, 12, attention_mask=mask, provider="cuda", provider_options={"use_tf32": False}
        )
        assert (result.tokens.tolist(), result.cuda_graph) == (decode(decoder, ids, mask, 12), bool(passes))


@pytest.mark.parametrize("provider", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_float16_model_generates_from_a_float32_cache(provider, decoder, decode):
    model = decoder.apply("fp16", "llm-decode:max_length=16")
    assert {past.dtype for past in model.interface.cache.presents} == {ir.DataType.FLOAT}
    for ids, mask in PROMPTS:
        result = wb.generate(model, ids, 6, attention_mask=mask, provider=provider)
        assert result.tokens.tolist() == decode(decoder, ids, mask, 6)
        assert result.cuda_graph == (provider == "cuda")
