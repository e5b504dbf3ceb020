"""A calibration as sentences and a table."""

from workbench.jobs.calibrate import Calibration
from workbench.reports import sentences
from workbench.reports.document import Block, Document, notes, point
from workbench.reports.tables import Table

MOST_LAYERS = 12


def describe(calibration: Calibration) -> Document:
    layers, files = calibration.sensitivities, ", ".join(map(str, calibration.files))
    rows = [
        [layer.node, f"{layer.weights:,}", sentences.error(layer.harm), str(layer.bits or "float")]
        for layer in layers[:MOST_LAYERS]
    ]
    if hidden := len(layers) - len(rows):
        rows.append([f"and {hidden:,} more", "", "", ""])
    blocks: list[Block] = [
        point("Calibrated.", f"The result is in {files}.") if files else point("No pass needed a file.")
    ]
    if layers:
        header = ["most sensitive layers", "weights", layers[0].measure, "bits"]
        blocks.append(Table(header, rows, numbers=range(1, 4)))
    recipe = sentences.as_flags(list(map(str, calibration.recipe.passes)))
    return Document([*blocks, *notes(f"The recipe: {recipe}")], "Calibration")
