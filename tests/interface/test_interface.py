import json

import numpy as np
import onnx
import pytest

import workbench as wb
from workbench.cli import main
from workbench.interface import Role
from workbench.interface.corrections import METADATA_KEY


def parse(text):
    return wb.load(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> g {text}'))


def roles_of(model):
    return {entry.name: entry.role for entry in model.interface.entries}


def obscure_decoder():
    """The sample decoder with names that tell nothing, and the roles that explain them."""
    model = wb.load("sample:decoder")
    ports = [value.name for value in (*model.ir.graph.inputs, *model.ir.graph.outputs)]
    pasts, presents = zip(*model.interface.cache.names.items(), strict=True)
    names = {name: f"in_{'abcdefghijklmnop'[at]}" for at, name in enumerate(pasts)}
    names |= {name: f"out_{'abcdefghijklmnop'[at]}" for at, name in enumerate(presents)}
    names |= {"input_ids": "x", "attention_mask": "keep", "position_ids": "p", "logits": "y"}
    assert set(names) == set(ports)
    proto = model.to_proto()
    for node in proto.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for port in (*proto.graph.input, *proto.graph.output):
        port.name = names[port.name]
    roles = {"x": "tokens", "keep": "mask", "p": "positions", "in_*": "cache", "out_*": "present"}
    return wb.load(proto), roles


def test_corrected_roles_drive_passes_and_generation_and_are_saved(tmp_path):
    model, roles = obscure_decoder()
    assert not model.interface.is_decoder
    corrected = model.with_roles(roles)
    assert not model.interface.is_decoder
    assert corrected.interface.cache.names["in_b"] == "out_b"
    saved = wb.load(corrected.apply("static-cache:max_length=32").save(tmp_path / "out.onnx"))
    assert saved.interface.cache.static_length == 32
    want = wb.generate("sample:decoder", [[5, 6, 7]], max_new_tokens=3).tokens
    np.testing.assert_array_equal(wb.generate(saved, [[5, 6, 7]], max_new_tokens=3).tokens, want)


def test_a_dimension_and_a_pair_can_be_corrected_and_auto_takes_that_back():
    model = parse("(float[n, 2, t, 4] old, float[m] x) => (float[n, 2, t, 4] new) { new = Neg(old) }")
    corrected = model.with_roles({"m": "batch", "new": "present:old"})
    assert roles_of(corrected) == {
        "old": "cache",
        "x": "data",
        "new": "present:old",
        "n": "batch",
        "t": "past-tokens",
        "m": "batch",
    }
    assert wb.make_inputs(corrected, {"n": 3})["x"].shape == (3,)
    assert METADATA_KEY not in corrected.with_roles({"*": "auto"}).ir.metadata_props


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"input_id": "tokens"}, "Did you mean 'input_ids'"),
        ({"input_ids": "cache"}, "cannot have the role 'cache'. Choose from: tokens"),
        ({"logits": "present:nothing"}, "present:INPUT"),
        (["input_ids"], "a dict of words"),
    ],
)
def test_a_wrong_correction_is_refused(roles, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load("sample:decoder").with_roles(roles)


@pytest.mark.parametrize("stored", ["[", "[]", '{"version": 2}', '{"version": 1, "inputs": 3}'])
def test_unreadable_corrections_leave_the_guesses(stored):
    proto = wb.load("sample:decoder").to_proto()
    proto.metadata_props.add(key=METADATA_KEY, value=stored)
    assert roles_of(wb.load(proto)) == roles_of(wb.load("sample:decoder"))


def test_the_command_line_takes_roles(capsys):
    assert not main(["inspect", "sample:detector", "--json", "--role", "*=data"])
    assert {entry["role"] for entry in json.loads(capsys.readouterr().out)["roles"]} <= {
        "data",
        "batch",
        "other",
    }
    assert main(["compare", "sample:decoder", "sample:decoder", "--role", "logits=mask"]) == 2
    assert "cannot have the role 'mask'" in capsys.readouterr().err


def test_the_scales_of_a_quantised_cache_pair_apart_from_its_keys():
    model = parse("""(int8[b, 2, p, 4] past_0_key, float[b, 2, p, 1] past_0_key_scale)
        => (float[b, 2, p, 1] present_0_key_scale, int8[b, 2, p, 4] present_0_key) {
        present_0_key = Identity(past_0_key)  present_0_key_scale = Identity(past_0_key_scale) }""")
    assert [item.role for item in model.interface.inputs] == [Role.CACHE, Role.CACHE_SCALE]
    assert model.interface.cache.names == {"past_0_key": "present_0_key"}
    assert roles_of(model)["present_0_key_scale"] == "present:past_0_key_scale"


def test_a_mask_stays_additive_under_every_name_of_a_fused_call():
    model = parse("""(float[1, 2, 3, 16] q, float[1, 2, 5, 16] k, float[1, 2, 5, 16] v,
        float[1, 1, 3, 5] mask) => (float[1, 2, 3, 16] y) {
        kt = Transpose<perm = [0, 1, 3, 2]>(k)
        s = MatMul(q, kt)  p = Softmax<axis = -1>(s)  o = MatMul(p, v)
        s2 = MatMul(o, kt)  masked = Add(s2, mask)  p2 = Softmax<axis = -1>(masked)  y = MatMul(p2, v) }""")
    fused = model.apply("flash-decoding")
    assert len(fused.steps[0].rewritten) == 2
    assert not wb.make_inputs(model)["mask"].any()
    assert not wb.make_inputs(fused)["mask"].any()


def test_every_role_that_is_offered_gives_inputs():
    model = parse("(float[n, 3, t, 4] a, bool[n] b, uint8[1] c, int64 d) => (float[] y) { y = Neg(a) }")
    for entry in model.interface.entries:
        for role in entry.choices:
            assert wb.make_inputs(model.with_roles({entry.name: role})).keys() == set("abcd")
