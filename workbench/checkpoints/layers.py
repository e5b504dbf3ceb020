"""Tracing three layers of a deep model, and repeating the third: PyTorch takes seconds to trace each one."""

import ast
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from workbench.graph.editing import Names

TRACED_LAYERS = 3  # the first may make what all share; the second and third show how a layer reads the last
SCOPES = "pkg.torch.onnx.name_scopes"
_CACHE = re.compile(r"(?:past_key_values|present)\.(\d+)\.")


class Unlike(Exception):
    """The traced layers differ, so they say nothing about the others."""


@dataclass(frozen=True)
class RepeatedLayers:
    """A list of layers that, from the second on, differ in nothing but their weights."""

    name: str  # in the model
    layers: Any

    @contextlib.contextmanager
    def shortened(self) -> Iterator[None]:
        rest = list(self.layers)[TRACED_LAYERS:]
        del self.layers[TRACED_LAYERS:]
        try:
            yield
        finally:
            self.layers.extend(rest)


def find_stacks(model: Any) -> list[RepeatedLayers]:
    """The model's one stack, or an encoder's and a decoder's. None, unless each can be repeated."""
    config = model.config.get_text_config() if not model.config.is_encoder_decoder else model.config
    counts = {
        getattr(config, key, None) for key in ("num_hidden_layers", "decoder_layers", "num_decoder_layers")
    }
    stacks = [
        RepeatedLayers(name, module)
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) in counts and len(module) > TRACED_LAYERS
    ]
    stacks = [one for one in stacks if not any(one.name.startswith(f"{other.name}.") for other in stacks)]
    if len(stacks) != 1 + model.config.is_encoder_decoder:
        return []
    # The check against PyTorch is too short to notice a sliding window that only some layers have.
    series = [one for one in vars(config).values() if isinstance(one, list | tuple) and len(one) in counts]
    series += [list(map(_settings, stack.layers)) for stack in stacks]
    return stacks if all(item == items[1] for items in series for item in items[2:]) else []


def is_traced(name: str) -> bool:
    """Whether the shortened model has this input."""
    return not (found := _CACHE.match(name)) or int(found[1]) < TRACED_LAYERS


def repeat(graph: ir.Graph, stack: RepeatedLayers, prefix: str) -> None:
    """Add the layers that were not traced. `prefix` is the model's name in the traced module."""
    path = f"{prefix}.{stack.name}"
    second, third = ([node for node in graph if _is_in(node, f"{path}.{index}")] for index in (1, 2))
    if not (second or third):  # the encoder's stack, in the decoder's graph
        return
    following = _correspondence(second, third, path)
    inside = set(third)
    later_uses = [(value, use) for node in third for value in node.outputs for use in value.uses()]
    later_uses = [(value, use) for value, use in later_uses if use.node not in inside]
    pasts = [value for value in graph.inputs if _layer_of(value) == 2]
    presents = [value for value in graph.outputs if value.producer() in inside and _layer_of(value) == 2]
    results = [value for value in graph.outputs if value.producer() in inside and value not in presents]
    if any(
        use.node not in {*second, *third} for node in second for value in node.outputs for use in value.uses()
    ):
        raise Unlike
    names, end = Names.of(graph), third[-1]
    latest = {value: value for value in following.values()}
    for index in range(TRACED_LAYERS, len(stack.layers)):
        weights = dict(stack.layers[index].named_parameters(remove_duplicate=False))
        weights |= dict(stack.layers[index].named_buffers(remove_duplicate=False))
        made = {earlier: latest[own] for earlier, own in following.items()}
        for value in dict.fromkeys(value for node in third for value in node.inputs if value is not None):
            if value.is_initializer() and (value.name or "").startswith(f"{path}.2."):
                own = (value.name or "").removeprefix(f"{path}.2.")
                if own not in weights:
                    raise Unlike
                made[value] = _like(value, f"{path}.{index}.{own}")
                made[value].const_value = ir.tensor(weights[own].numpy(), name=made[value].name)
                graph.register_initializer(made[value])
        for value in pasts:
            made[value] = _like(value, _renumbered(value, index))
            graph.inputs.append(made[value])
        for node in third:
            made |= {value: _like(value, names.fresh(value.name or "")) for value in node.outputs}
            copy = ir.Node(
                node.domain,
                node.op_type,
                [value and made.get(value, value) for value in node.inputs],
                node.attributes.values(),
                outputs=[made[value] for value in node.outputs],
                metadata_props={SCOPES: node.metadata_props[SCOPES].replace(f"{path}.2", f"{path}.{index}")},
            )
            graph.insert_after(end, copy)
            end = copy
        for value in presents:
            made[value].name = _renumbered(value, index)
            graph.outputs.append(made[value])
        latest = made
    for value, (node, position) in later_uses:
        node.replace_input_with(position, latest[value])
    for value in results:
        value.name, latest[value].name = latest[value].name, value.name
        graph.outputs[graph.outputs.index(value)] = latest[value]
    graph.sort()


def _correspondence(second: list[ir.Node], third: list[ir.Node], path: str) -> dict[ir.Value, ir.Value]:
    """For each value of the second layer, that of the third. The two must compute the same."""
    if not second or len(second) != len(third):
        raise Unlike
    following: dict[ir.Value, ir.Value] = {}
    from_second = {value for node in second for value in node.outputs}
    for one, other in zip(second, third, strict=True):
        if _operator(one) != _operator(other):
            raise Unlike
        for earlier, later in zip(one.inputs, other.inputs, strict=True):
            if earlier is None or later is None or earlier in following:
                agrees = later is (earlier and following.get(earlier))
            elif later in from_second:  # what a layer hands to the next
                agrees = (source := earlier.producer()) is not None and _is_in(source, f"{path}.0")
            elif _layer_of(earlier) == 1:
                agrees = later.name == _renumbered(earlier, 2)
            else:
                agrees = later.name == (earlier.name or "").replace(f"{path}.1.", f"{path}.2.")
            if not agrees:
                raise Unlike
        following |= zip(one.outputs, other.outputs, strict=True)
    return following


def _operator(node: ir.Node) -> object:
    if any(attribute.type is ir.AttributeType.GRAPH for attribute in node.attributes.values()):
        raise Unlike
    values = {name: attribute.value for name, attribute in node.attributes.items()}
    for name, value in values.items():
        if isinstance(value, ir.TensorProtocol):
            values[name] = value.dtype, tuple(value.shape), value.tobytes()
    return node.op_identifier(), len(node.inputs), len(node.outputs), values


def _settings(layer: Any) -> list[object]:
    """Everything about a layer but its weights' values and its number."""
    plain = (bool, int, float, str, tuple, list, type(None))
    found: list[object] = [(name, tensor.shape) for name, tensor in layer.state_dict().items()]
    for module in layer.modules():
        own = vars(module).items()
        numbers = ("layer_idx", "layer_id", "layer_number")
        found += [type(module), {k: v for k, v in own if isinstance(v, plain) and k not in numbers}]
    return found


def _is_in(node: ir.Node, scope: str) -> bool:
    return scope in ast.literal_eval(node.metadata_props.get(SCOPES, "[]"))


def _layer_of(value: ir.Value) -> int | None:
    return int(found[1]) if (found := _CACHE.match(value.name or "")) else None


def _renumbered(value: ir.Value, index: int) -> str:
    return re.sub(r"\d+", str(index), value.name or "", count=1)


def _like(value: ir.Value, name: str) -> ir.Value:
    kind = None if value.dtype is None else ir.TensorType(value.dtype)
    return ir.Value(name=name, type=kind, shape=value.shape and value.shape.copy())
