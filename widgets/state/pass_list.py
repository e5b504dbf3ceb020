"""What the pass controls say, as a value: undo keeps a list of these."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from workbench.errors import WorkbenchError, unknown
from workbench.jobs.calibrate import needs_calibration
from workbench.passes import PASSES
from workbench.passes.base import Pass
from workbench.passes.calibration import CalibratedPass
from workbench.passes.options import OptionValue
from workbench.recipes import Recipe, parse_pass

FREE_FORM = "settings"  # the one control of a pass that takes any KEY=VALUE pairs


@dataclass(frozen=True)
class PassEntry:
    """One pass. Every known pass has an entry, and the panel shows those that are `listed`."""

    kind: type[Pass]
    values: Mapping[str, OptionValue]
    on: bool = False
    listed: bool = False
    skip: tuple[str, ...] = ()
    repeat: int = 0  # tells apart the entries of a pass that a recipe applies more than once

    @property
    def key(self) -> str:
        return f"{self.kind.name}#{self.repeat + 1}" if self.repeat else self.kind.name

    @classmethod
    def blank(cls, kind: type[Pass]) -> "PassEntry":
        defaults = {name: option.default for name, option in kind.options().items()}
        return cls(kind, {FREE_FORM: ""} if is_free_form(kind) else defaults)

    @classmethod
    def of(cls, applied: Pass, repeat: int) -> "PassEntry":
        kind, values = type(applied), applied.settings()
        if is_free_form(kind):
            values = {FREE_FORM: str(kind.from_settings(values)).partition(":")[2]}
        return cls(kind, values, on=True, listed=True, skip=tuple(applied.skip), repeat=repeat)

    @property
    def text(self) -> str:
        """The text form, or the name alone where the options cannot be read."""
        try:
            return str(self.build())
        except WorkbenchError:
            return self.kind.name

    @property
    def needs_calibration(self) -> bool:
        with contextlib.suppress(WorkbenchError):  # applying it will say what is wrong
            return issubclass(self.kind, CalibratedPass) and needs_calibration(self.build())
        return False

    def redefined(self, kind: type[Pass]) -> "PassEntry":
        """For a new class of the same name. What the user chose stays, where the new options take it."""
        values, was = dict(PassEntry.blank(kind).values), PassEntry.blank(self.kind).values
        for name, option in kind.options().items():
            if self.values.get(name) != was.get(name):
                with contextlib.suppress(WorkbenchError):
                    values[name] = option.read(self.values[name])
        return replace(self, kind=kind, values=values)

    def build(self) -> Pass:
        if not is_free_form(self.kind):
            return self.kind.from_settings(self.values, self.skip)
        typed = parse_pass(f"{self.kind.name}:{self.values[FREE_FORM]}")
        return self.kind.from_settings(typed.settings(), (*typed.skip, *self.skip))


def is_free_form(kind: type[Pass]) -> bool:
    return not kind.options() and kind.settings is not Pass.settings


@dataclass(frozen=True)
class PassList:
    entries: tuple[PassEntry, ...]

    @classmethod
    def of(cls, passes: Iterable[Pass]) -> "PassList":
        """These passes in their order, and the others unlisted, each where it is best applied."""
        entries: list[PassEntry] = []
        for applied in passes:
            entries.append(PassEntry.of(applied, sum(entry.kind.name == applied.name for entry in entries)))
        position = 0
        for kind in PASSES:
            if all(entry.kind.name != kind.name for entry in entries):
                entries.insert(position, PassEntry.blank(kind))
            position = max(
                position, *(index + 1 for index, e in enumerate(entries) if e.kind.name == kind.name)
            )
        return cls(tuple(entries))

    @classmethod
    def from_stored(cls, stored: Sequence[Mapping[str, Any]]) -> "PassList":
        """The inverse of `to_stored`. A pass that is off, and that this kernel does not know, is left out."""
        cards: list[tuple[Pass, bool]] = []
        for card in stored:
            with contextlib.suppress(*(() if card["on"] else (WorkbenchError,))):
                cards.append((parse_pass(card["pass"]), bool(card["on"])))
        made = cls.of(applied for applied, _ in cards)
        for entry, (_, on) in zip(made.active, cards, strict=True):
            made = made.changed(entry.key, on=on)
        return made

    def to_stored(self) -> list[dict[str, Any]]:
        """The listed passes for the history, with those that are switched off."""
        return [{"pass": entry.text, "on": entry.on} for entry in self.entries if entry.listed or entry.on]

    @property
    def active(self) -> list[PassEntry]:
        return [entry for entry in self.entries if entry.on]

    @property
    def needs_calibration(self) -> bool:
        return any(entry.needs_calibration for entry in self.active)

    def recipe(self) -> Recipe:
        return Recipe(entry.build() for entry in self.active)

    def __getitem__(self, key: str) -> PassEntry:
        entries = {entry.key: entry for entry in self.entries}
        if key not in entries:
            raise unknown("pass", key, entries)
        return entries[key]

    def changed(self, key: str, **changes: Any) -> "PassList":
        return PassList(tuple(replace(e, **changes) if e.key == key else e for e in self.entries))

    def with_only(self, passes: Iterable[Pass]) -> "PassList":
        """With just these passes on. The others that are listed stay so, switched off, with their options."""
        listed = {entry.key: replace(entry, on=False) for entry in self.entries if entry.listed}
        return PassList(tuple(e if e.on else listed.get(e.key, e) for e in PassList.of(passes).entries))

    def adding(self, text: str) -> "PassList":
        """With one more pass at the end. Where it is on already with other options, it gets these instead."""
        applied = parse_pass(text)
        alike = [entry for entry in self.entries if entry.kind.name == applied.name]
        named = {pair.partition("=")[0] for pair in text.partition(":")[2].split(",")}
        chosen = {name: value for name, value in applied.settings().items() if name in named}
        last = next((entry for entry in reversed(alike) if entry.on), None)
        if last and not is_free_form(last.kind) and (values := {**last.values, **chosen}) != last.values:
            return self.changed(last.key, values=values)
        spare = next((entry for entry in alike if not entry.on), None)
        added = PassEntry.of(applied, spare.repeat if spare else len(alike))
        return PassList((*(entry for entry in self.entries if entry is not spare), added))

    def knowing(self, kind: type[Pass]) -> "PassList":
        """With a pass that has just been registered, or registered again."""
        if all(entry.kind.name != kind.name for entry in self.entries):
            return PassList((*self.entries, PassEntry.blank(kind)))
        return PassList(tuple(e.redefined(kind) if e.kind.name == kind.name else e for e in self.entries))

    def moved(self, key: str, by: int) -> "PassList":
        """With the entry `by` places further down among those that are listed."""
        entries = list(self.entries)
        places = [index for index, entry in enumerate(entries) if entry.listed]
        start = entries.index(self[key])
        end = places[min(max(places.index(start) + by, 0), len(places) - 1)]
        entries.insert(end, entries.pop(start))
        return PassList(tuple(entries))

    def skipping(self, key: str, node: str, left_out: bool) -> "PassList":
        others = tuple(name for name in self[key].skip if name != node)
        return self.changed(key, skip=(*others, node) if left_out else others)

    def tuned_since(self, earlier: "PassList") -> str | None:
        """The key of the pass that was switched on or given other options, if there is just one."""
        was = {entry.key: entry.values for entry in earlier.active}
        keys = [entry.key for entry in self.active if was.get(entry.key) != entry.values]
        return keys[0] if len(keys) == 1 else None

    def for_another_model(self) -> "PassList":
        """Without the names of nodes and of a calibration, which belong to one model."""

        def cleared(entry: PassEntry) -> PassEntry:
            options = entry.kind.options() if issubclass(entry.kind, CalibratedPass) else {}
            texts = {name: option.default for name, option in options.items() if option.is_text}
            return replace(entry, skip=(), values={**entry.values, **texts})

        return PassList(tuple(map(cleared, self.entries)))
