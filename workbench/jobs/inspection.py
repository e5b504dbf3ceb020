"""What a model is made of, and what each pass would find in it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from workbench.display import Result
from workbench.errors import WorkbenchError
from workbench.graph.summary import Summary, summarize
from workbench.interface import RoleEntry
from workbench.jobs.parts import parts
from workbench.measure.inputs import open_dimensions
from workbench.measure.results import FORMAT_VERSION
from workbench.model import Model, ModelSource, load
from workbench.passes import PASSES
from workbench.passes.record import Step
from workbench.progress import Progress


@dataclass(frozen=True, repr=False)
class Inspection(Result):
    name: str
    summary: Summary
    dims: dict[str, int]  # the open dimensions, with the sizes that a measurement would give them
    findings: list[Step]  # each pass by itself, with its default options
    refusals: dict[str, str]  # by pass
    roles: tuple[RoleEntry, ...] = ()
    other_graphs: dict[str, "Inspection"] = field(default_factory=dict)  # of a whole model, by file name

    @property
    def suggested_recipe(self) -> str | None:
        """Not where the cache would have to be copied in each step, which is slower than before."""
        fits = any(
            step.name in ("add-mask", "static-cache") and step.rewritten and not step.declined
            for step in self.findings
        )
        return "llm-decode" if fits else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "name": self.name,
            **asdict(self.summary),
            "nodes": self.summary.nodes,
            "dims": self.dims,
            "roles": [{"name": entry.name, "part": entry.part, "role": entry.role} for entry in self.roles],
            "passes": [step.to_dict() for step in self.findings],
            "suggested_recipe": self.suggested_recipe,
            "refusals": self.refusals,
            "other_graphs": {name: one.to_dict() for name, one in self.other_graphs.items()},
        }


def inspect(model: ModelSource, *, progress: Progress | None = None) -> Inspection:
    """Describe a model's inputs, outputs and operators, and what each pass would find in it.

    Of a whole model every graph is inspected, and the result's `other_graphs` has all but the main one.
    """
    progress = progress or Progress()
    progress.report("Loading")
    each = parts([load(model, progress=progress.part(0, 0))], {"progress": progress})
    (_, main), *others = ((part.name, _inspect_graph(*part.models, **part.settings)) for part in each)
    return replace(main, other_graphs=dict(others))


def _inspect_graph(
    loaded: Model, /, *, progress: Progress, dims: Mapping[str, int] | None = None
) -> Inspection:
    findings, refusals = [], {}
    for position, cls in enumerate(PASSES):
        progress.report(f"Trying {cls.name}", position / len(PASSES))
        try:
            findings.append(loaded.apply(cls.from_settings({})).steps[-1])
        except WorkbenchError as error:
            refusals[cls.name] = str(error)
    return Inspection(
        loaded.name,
        summarize(loaded.ir),
        open_dimensions(loaded, dims),
        findings,
        refusals,
        loaded.interface.entries,
    )
