"""A calibration as sentences and a table."""

from workbench.jobs.calibrate import Calibration
from workbench.reports import sentences
from workbench.reports.account import Account, Point
from workbench.reports.tables import Table

MOST_LAYERS = 12


def account(calibration: Calibration) -> Account:
    layers, files = calibration.sensitivities, ", ".join(map(str, calibration.files))
    rows = [
        [layer.node, f"{layer.weights:,}", sentences.error(layer.harm), str(layer.bits or "float")]
        for layer in layers[:MOST_LAYERS]
    ]
    if hidden := len(layers) - len(rows):
        rows.append([f"and {hidden:,} more", "", "", ""])
    point = (
        Point("Calibrated.", f"The result is in {files}.") if files else Point("No pass needed a file.", "")
    )
    tables = [Table(["most sensitive layers", "weights", layers[0].measure, "bits"], rows)] if layers else []
    return Account(
        [point], tables, [f"The recipe: {sentences.as_flags(list(map(str, calibration.recipe.passes)))}"]
    )
