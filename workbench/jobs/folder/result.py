"""What `optimize` did to a whole model."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from workbench.display import as_text
from workbench.jobs.folder.trying import Outcome
from workbench.jobs.optimize import Optimization


@dataclass(frozen=True, kw_only=True, repr=False)
class FolderOptimization(Optimization):
    """`model` and `verification` are those of the main graph, or else of the graph that failed."""

    graphs: Mapping[str, Optimization]  # by file name
    notes: tuple[str, ...]  # what was left out
    runtimes: tuple[Outcome, ...] = ()

    @classmethod
    def of(cls, graphs: Mapping[str, Optimization], notes: Sequence[str]) -> Self:
        leading = min(graphs.values(), key=lambda one: one.saved is not None)
        return cls(**vars(leading), graphs=graphs, notes=tuple(notes))

    def saved_to(self, folder: Path | None) -> Self:
        graphs = {
            name: dataclasses.replace(one, saved=folder and folder / name)
            for name, one in self.graphs.items()
        }
        return dataclasses.replace(self, saved=folder, graphs=graphs)

    def summary(self) -> str:
        """What the folder's summary.txt holds."""
        return as_text(self, with_outcome=False) + "\n"

    def to_dict(self) -> dict[str, Any]:
        content = super().to_dict()
        return {
            **content,
            "notes": [*(content["notes"] or ()), *self.notes],
            "graphs": {name: one.to_dict() for name, one in self.graphs.items()},
            "runtimes": [dataclasses.asdict(outcome) for outcome in self.runtimes],
        }
