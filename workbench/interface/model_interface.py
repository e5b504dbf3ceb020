"""`ModelInterface`: the guesses about a model's inputs and outputs, with the user's corrections."""

import copy
import fnmatch
import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import onnx_ir as ir

from workbench.errors import WorkbenchError, unknown
from workbench.graph.facts import Facts
from workbench.interface import cache, contents, roles
from workbench.interface.axes import Kind
from workbench.interface.cache import LENGTH_AXIS, Cache
from workbench.interface.corrections import AUTO, DATA, ENCODER, OTHER, PRESENT, SCORES, Corrections
from workbench.interface.dimensions import Dimensions
from workbench.interface.roles import Input, Role
from workbench.ops.region import without_regions

_ENCODER_ROLES = (Role.TOKENS, Role.MASK, Role.ADDITIVE_MASK, Role.CACHE, Role.CACHE_SCALE, Role.DATA)
_INPUT_WORDS = {role.value: (role, False) for role in Role} | {
    ENCODER + role.value: (role, True) for role in _ENCODER_ROLES
}
_DIMENSION_WORDS: dict[str, Kind | None] = {**{kind.value: kind for kind in Kind}, OTHER: None}
_FOR_FLOATS = (Role.EMBEDDINGS, Role.ADDITIVE_MASK, Role.CACHE_SCALE, Role.FACTOR)
_FOR_COUNTS = (Role.POSITIONS, Role.LENGTH, Role.PAST_LENGTH, Role.LAST_POSITION, Role.SAMPLE_RATE)
_FOR_INTEGERS = (Role.TOKENS, Role.TOKEN_TYPES)


@dataclass(frozen=True)
class RoleEntry:
    """One input, output or open dimension, as it is shown to a user who may correct it."""

    name: str
    part: Literal["input", "output", "dimension"]
    role: str
    is_corrected: bool
    choices: tuple[str, ...]


class ModelInterface:
    """Each answer is worked out when first asked for. So make a new one after changing the graph."""

    def __init__(self, model: ir.Model, corrections: Corrections | None = None) -> None:
        self._given = model
        self.corrections = corrections or Corrections.read(model)

    @functools.cached_property
    def plain(self) -> ir.Model:
        """The model with the operators of its regions in sight. All values here are this one's."""
        return without_regions(self._given)

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        """The inputs that have no default."""
        guessed = [roles.describe(value) for value in self.plain.graph.inputs if not value.is_initializer()]
        named = {
            word.removeprefix(f"{PRESENT}:") for word in self.corrections.outputs.values() if ":" in word
        }

        def corrected(item: Input) -> Input:
            if found := _INPUT_WORDS.get(self.corrections.inputs.get(item.name, "")):
                return replace(item, role=found[0], is_encoder_side=found[1])
            if item.name in named and item.role is not Role.CACHE_SCALE:
                return replace(item, role=Role.CACHE, is_encoder_side=False)
            return item

        return tuple(map(corrected, guessed))

    @functools.cached_property
    def cache(self) -> Cache:
        return cache.find(self.inputs, self.plain, self.corrections.outputs)

    @property
    def is_decoder(self) -> bool:
        """Whether it has a cache. A model whose inputs cannot even be described has none."""
        return all(value.dtype for value in self.plain.graph.inputs) and bool(self.cache.presents)

    @property
    def has_encoder(self) -> bool:
        """Whether it reads an encoder's results."""
        return any(item.is_encoder_side for item in self.inputs)

    @functools.cached_property
    def growing_inputs(self) -> tuple[Input, ...]:
        """`inputs`, with a static cache's lengths open again: a step is sized by the used part."""
        if self.cache.static_length is None:
            return self.inputs
        labels = {self.cache.mask: (1, "total_sequence_length")}
        labels |= dict.fromkeys(self.cache.presents, (LENGTH_AXIS, "past_sequence_length"))

        def opened(item: Input) -> Input:
            axis, label = labels[item.value]
            return replace(
                item, axes=tuple(label if at == axis else size for at, size in enumerate(item.axes or ()))
            )

        return tuple(opened(item) if item.value in labels else item for item in self.inputs)

    @functools.cached_property
    def dimensions(self) -> Dimensions:
        words = self.corrections.dimensions
        kinds = {label: _DIMENSION_WORDS[word] for label, word in words.items() if word in _DIMENSION_WORDS}
        return Dimensions(self.plain, self.growing_inputs, self.cache.static_length, Facts(self.plain), kinds)

    @functools.cached_property
    def scores(self) -> tuple[str, ...]:
        """The outputs that score classes or tokens along their last axis."""
        words = self.corrections.outputs
        return tuple(
            name
            for value in self.plain.graph.outputs
            if words.get(name := value.name or "", SCORES if roles.holds_scores(value) else DATA) == SCORES
        )

    @property
    def logits(self) -> str:
        """The output from which a decoder's next token is chosen."""
        presents = {*self.cache.presents.values(), *self.cache.scales.values()}
        names = [value.name or "" for value in sorted(self.plain.graph.outputs, key=presents.__contains__)]
        words = self.corrections.outputs
        return max(
            names,
            key=lambda name: (name in self.scores, name in self.scores and name in words, "logits" in name),
        )

    @functools.cached_property
    def entries(self) -> tuple[RoleEntry, ...]:
        """The inputs, the open dimensions and the outputs, each with its role and the roles it can have."""
        given = self.corrections
        inputs = [
            RoleEntry(item.name, "input", _word(item), item.name in given.inputs, _input_choices(item))
            for item in self.inputs
        ]
        dimensions = [
            RoleEntry(
                label,
                "dimension",
                kind.value if kind else OTHER,
                label in given.dimensions,
                (*_DIMENSION_WORDS,),
            )
            for label, kind in self.dimensions.kinds.items()
        ]
        pasts = {present: past for past, present in (self.cache.presents | self.cache.scales).items()}
        extended = [
            item.name for item in self.inputs if len(item.axes or ()) >= 3 or item.role is Role.CACHE_SCALE
        ]
        choices = (SCORES, DATA, PRESENT, *(f"{PRESENT}:{name}" for name in extended))
        outputs = []
        for value in self.plain.graph.outputs:
            name = value.name or ""
            word = (
                f"{PRESENT}:{pasts[value].name}"
                if value in pasts
                else SCORES
                if name in self.scores
                else DATA
            )
            outputs.append(RoleEntry(name, "output", word, name in given.outputs, choices))
        return (*inputs, *dimensions, *outputs)

    def corrected(self, wishes: Mapping[str, str]) -> Corrections:
        """The corrections with these added. A key is a name or a pattern such as `past*`."""
        if not isinstance(wishes, Mapping) or not all(
            isinstance(x, str) for pair in wishes.items() for x in pair
        ):
            raise WorkbenchError(
                f'Roles are a dict of words by name, such as {{"ids": "tokens"}}, not {wishes!r}.'
            )
        result = copy.deepcopy(self.corrections)
        parts = {"input": result.inputs, "output": result.outputs, "dimension": result.dimensions}
        for pattern, word in wishes.items():
            for entry in self._meant(pattern, word):
                parts[entry.part][entry.name] = word
                if word == AUTO:
                    del parts[entry.part][entry.name]
        return result

    def _meant(self, pattern: str, word: str) -> list[RoleEntry]:
        """The entries that have this name, or else match this pattern, and can have this role."""
        named = [entry for entry in self.entries if entry.name == pattern] or [
            entry for entry in self.entries if fnmatch.fnmatchcase(entry.name, pattern)
        ]
        if not named:
            raise unknown("input, output or dimension", pattern, (entry.name for entry in self.entries))
        if fitting := [entry for entry in named if word == AUTO or word in entry.choices]:
            return fitting
        first = named[0]
        choices = [choice for choice in first.choices if ":" not in choice]
        choices += [f"{PRESENT}:INPUT"] * (first.part == "output")
        raise WorkbenchError(
            f"The {first.part} {first.name!r} cannot have the role {word!r}. "
            f"Choose from: {', '.join(choices)}."
        )


def _word(item: Input) -> str:
    return ENCODER * (item.is_encoder_side and item.role in _ENCODER_ROLES) + item.role.value


def _input_choices(item: Input) -> tuple[str, ...]:
    def fits(role: Role) -> bool:
        if role is Role.DATA or role is item.role:
            return True
        if item.is_sequence or item.dtype.is_string():
            return False
        if role in (Role.CACHE, Role.EMBEDDINGS) and len(item.axes or ()) < 3:
            return False
        if role is Role.SIZES:
            return contents.is_short(item.value)
        if role in _FOR_COUNTS:
            return item.dtype.bitwidth > 8
        if role in _FOR_FLOATS:
            return item.dtype.is_floating_point()
        return item.dtype.is_integer() if role in _FOR_INTEGERS else True

    return tuple(word for word, (role, _) in _INPUT_WORDS.items() if fits(role))
