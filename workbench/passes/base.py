"""What a pass is: a frozen dataclass of options, with a rewrite."""

import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Self, TypeVar

import onnx_ir as ir

from workbench.errors import WorkbenchError, unknown
from workbench.graph.facts import Facts
from workbench.passes.edit import Edit
from workbench.passes.options import Option, OptionValue, as_text, options_of
from workbench.passes.record import Done

M = TypeVar("M")


@dataclass(frozen=True)
class Pass(ABC):
    """A rewrite of a whole model. The first line of a subclass's docstring is its help text."""

    name: ClassVar[str]
    looks_for: ClassVar[frozenset[str]] = frozenset()
    """Local functions that hold these operators are inlined first, since shapes are known only at a call."""
    sees_regions: ClassVar[bool] = False
    """Whether it gets a compiled model as it is. Otherwise the regions are written out first."""
    recipe_order: ClassVar[int] = 75
    """Where `tune` puts it: lower comes first. Exact passes have up to 70, and lossy ones from 80."""
    tune_values: ClassVar[Mapping[str, Sequence[OptionValue]] | None] = None
    """The values that `tune` tries for some options, the usual one first. With None, it must be asked to."""

    skip: Sequence[str] = field(default=(), kw_only=True)
    """The nodes to leave alone, by names or by patterns such as `lm_head*`."""

    def __post_init__(self) -> None:
        if not isinstance(self.skip, Iterable):
            raise WorkbenchError(f"{self.name}: skip is a list of nodes' names, not {self.skip!r}.")
        object.__setattr__(self, "skip", (self.skip,) if isinstance(self.skip, str) else tuple(self.skip))
        if not all(isinstance(entry, str) for entry in self.skip):
            raise WorkbenchError(f"{self.name}: skip is a list of nodes' names, not {self.skip!r}.")
        for name, option in self.options().items():
            object.__setattr__(self, name, option.read(getattr(self, name)))

    @abstractmethod
    def run(self, edit: Edit) -> None:
        """Rewrite `edit.model`, which is a private copy, and tell `edit` what was done."""

    def expected_loss(self) -> float | None:
        """For a lossy pass, the relative error of a model's outputs above which something is wrong."""
        return None

    def keeps_regions(self) -> bool:
        """Whether a compiled model is compiled again after it."""
        return True

    def may_lose_accuracy(self) -> bool:
        """Whether it may change results by more than rounding. `Step.lossy` says whether it did."""
        return self.expected_loss() is not None

    @classmethod
    def tune_candidates(cls) -> list[Self]:
        """The pass with each combination of `tune_values`. The search starts from the first."""
        if (values := cls.tune_values) is None:
            return []
        return [
            cls.from_settings(dict(zip(values, chosen, strict=True)))
            for chosen in itertools.product(*values.values())
        ]

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").strip().partition("\n")[0]

    @classmethod
    def options(cls) -> dict[str, Option]:
        return options_of(cls)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], skip: Sequence[str] = ()) -> Self:
        """The pass with these options, given as text or as values. The inverse of `settings`."""
        for key in settings:
            if key not in cls.options():
                raise unknown("option", key, [*cls.options(), "skip"], f"of {cls.name}")
        return cls(**settings, skip=skip)

    def settings(self) -> dict[str, OptionValue]:
        return {name: getattr(self, name) for name in self.options()}

    def __str__(self) -> str:
        """The text form. Defaults are written out, so that it keeps its meaning should they change."""
        unsaid = {name: option.default for name, option in self.options().items() if option.rare}
        settings = {key: value for key, value in self.settings().items() if value != unsaid.get(key, "")}
        pairs = [*settings.items(), *(("skip", name) for name in self.skip)]
        listed = ",".join(f"{_quoted(key)}={_quoted(as_text(value))}" for key, value in pairs)
        return f"{self.name}:{listed}" if listed else self.name


@dataclass(frozen=True)
class NodePass(Pass, Generic[M]):
    """A pass that takes one node at a time. `match` changes nothing, and `rewrite` cannot refuse."""

    @abstractmethod
    def match(self, node: ir.Node, facts: Facts) -> M | str | None:
        """A match, the reason to decline, or None where the node is no candidate."""

    @abstractmethod
    def rewrite(self, match: M, edit: Edit) -> str | Done:
        """Change the graph, and say in words what was done."""

    def run(self, edit: Edit) -> None:
        edit.each_match(self.match, self.rewrite)


def _quoted(text: str) -> str:
    if text.isprintable() and re.fullmatch(r'[^\s,="]+', text):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())
