"""Where, and at what sizes, a run measures."""

import os
from typing import Any

import ipywidgets

from workbench.errors import WorkbenchError
from workbench.jobs.split_curve import splits_attention, wants_curve
from workbench.measure.inputs import open_dimensions
from workbench.runtime import providers
from workbench.widgets.state.request import check_sizes
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.fields import CheckedField, typed_number
from workbench.widgets.toolkit.panel import Panel, column, row, set_shown, text
from workbench.widgets.toolkit.paths import DATA_SUFFIXES, located, on_this_machine, with_browser


class SetupPanel(Panel):
    def __init__(self, state: State) -> None:
        super().__init__("setup")
        self._state, self._following = state, False
        self._sizes: dict[str, int] = {}
        self.dimensions: dict[str, CheckedField] = {}
        self.scheduler = CheckedField(
            state,
            "cluster",
            lambda address: self._configure(scheduler=address.strip() or None),
            description="Run on",
            placeholder="this machine",
            tooltip="A Dask scheduler whose workers measure, such as tcp://HOST:8786",
        )
        self.provider = ipywidgets.Dropdown(description="provider", options=_provider_choices(None, "auto"))
        self.inputs = CheckedField(
            state,
            "inputs",
            lambda typed: self._configure(inputs=_existing("inputs", typed)),
            description="inputs",
            placeholder="generated",
            tooltip="An .npz file with your own inputs, by name",
        )
        self.examples = CheckedField(
            state,
            "examples",
            lambda typed: self._configure(examples=_existing("examples", typed, takes_folder=True)),
            description="examples",
            placeholder="none",
            tooltip="Your own data, as under Task. Passes are calibrated on it, and Tune judges by it.",
        )
        self.tolerance = CheckedField(
            state,
            "tolerance",
            lambda typed: self._configure(tolerance=typed_number(float, typed, "The tolerance")),
            description="tolerance",
            placeholder="by type and pass",
            tooltip="The relative L2 error that an output may have",
        )
        self.curve = ipywidgets.Checkbox(description="Time each split count too", indent=False)
        self._dims = column("dims")
        heading, inputs = row("heading", text("title", "Measure")), with_browser(self.inputs, [".npz"])
        self.arrange(
            heading,
            self.scheduler,
            self.provider,
            self._dims,
            inputs,
            with_browser(self.examples, DATA_SUFFIXES, takes_folder=True),
            self.tolerance,
            self.curve,
        )

        self.provider.observe(lambda change: self._configure(provider=change.new), "value")
        self.curve.observe(lambda change: self._configure(curve=change.new), "value")
        state.follow(self._show, "setup", "tuned")
        state.follow(self._find_sizes, "source", "setup", "loading")

    def _configure(self, **changes: Any) -> None:
        with self._state.lock:
            if not self._following:
                self._state.configure(**changes)
                self._show()

    def _show(self) -> None:
        setup, tuned, self._following = self._state.setup, self._state.tuned, True
        try:
            self.scheduler.show(setup.scheduler or "")
            self.provider.options = _provider_choices(setup.scheduler, setup.provider)
            self.provider.value = setup.provider
            self.curve.value = bool(tuned and wants_curve(tuned, setup.curve))
            set_shown(self.curve, bool(tuned and splits_attention(tuned)))
            self.inputs.show(setup.inputs or "")
            self.examples.show(setup.examples or "")
            self.tolerance.show("" if setup.tolerance is None else setup.tolerance)
            for label, field in self.dimensions.items():
                field.show(setup.dims.get(label, self._sizes[label]))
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
            old[label].revert()
            old[label].close()
        self._show()

    def _field(self, label: str) -> CheckedField:
        state = self._state

        def take(typed: str) -> None:
            given = {**state.setup.dims, label: typed_number(int, typed, f"The size of {label}")}
            dims = {name: size for name, size in given.items() if size is not None and name in self._sizes}
            if state.source:
                check_sizes(state.source, state.source.interface.dimensions.check(dims))
            self._configure(dims=dims)

        labels = {"description": label, "tooltip": f"{label}: empty it for the default"}
        return CheckedField(state, "sizes", take, self._sizes[label], **labels)


def _existing(what: str, typed: str, takes_folder: bool = False) -> str | None:
    is_there = os.path.exists if takes_folder else os.path.isfile  # these never raise
    if (path := on_this_machine(located(typed))) and not is_there(path):
        raise WorkbenchError(f"There is no file {path} to take the {what} from.")
    return path or None


def _provider_choices(scheduler: str | None, chosen: str) -> tuple[tuple[str, str], ...]:
    """What is installed here says nothing of a cluster's workers."""
    lacking = set() if scheduler else providers.PROVIDERS.keys() - providers.installed()
    others = providers.others_installed()
    labelled = (
        (label + " (not installed)" * (key in lacking), key)
        for key, label in providers.LABELS.items()
        if key in (*providers.PROVIDERS, *others, chosen)
    )
    return ("Best that works", "auto"), *labelled
