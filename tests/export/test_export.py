import importlib.util
import json
import subprocess
import sys

import numpy as np
import onnx_ir as ir
import pytest

import workbench as wb
from tests.helpers import parse, run
from workbench.checkpoints.bfloat16 import widen_bfloat16
from workbench.graph.editing import remove_dead

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4, "intermediate_size": 24}


def checkpoint(folder, architecture, **config):
    import torch
    import transformers

    torch.manual_seed(0)
    cls = getattr(transformers, architecture)
    cls(cls.config_class(**config)).save_pretrained(folder)
    return folder


def dims(model):
    return {
        value.name: list(map(str, value.shape)) for value in (*model.ir.graph.inputs, *model.ir.graph.outputs)
    }


def test_a_missing_extra_gets_the_install_command(tmp_path, monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "torch" else real(name))
    with pytest.raises(wb.WorkbenchError, match=r"needs torch.*pip install '\.\[export\]'"):
        wb.export("owner/model", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_torch_is_not_imported_until_it_is_needed():
    code = "import sys, workbench; workbench.export; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_arithmetic_in_bfloat16_is_done_in_float32_and_rounded():
    model = parse(
        """g (float[3] x) => (float[3] y) <bfloat16[3] square> {
            narrow = Cast<to = 16>(x)  square = Mul(narrow, narrow)  y = Cast<to = 1>(square) }"""
    )
    copy = ir.from_proto(model.to_proto())
    widen_bfloat16(copy)
    remove_dead(copy.graph)
    (y,) = run(wb.load(ir.to_proto(copy)), x=np.float32([3, 17, 257]))
    assert y.tolist() == [9, 288, 65536]


@pytest.mark.exports
def test_a_decoder_has_the_usual_names_and_generates_as_pytorch_does(tmp_path):
    import torch
    import transformers

    source = checkpoint(
        tmp_path / "in",
        "LlamaForCausalLM",
        **SMALL,
        vocab_size=50,
        num_key_value_heads=2,
        initializer_range=0.5,
        eos_token_id=None,
    )
    result = wb.export(source, tmp_path / "out")
    assert json.loads(json.dumps(result.to_dict()))["verdict"] == "pass"
    assert (tmp_path / "out" / "config.json").is_file()
    assert str(tmp_path).encode() not in result.path.read_bytes()
    found = dims(wb.load(result.path))
    assert found["attention_mask"] == ["batch_size", "total_sequence_length"]
    assert found["past_key_values.0.key"] == ["batch_size", "2", "past_sequence_length", "4"]
    assert found["present.0.value"] == ["batch_size", "2", "total_sequence_length", "4"]
    expected = transformers.LlamaForCausalLM.from_pretrained(source).generate(
        torch.tensor([[3, 7, 9]]), max_new_tokens=6
    )
    tokens = wb.generate(wb.load(result.path), [[3, 7, 9]], max_new_tokens=6).tokens
    assert tokens.tolist() == expected[:, 3:].tolist()


@pytest.mark.exports
@pytest.mark.parametrize(
    ("architecture", "config", "outputs"),
    [
        ("BertForQuestionAnswering", {**SMALL, "vocab_size": 50}, [("start_logits", "end_logits")]),
        (
            "ResNetForImageClassification",
            {"embedding_size": 4, "hidden_sizes": [8], "depths": [1]},
            [("logits",)],
        ),
        pytest.param(
            "MptForCausalLM",  # it can be traced only on the assumption that no size is 0
            {"vocab_size": 50, "d_model": 8, "n_heads": 2, "n_layers": 1},
            [("logits", "present.0.key", "present.0.value")],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "T5ForConditionalGeneration",
            {"vocab_size": 50, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2},
            [
                ("last_hidden_state", "present.0.encoder.key", "present.0.encoder.value"),
                ("logits", "present.0.decoder.key", "present.0.decoder.value"),
            ],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_other_kinds(architecture, config, outputs, tmp_path):
    result = wb.export(checkpoint(tmp_path / "in", architecture, **config), tmp_path / "out")
    assert [file.problem for file in result.files] == [None] * len(outputs)
    assert [file.outputs for file in result.files] == outputs


@pytest.mark.exports
def test_a_graph_that_disagrees_with_pytorch_is_not_written(tmp_path, monkeypatch):
    import torch

    source = checkpoint(tmp_path / "in", "ResNetModel", embedding_size=4, hidden_sizes=[8], depths=[1])
    monkeypatch.setattr(
        torch.nn.ReLU, "forward", lambda _, x: x if torch.compiler.is_exporting() else x.relu()
    )
    (tmp_path / "model.onnx").write_text("an earlier export")
    assert wb.export(source, tmp_path).verdict == "fail"
    assert (tmp_path / "model.onnx").read_text() == "an earlier export"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "model.onnx"]


@pytest.mark.exports
def test_a_checkpoints_own_code_is_never_run(tmp_path):
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(wb.WorkbenchError, match="code of its own"):
        wb.export(tmp_path, tmp_path / "out")
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / "out").exists()


@pytest.mark.exports
def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    import torch

    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (checkpoint(tmp_path, "BertModel", **SMALL, vocab_size=50) / "model.safetensors").unlink()
    torch.save({"weight": Payload()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(wb.WorkbenchError, match="Cannot load"):
        wb.export(tmp_path, tmp_path / "out")
    assert not (tmp_path / "ran").exists()


@pytest.mark.exports
def test_missing_weights_are_not_made_up(tmp_path):
    config = checkpoint(tmp_path, "BertModel", **SMALL, vocab_size=50) / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), "num_hidden_layers": 2}))
    with pytest.raises(wb.WorkbenchError, match="lacks 16 of its weights"):
        wb.export(tmp_path, tmp_path / "out")


DEEP = {**SMALL, "num_hidden_layers": 5, "vocab_size": 50, "num_key_value_heads": 2, "initializer_range": 0.3}


@pytest.mark.exports
def test_the_layers_of_a_deep_mixture_of_experts_are_traced_once_and_copied(tmp_path, monkeypatch):
    from workbench.checkpoints import tracing

    traced, real = [], tracing._traced
    monkeypatch.setattr(tracing, "_traced", lambda graph: traced.append(len(graph.inputs)) or real(graph))
    result = wb.export(
        checkpoint(tmp_path / "in", "MixtralForCausalLM", **DEEP, num_local_experts=4), tmp_path / "out"
    )
    assert (result.verdict, traced) == ("pass", [3 + 2 * 3])
    assert result.files[0].outputs[-1] == "present.4.value"
    assert "model.layers.4.self_attn.q_proj/MatMul" in {node.name for node in wb.load(result.path).ir.graph}


@pytest.mark.exports
def test_a_window_that_only_a_late_layer_has_rules_out_copying():
    import transformers

    from workbench.checkpoints.layers import find_stacks

    def stacks(**config):
        return find_stacks(transformers.Qwen2ForCausalLM(transformers.Qwen2Config(**DEEP, **config)))

    assert [stack.name for stack in stacks()] == ["model.layers"]
    assert stacks(use_sliding_window=True, sliding_window=64, max_window_layers=4) == []


@pytest.mark.slow
@pytest.mark.exports
def test_layers_that_turn_out_to_differ_are_all_traced(tmp_path, monkeypatch):
    from transformers.models.bert.modeling_bert import BertLayer

    forward = BertLayer.forward

    def last_one_differs(layer, hidden, *arguments, **keywords):
        scale = 2 if layer.attention.self.layer_idx == 3 else 1
        return forward(layer, hidden * scale + scale, *arguments, **keywords)

    monkeypatch.setattr(BertLayer, "forward", last_one_differs)
    source = checkpoint(tmp_path / "in", "BertModel", **DEEP | {"num_hidden_layers": 4})
    assert wb.export(source, tmp_path / "out").verdict == "pass"


@pytest.mark.exports
def test_sentence_transformers_keep_their_pooling(tmp_path):
    source = checkpoint(tmp_path / "in", "BertModel", **SMALL, vocab_size=50)
    modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    listed = [
        {"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in modules.items()
    ]
    (source / "modules.json").write_text(json.dumps(listed))
    (source / "1_Pooling").mkdir()
    flags = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True, "pooling_mode_lasttoken": True}
    (source / "1_Pooling/config.json").write_text(json.dumps(flags))
    ids = np.array([[4, 9, 2, 0]])
    feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    session = wb.session(wb.export(source, tmp_path / "out").path, provider="cpu")
    (tokens,), (embedding,) = session.run(["last_hidden_state", "sentence_embedding"], feed)
    expected = np.concatenate([tokens[0], tokens[:3].mean(axis=0), tokens[2]])
    np.testing.assert_allclose(embedding, expected / np.linalg.norm(expected), rtol=0, atol=1e-6)
