"""The Layers tab: how much quantising each layer harms the model, and a way to pin a layer's bits."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.graph import walk
from workbench.jobs.calibrate import calibrate
from workbench.jobs.calibrate.result import LayerSensitivity
from workbench.passes import Quantize
from workbench.progress import Progress
from workbench.reports import sentences
from workbench.reports.document import Document, Line, Span
from workbench.reports.markup import Markup, tag
from workbench.reports.tables import Table
from workbench.widgets.graph.colouring import Colouring
from workbench.widgets.graph.view import GraphView
from workbench.widgets.state.pass_list import PassEntry, PassList
from workbench.widgets.state.request import Basis, Dependency, Request
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.documents import document_markup
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import menu, row, styled

HINT = "Quantise one layer at a time, and measure the harm. On a language model that takes minutes."
UNPINNED, FLOAT = "not pinned", "float"
CHOSEN_BY_LAYER = ("layer_bits", "headroom", "calibration")  # options that leave each layer's harm as it is
Layers = tuple[LayerSensitivity, ...]


class LayersPanel(JobPanel[Layers]):
    USES = ("model", "examples")

    def __init__(self, state: State, graph: GraphView) -> None:
        super().__init__("layers", state, "Rank layers", self.measure, HINT, graph)
        self.actions["pin"] = lambda node, bits: self.pin(node, None if bits == UNPINNED else bits)
        state.observe(lambda _: self.redraw(), "rewriting")
        styled(self, "stacked").lay_out(row("asking", self.activity, self.go))

    def measure(self) -> Future[Layers]:
        """What the button does. The layers come in the order of their harm for each weight."""

        def work(request: Request, progress: Progress) -> Layers:
            entries = _up_to_quantize(request.pass_list)
            if not entries:
                raise WorkbenchError("Add the pass quantize first.")
            request.check(["passes"], progress)
            before, _ = replace(request, pass_list=PassList(entries[:-1])).rewrite(progress.part(0, 0))
            applied, examples = replace(entries[-1], skip=()).build(), request.setup.examples
            return calibrate(before, applied, examples, sensitivities=True, progress=progress).sensitivities

        return self.start(work)

    def pin(self, node: str, bits: int | str | None) -> None:
        """Give one layer 2, 4 or 8 bits, or "float". With None, the pass chooses again."""
        with self._state.lock:
            entry, applied = self._quantize()
            pinned = applied.pinned(node, None if bits in (None, FLOAT) else int(bits or 0))
            values = {**entry.values, "layer_bits": pinned.layer_bits}
            changed = self._state.pass_list.changed(entry.key, values=values)
            self._state.edit(changed.skipping(entry.key, node, bits == FLOAT))

    def own_basis(self) -> Basis:
        """A pin does not make the result stale, so that the user can go on to the next layer."""
        entries = _up_to_quantize(self._state.pass_list)
        if not entries:
            return {"passes": Dependency(None)}
        usual = {name: value for name, value in entries[-1].values.items() if name not in CHOSEN_BY_LAYER}
        return {"passes": Dependency((entries[:-1], usual), f"quantize at {usual['bits']} bits")}

    def colourings(self, result: Layers) -> Mapping[str, Colouring]:
        before = {layer.node: layer.harm for layer in result}
        after = before | {layer.replacement: layer.harm for layer in result if layer.replacement}
        return (
            {"sensitivity": Colouring({"before": before, "after": after}, sentences.error)} if result else {}
        )

    def suspects(self, result: Layers) -> Iterable[str]:
        return [layer.node for layer in result[:1]]

    def render(self, result: Layers, theme: str) -> Markup:
        if not result:
            return tag("p", "This model has no layer that quantize takes.")
        chosen, given = self._pins(), self._bits_given()
        choices = (UNPINNED, *map(str, Quantize.options()["bits"].choices), FLOAT)
        rows = [
            [
                Span(layer.node, node=layer.node),
                f"{layer.weights:,}",
                sentences.error(layer.harm),
                str(given.get(layer.node) or FLOAT) if self._state.tuned else "–",
                menu(("pin", layer.node), choices, chosen.get(layer.node, UNPINNED), f"Bits of {layer.node}"),
            ]
            for layer in result
        ]
        about = f"The harm is the {result[0].measure} with only that layer quantised."
        order = " The layers at the top gain most from more bits, for their size."
        table = Table(["layer", "weights", "harm", "bits", "pin"], rows, numbers=range(1, 5))
        return document_markup(Document([Line(about, order), table]))

    def _quantize(self) -> tuple[PassEntry, Quantize]:
        entries = _up_to_quantize(self._state.pass_list)
        if not (entries and isinstance(applied := entries[-1].build(), Quantize)):
            raise WorkbenchError("Add the pass quantize first.")
        return entries[-1], applied

    def _pins(self) -> dict[str, str]:
        try:
            entry, applied = self._quantize()
        except WorkbenchError:
            return {}
        return {node: str(bits) for node, bits in applied.pins.items()} | dict.fromkeys(entry.skip, FLOAT)

    def _bits_given(self) -> dict[str, int | None]:
        """By the layer's name before the pass, in the tuned model as it is now."""
        model = self._state.tuned
        while model and model.steps and not isinstance(model.steps[-1].applied, Quantize):
            model = model.parent
        if not (model and model.steps):
            return {}
        bits = {node.name: node.attributes.get_int("bits") for node in walk.nodes(model.ir.graph)}
        return {item.node: bits.get(item.replacement) for item in model.steps[-1].rewritten}


def _up_to_quantize(pass_list: PassList) -> tuple[PassEntry, ...]:
    """The passes that are on, up to the first `quantize`. With no such pass there are none."""
    active = pass_list.active
    return next((tuple(active[: at + 1]) for at, one in enumerate(active) if one.kind is Quantize), ())
