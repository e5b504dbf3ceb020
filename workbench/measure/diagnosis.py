"""Where a model goes wrong: the error of each tensor along the graph, and the node to blame."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from workbench.display import PlottedResult
from workbench.measure.accuracy import Accuracy
from workbench.measure.contributions import ErrorGrowth
from workbench.measure.cut_out import CutOut
from workbench.measure.results import FORMAT_VERSION, plain
from workbench.runtime.environment import Environment


@dataclass(frozen=True)
class TensorError:
    """One tensor of the second model. Its errors are None with no equal in the first, or a `problem`."""

    name: str
    node: str
    op_type: str
    dtype: str
    before_node: str | None  # the node that computes its equal in the first model
    max_abs: float | None
    rel_l2: float | None
    problem: str | None
    differs: bool  # by more than the tolerance
    peak: float | None  # the largest finite magnitude; None unless it holds floats
    nans: int
    infs: int


@dataclass(frozen=True)
class NodeFault:
    node: str
    tensor: str
    explanation: str


@dataclass(frozen=True, repr=False)
class Diagnosis(PlottedResult):
    """The result of `diagnose`: the error of each tensor, and the node that causes a difference."""

    model: str
    passes: tuple[str, ...]
    dims: dict[str, int]  # of the input set that was followed: the first that fails, if one does
    environment: Environment
    verdict: Literal["pass", "fail", "error"]
    reason: str
    tolerance: float
    accuracy: Accuracy | None  # of the outputs, as `compare` judges them; None for one model alone
    tensors: tuple[TensorError, ...]  # in order of execution
    divergence: NodeFault | None
    nonfinite: NodeFault | None
    cut_out: CutOut | None = None
    notes: tuple[str, ...] = ()
    entry: NodeFault | None = None  # where an error beyond fp32's rounding first appears, even on a pass
    contributors: tuple[ErrorGrowth, ...] = ()  # the nodes at which it grows, from the one that adds most

    @property
    def provider(self) -> str:
        return self.environment.provider

    @property
    def first_divergence(self) -> str | None:
        """The first node whose result is wrong in a way that reaches an output."""
        return self.divergence.node if self.divergence else None

    @property
    def first_nonfinite(self) -> str | None:
        """The node at which NaN or Inf first appears. A mask's -Inf does not count."""
        return self.nonfinite.node if self.nonfinite else None

    @property
    def compared(self) -> list[TensorError]:
        return [tensor for tensor in self.tensors if tensor.before_node is not None]

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "provider": self.provider,
            "first_divergence": self.first_divergence,
            "first_nonfinite": self.first_nonfinite,
            **plain(dataclasses.asdict(self)),
        }
