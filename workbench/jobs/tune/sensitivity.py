"""Which layers to leave unquantised: those that add the most error for the least weight."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from workbench.jobs.calibrate.result import prepared
from workbench.model import Model
from workbench.passes import Int8, Quantize
from workbench.passes.quantize.layers import Layer, matches

FIRST_GROUPS, MOST_PROBES = 4, 16


@dataclass(frozen=True)
class Sensitivity:
    """The error of the outputs with only these layers quantised."""

    layers: tuple[str, ...]
    weights: int  # how many they hold
    error: float

    @property
    def harm(self) -> float:
        """For each weight. Independent errors add in squares."""
        return self.error**2 / self.weights


def quantised_layers(model: Model) -> dict[str, int]:
    """The layers of the model's last step, with their counts of weights. Those of one role are neighbours."""
    step = model.steps[-1]
    assert model.parent
    assert isinstance(step.applied, Quantize | Int8)
    found = matches(prepared(model.parent, step.applied.looks_for), step.applied.match).values()
    weights = {layer.name: layer.rows.size for layer in found if isinstance(layer, Layer)}
    names = sorted((item.node for item in step.rewritten), key=lambda name: re.sub(r"\d+", "", name))
    return {name: weights[name] for name in names if name in weights}


def probe(
    layers: dict[str, int], error_of: Callable[[Sequence[str]], float], probes: int = MOST_PROBES
) -> list[Sensitivity]:
    """Each layer alone if `probes` allows. Otherwise groups, of which the worst is halved again and again."""

    def measured(names: Sequence[str], parts: int) -> list[Sensitivity]:
        groups = [names[len(names) * at // parts : len(names) * (at + 1) // parts] for at in range(parts)]
        return [Sensitivity(tuple(g), sum(layers[name] for name in g), error_of(g)) for g in groups]

    first = len(layers) if len(layers) <= probes else min(FIRST_GROUPS, probes)
    found = measured(list(layers), first)
    for _ in range((probes - first) // 2):
        if not (divisible := [group for group in found if len(group.layers) > 1]):
            break
        found.remove(worst := max(divisible, key=lambda group: group.error))
        found += measured(worst.layers, 2)
    return sorted(found, key=lambda group: -group.harm)


def skip_lists(found: Sequence[Sensitivity], whole: float, budget: float) -> Iterator[list[str]]:
    """Ever longer lists, from the first that should bring an error of `whole` inside the budget.

    `found` has the most harmful first.
    """
    squares = [min(group.error, 1e6) ** 2 for group in found]  # a probe that broke has an infinite error
    for count in range(1, len(found)):
        if whole**2 * sum(squares[count:]) <= budget**2 * sum(squares):
            yield [name for group in found[:count] for name in group.layers]
