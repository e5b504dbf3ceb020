"""`quantize`: weight-only quantisation, to MatMulNBits and GatherBlockQuantized."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.graph import nbits, walk
from workbench.graph.facts import Facts
from workbench.passes.calibration import CalibratedPass, Measurements
from workbench.passes.edit import Edit
from workbench.passes.options import OptionValue, option
from workbench.passes.quantize import layers, writing
from workbench.passes.quantize.common_part import CommonPart
from workbench.passes.quantize.formats import Layout, choose_layouts, read_pins
from workbench.passes.quantize.layers import Layer
from workbench.passes.quantize.rounding import PARTS, Format, Quantized, quantize_rows
from workbench.passes.quantize.writing import StoredMatrix

__all__ = ["Quantize", "quantize_rows"]


@dataclass(frozen=True)
class Quantize(CalibratedPass):
    """Store the weights of MatMul, Gemm and embeddings in 2, 4 or 8 bits.

    Lossy: each weight moves to a level of its block. Tensors between layers stay in floating point.
    """

    name: ClassVar[str] = "quantize"
    looks_for: ClassVar[frozenset[str]] = frozenset({"MatMul", "Gemm", "Gather"})
    recipe_order: ClassVar[int] = 80
    tune_values: ClassVar[Mapping[str, Sequence[OptionValue]]] = {"bits": (4, 8)}

    bits: Literal[2, 4, 8] = option(4, "Bits for each weight.")
    block_size: Literal[16, 32, 64, 128, 256] = option(32, "How many weights share one scale.")
    symmetric: bool = option(False, "Store no zero points: smaller, and a little less accurate.")
    method: Literal["nearest", "search", "gptq"] = option(
        "nearest", "search tries several scales for each block; gptq calibrates, and is the most accurate."
    )
    accuracy_level: Literal[0, 1, 2, 3, 4] = option(
        4, "4 lets the CPU compute in 8-bit integers, which is much faster; 0 keeps to floats."
    )
    embeddings: bool = option(True, "Quantise embedding tables too.")
    headroom: int = option(
        0,
        "By how many percent the weights may grow, to give the most sensitive layers 8 bits. It calibrates.",
        maximum=300,
        stops=(0, 5, 10, 20, 40),
    )
    layer_bits: str = option("", "Bits for some layers, such as *v_proj*:8;lm_head/MatMul:8.")
    calibration: str = option("", "A calibration file. Without one, optimize makes it where it is needed.")

    def __post_init__(self) -> None:
        super().__post_init__()
        read_pins(self.layer_bits)

    def expected_loss(self) -> float:
        """Above what real models lose at 4 and 8 bits, and below 1, which all zeros would score."""
        return {8: 0.15, 4: 0.5, 2: 0.9}[min([self.bits, *self.pins.values()])]

    @property
    def format(self) -> Format:
        return Format(self.bits, self.block_size, self.symmetric)

    @property
    def pins(self) -> dict[str, int]:
        return read_pins(self.layer_bits)

    def pinned(self, layer: str, bits: int | None) -> Self:
        """The same pass with this layer at these bits, or with its pin taken off."""
        pins = {name: old for name, old in self.pins.items() if name != layer} | {layer: bits}
        return replace(self, layer_bits=";".join(f"{name}:{new}" for name, new in pins.items() if new))

    @property
    def measures(self) -> Mapping[str, OptionValue]:
        if self.method != "gptq" and not self.headroom:
            return {}
        wanted = {"pass": self.name, "method": self.method, **vars(self.format)}
        return wanted | ({"sensitivities": True} if self.headroom else {})

    def match(self, node: ir.Node, facts: Facts) -> Layer | str | None:
        if walk.is_op(node, *layers.PRODUCTS):
            return layers.product(node, facts)
        if walk.is_op(node, "Gather"):
            found = layers.lookup(node, facts)
            return found if self.embeddings or found is None else "It is an embedding, and embeddings is off."
        if not layers.is_other_layer(node, facts):
            return None
        if node.op_type == "Conv":
            return "It is a convolution, which MatMulNBits cannot compute. The pass int8 quantises those."
        return f"ONNX Runtime has no {node.op_type} that takes weights in blocks."

    def run(self, edit: Edit) -> None:
        found = layers.matches(edit, self.match)
        chosen = [one for node, one in found.items() if isinstance(one, Layer) and not edit.skips(node)]
        store = _Store(self, edit, chosen)
        edit.each_match(lambda node, _: found.get(node), store.rewrite)
        if chosen:
            edit.import_domain(nbits.DOMAIN)
            edit.lossy = True
            store.summarize()


class _Store:
    """Each matrix is quantised and stored once, in the main graph, where all its layers can see it."""

    def __init__(self, options: Quantize, edit: Edit, chosen: list[Layer]) -> None:
        self._options, self._edit, self._layers = options, edit, chosen
        self._measured = options.measurements() if options.measures and chosen else Measurements({}, "", {})
        known = self._measured.numbers
        if self._measured.made_for and not any(layer.key in known for layer in chosen):
            raise WorkbenchError(
                f"The calibration {options.calibration} was made for a model with other weights. "
                "Leave the option out, to calibrate again."
            )
        may_refine = edit.opset >= writing.REFINES_SINCE
        self._layouts = choose_layouts(
            chosen, options.format, options.pins, options.headroom, known, may_refine
        )
        self._stored: dict[str, list[StoredMatrix]] = {}  # a matrix, and perhaps the errors of its first rows

    def rewrite(self, layer: Layer, edit: Edit) -> str:
        layout, (n, k), build = self._layouts[layer.key], layer.rows.shape, edit.before(layer.node)
        if layer.key not in self._stored:
            self._stored[layer.key] = self._store(layer, layout)
        stored = self._stored[layer.key]
        if layer.is_lookup:
            new, result = writing.lookup(build, layer, stored, edit.facts.dtype(layer.input))
        else:
            new, result = writing.product(build, layer, stored, self._options.accuracy_level)
        edit.replace(layer.node.outputs[0], result)
        edit.point_at(layer.node, new)
        error = stored[0].quantized.error
        refined = f"; the first {layout.refined_rows:,} tokens get 4 bits more" * bool(layout.refined_rows)
        return f"{k} × {n} weights to {layout.form.bits} bits, with a relative error of {error:.3g}{refined}"

    def _store(self, layer: Layer, layout: Layout) -> list[StoredMatrix]:
        made, graph, name = (
            self._quantized(layer, layout.form),
            self._edit.model.graph,
            layer.source.name or "",
        )
        stored = [writing.store(self._edit.builder(graph, name, graph[0]), made, layout.form)]
        if count := layout.refined_rows:
            errors = layer.rows[:count] - layout.form.dequantized(made, layer.rows.shape[1], count)
            errors[-1] = 0  # for the tokens that come later
            made = quantize_rows(errors.astype(layer.rows.dtype), **vars(layout.error_form))
            build = self._edit.builder(graph, f"{name}/errors", graph[0])
            stored.append(writing.store(build, made, layout.error_form))
        return stored

    def _quantized(self, layer: Layer, form: Format) -> Quantized:
        method, key, arrays = self._options.method, layer.key, self._measured.arrays
        if form != self._options.format:
            method = "nearest" if form.bits == 8 or method == "nearest" else "search"
        elif f"{key}/weights" in arrays:
            return self._from_file(layer, form)
        elif method == "gptq":
            self._edit.note("The calibration did not reach some layers, so they were rounded as by search.")
        return quantize_rows(layer.rows, method=method, **vars(form))

    def _from_file(self, layer: Layer, form: Format) -> Quantized:
        names, (n, k) = (*PARTS, *CommonPart._fields), layer.rows.shape
        *parts, amounts, directions = (self._measured.arrays.get(f"{layer.key}/{name}") for name in names)
        weights, scales, points = parts
        common = None if amounts is None or directions is None else CommonPart(amounts, directions)
        fits = sum(part.nbytes for part in parts if part is not None) == form.stored_bytes(layer.rows)
        fits &= not common or (*common.amounts.shape, k) == (n, *common.directions.shape)
        if weights is None or scales is None or not fits:
            raise WorkbenchError(f"The calibration {self._options.calibration} is damaged.")
        error, norm = self._measured.numbers[layer.key]["squares"]
        return Quantized(weights, scales, points, error, norm, common)

    def summarize(self) -> None:
        note, results = self._edit.note, [stored[0].quantized for stored in self._stored.values()]
        whole = sum(one.squared_error for one in results) / (sum(one.squared_norm for one in results) or 1)
        note(
            f"The weights changed by a relative error (L2) of {math.sqrt(whole):.3g}, and by "
            f"{max(one.error for one in results):.3g} in the worst layer. Compare the outputs."
        )
        if self._measured.source:
            note(f"It was calibrated on {self._measured.source}.")
        counts = Counter(layout.form.bits for layout in self._layouts.values())
        if len(counts) > 1:
            note(f"Matrices: {', '.join(f'{counts[bits]} at {bits} bits' for bits in sorted(counts))}.")
        layers.note_kept_floats(self._edit, self._layers)
        if self._options.accuracy_level != 4 and counts.keys() - {4}:
            note("Without accuracy_level=4, the CPU dequantises 2-bit and 8-bit weights in every run: slow.")
        if 2 in counts:
            note(nbits.TWO_BITS_ON_CUDA)
