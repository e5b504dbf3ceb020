"""Where, and at what sizes, a run measures."""

from typing import Any

import ipywidgets

from workbench.errors import WorkbenchError
from workbench.jobs.split_curve import splits_attention, wants_curve
from workbench.measure.inputs import open_dimensions
from workbench.runtime import providers
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.controls import Field
from workbench.widgets.toolkit.panel import Panel, column, row, set_shown, text


class SetupPanel(Panel):
    def __init__(self, state: State) -> None:
        super().__init__("setup")
        self._state, self._following = state, False
        self._sizes: dict[str, int] = {}
        self.dimensions: dict[str, Field] = {}
        self.scheduler = Field(
            description="Run on",
            placeholder="this machine",
            tooltip="A Dask scheduler whose workers measure, such as tcp://HOST:8786",
        )
        self.provider = ipywidgets.Dropdown(description="provider", options=_provider_choices(None, "auto"))
        self.inputs = Field(
            description="inputs", placeholder="generated, or FILE.npz", tooltip="Your own inputs, by name"
        )
        self.tolerance = Field(
            description="tolerance",
            placeholder="by type and pass",
            tooltip="The relative L2 error that an output may have",
        )
        self.curve = ipywidgets.Checkbox(description="Time each split count too", indent=False)
        self._dims = column("dims")
        heading = row("heading", text("title", "Measure"))
        self.arrange(
            heading, self.scheduler, self.provider, self._dims, self.inputs, self.tolerance, self.curve
        )

        self._bind(self.scheduler, lambda address: {"scheduler": address.strip() or None})
        self._bind(self.provider, lambda name: {"provider": name})
        self._bind(self.inputs, lambda path: {"inputs": path.strip() or None})
        self._bind(self.tolerance, lambda typed: {"tolerance": typed_number(float, typed, "The tolerance")})
        self._bind(self.curve, lambda on: {"curve": on})
        state.follow(self._show, "setup", "tuned")
        state.follow(self._find_sizes, "source", "setup", "loading")

    def _bind(self, control: Any, read: Any) -> None:
        def edited(change: Any) -> None:
            with self._state.lock:
                if not self._following:
                    try:
                        self._state.configure(**read(change.new))
                    except WorkbenchError as error:
                        self._state.complain(error)
                    self._show()

        control.observe(edited, "value")

    def _show(self) -> None:
        setup, tuned, self._following = self._state.setup, self._state.tuned, True
        try:
            self.scheduler.value = setup.scheduler or ""
            self.provider.options = _provider_choices(setup.scheduler, setup.provider)
            self.provider.value = setup.provider
            self.curve.value = bool(tuned and wants_curve(tuned, setup.curve))
            set_shown(self.curve, bool(tuned and splits_attention(tuned)))
            self.inputs.value = setup.inputs or ""
            self.tolerance.value = "" if setup.tolerance is None else setup.tolerance
            for label, field in self.dimensions.items():
                field.value = setup.dims.get(label, self._sizes[label])
        finally:
            self._following = False

    def _find_sizes(self) -> None:
        state = self._state
        if (source := state.source) and not state.loading:
            dims = state.setup.dims
            state.background.start(
                "sizes", lambda _: open_dimensions(source, dims), self._take_sizes, state.complain
            )

    def _take_sizes(self, sizes: dict[str, int]) -> None:
        self._sizes, old = sizes, self.dimensions
        self.dimensions = {label: old.get(label) or self._field(label) for label in sizes}
        self._dims.children = list(self.dimensions.values())
        for label in old.keys() - sizes.keys():
            old[label].close()
        self._show()

    def _field(self, label: str) -> Field:
        def read(typed: str) -> dict[str, Any]:
            dims = {**self._state.setup.dims, label: typed_number(int, typed, f"The size of {label}")}
            return {
                "dims": {
                    name: size for name, size in dims.items() if size is not None and name in self._sizes
                }
            }

        field = Field(self._sizes[label], description=label, tooltip=f"{label}: empty it for the default")
        self._bind(field, read)
        return field


def _provider_choices(scheduler: str | None, chosen: str) -> tuple[tuple[str, str], ...]:
    """What is installed here says nothing of a cluster's workers."""
    lacking = set() if scheduler else providers.PROVIDERS.keys() - providers.installed()
    labelled = (
        (label + " (not installed)" * (key in lacking), key)
        for key, label in providers.LABELS.items()
        if key in providers.PROVIDERS or key == chosen
    )
    return ("Best that works", "auto"), *labelled


def typed_number(kind: type[float], typed: str, what: str) -> float | None:
    try:
        return kind(typed) if typed.strip() else None
    except ValueError as error:
        raise WorkbenchError(f"{what} must be a {'whole ' * (kind is int)}number, not {typed!r}.") from error
