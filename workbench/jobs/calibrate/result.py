"""What a calibration gives."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.display import Result
from workbench.graph import walk
from workbench.graph.editing import clone
from workbench.graph.inlining import inline_holders
from workbench.measure.results import FORMAT_VERSION
from workbench.model import Model
from workbench.passes import Quantize
from workbench.passes.calibration import Measurements
from workbench.passes.compile.expanding import expanded
from workbench.passes.edit import Edit
from workbench.passes.quantize.layers import Layer, matches
from workbench.recipes import Recipe


@dataclass(frozen=True)
class LayerSensitivity:
    node: str  # its name before `quantize`, which `layer_bits` and `skip` take
    replacement: str | None  # its name afterwards; None where it stayed in floats
    weights: int
    harm: float  # with only this matrix quantised, at the pass's usual bits
    measure: str  # of the harm, in words
    bits: int | None  # that it was given


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    model: Model  # with the passes applied
    files: tuple[Path, ...] = ()
    sensitivities: tuple[LayerSensitivity, ...] = ()  # from the most harm for each weight

    @property
    def recipe(self) -> Recipe:
        """It names the files, so applying it gives the same bytes and runs nothing."""
        return self.model.recipe

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "passes": list(map(str, self.recipe.passes)),
            "files": list(map(str, self.files)),
            "sensitivities": list(map(dataclasses.asdict, self.sensitivities)),
        }


def prepared(model: Model, looks_for: frozenset[str]) -> Edit:
    """The graph as a pass will see it."""
    inline_holders(twin := clone(expanded(model.ir)), looks_for)
    return Edit(twin)


def layer_sensitivities(
    after: Model, applied: Quantize, measured: Measurements
) -> tuple[LayerSensitivity, ...]:
    """`applied` was the last step of `after`."""
    assert after.parent
    found = matches(prepared(after.parent, applied.looks_for), applied.match).values()
    replacements = {item.node: item.replacement for item in after.steps[-1].rewritten}
    bits = {node.name: node.attributes.get_int("bits") for node in walk.nodes(after.ir.graph)}
    rows = [
        LayerSensitivity(
            layer.name,
            new := replacements.get(layer.name),
            layer.rows.size,
            measured.numbers[layer.key]["harm"],
            str(measured.made_for["harm"]),
            bits.get(new),
        )
        for layer in found
        if isinstance(layer, Layer) and "harm" in measured.numbers.get(layer.key, ())
    ]
    return tuple(sorted(rows, key=lambda row: -row.harm / row.weights))
