"""What can be proved about a model's values without running it."""

from workbench.graph.facts.engine import Dim, Facts

__all__ = ["Dim", "Facts"]
