"""What can be proved about a model's values without running it."""

from workbench.graph.facts.engine import Facts
from workbench.graph.facts.sizes import Dim, Shape, Size, exact_quotient, never_negative, product

__all__ = ["Dim", "Facts", "Shape", "Size", "exact_quotient", "never_negative", "product"]
