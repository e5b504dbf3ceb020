"""The list of passes with their controls. Nothing here knows any one pass."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from workbench.errors import unknown
from workbench.passes.record import Step
from workbench.recipes import PRESETS, Recipe, pass_class
from workbench.reports.markup import Markup, join, tag
from workbench.reports.sentences import count
from workbench.widgets.state.pass_list import FREE_FORM, PassEntry, PassList, is_free_form
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.controls import control_for
from workbench.widgets.toolkit.fields import CheckedField, Field
from workbench.widgets.toolkit.panel import (
    Panel,
    action,
    button,
    close_tree,
    column,
    help_text,
    row,
    set_class,
    styled,
    text,
    tree,
)


class PassCard:
    """One pass: its toggle, its options and what it did."""

    def __init__(self, state: State, entry: PassEntry) -> None:
        self._state, self._key, self._following = state, entry.key, False
        key, kind = entry.key, entry.kind
        self.kind = kind
        self.toggle = ipywidgets.Checkbox(description=kind.name, indent=False)
        made = {name: control_for(option, state) for name, option in kind.options().items()}
        if is_free_form(kind):
            field = Field(description=FREE_FORM, placeholder="NAME=VALUE, ...", tooltip=kind.summary())
            made = {FREE_FORM: (field, row("option", field))}
        self.controls = {name: control for name, (control, _) in made.items()}
        self._outcome = text("outcome")

        def tool(label: str, icon: str, change: Callable[[PassList], PassList]) -> Any:
            return button(label, f"icon {icon}", lambda: state.edit(change(state.pass_list)))

        tools = row(
            "tools",
            tool(f"Apply {kind.name} earlier", "up", lambda pass_list: pass_list.moved(key, -1)),
            tool(f"Apply {kind.name} later", "down", lambda pass_list: pass_list.moved(key, 1)),
            tool(
                f"Remove {kind.name}",
                "close",
                lambda pass_list: pass_list.changed(key, on=False, listed=False),
            ),
        )
        head = row("card-head", self.toggle, tools, help_text(kind.summary()))
        self.box = column(f"card pass-{kind.name}", head, *(line for _, line in made.values()), self._outcome)
        self.follow(entry)
        for control in (self.toggle, *self.controls.values()):
            control.observe(self._edited, "value")

    def follow(self, entry: PassEntry) -> None:
        self._following = True
        try:
            self.toggle.value = entry.on
            for name, control in self.controls.items():
                control.value = entry.values[name]
        finally:
            self._following = False
        if not entry.on:  # a slip in a pass that is off must block nothing
            for field in tree(self.box):
                if isinstance(field, CheckedField):
                    field.revert()
        set_class(self.box, "off", not entry.on)

    def report(self, entry: PassEntry, step: Step | None) -> None:
        parts: list[object] = []
        if step:
            declined = [item.node for item in step.declined if item.node not in entry.skip]
            rewritten = [item.node for item in step.rewritten]
            parts += [
                _leading_to(".tally", rewritten, "rewritten") or tag("span", "nothing rewritten"),
                _leading_to(".chip.declined", declined, "declined"),
                step.lossy and tag("span.chip", "lossy", title="Results may differ by more than rounding"),
            ]
        if entry.skip:
            hint = "Put back:\n" + "\n".join(entry.skip)
            label = f"{count(len(entry.skip), 'node')} left out ×"
            parts.append(action(".chip", ("put_back", entry.key), label, title=hint))
        self._outcome.value = join(*parts)

    def _edited(self, change: Any) -> None:
        with self._state.lock:
            if self._following or getattr(change.owner, "restocking", False):
                return
            pass_list, on = self._state.pass_list, self.toggle.value
            values = {name: control.value for name, control in self.controls.items()}
            self._state.edit(
                pass_list.changed(self._key, values=values, on=on, listed=on or pass_list[self._key].listed)
            )


def _leading_to(classes: str, nodes: list[str], what: str) -> Markup | None:
    return action(classes, ("show", nodes[0]), f"{len(nodes):,} {what}", title="Show them") if nodes else None


class PassesPanel(Panel):
    def __init__(self, state: State, show_node: Callable[[str], None]) -> None:
        super().__init__("passes")
        self._state = state
        self._cards: dict[str, PassCard] = {}
        self._list = column("cards")
        self._adder = styled(ipywidgets.Dropdown(description="Add a pass"), "adder unlabelled")
        self._adder.observe(self._chosen, "value")
        self.undo = button("Undo", "icon undo repeats", state.undo, "Undo (Ctrl+Z)")
        self.redo = button("Redo", "icon redo repeats", state.redo, "Redo (Ctrl+Shift+Z)")
        self.actions["show"] = show_node
        self.actions["put_back"] = lambda key: state.edit(state.pass_list.changed(key, skip=()))
        heading = row("heading", text("title", "Passes"), self.undo, self.redo)
        self.arrange(heading, self._list, self._adder)
        state.follow(self._show_passes, "pass_list")
        state.follow(self._show_steps, "pass_list", "tuned", "rewriting")

    def control(self, name: str, option: str | None = None) -> Any:
        with self._state.lock:
            pass_list = self._state.pass_list
            key = name if any(entry.key == name for entry in pass_list.entries) else pass_class(name).name
            card = self._card(pass_list[key])
        if option is not None and option not in card.controls:
            raise unknown("option", option, card.controls, f"of {name}")
        return card.toggle if option is None else card.controls[option]

    def close(self) -> None:
        for widget in (*(card.box for card in self._cards.values()), self):
            close_tree(widget)

    def _card(self, entry: PassEntry) -> PassCard:
        """Made on first use, since each control costs the page a few messages."""
        if entry.key not in self._cards:
            self._cards[entry.key] = PassCard(self._state, entry)
        return self._cards[entry.key]

    def _show_passes(self) -> None:
        entries = self._state.pass_list.entries
        for entry in entries:
            if card := self._cards.get(entry.key):
                if card.kind is entry.kind:
                    card.follow(entry)
                else:  # the pass was registered anew, and may have other options
                    close_tree(self._cards.pop(entry.key).box)
        self._list.children = [self._card(entry).box for entry in entries if entry.listed]
        self.undo.disabled, self.redo.disabled = not self._state.past, not self._state.future
        self._adder.options = [
            ("+ Add a pass", ""),
            *((f"{e.kind.name}: {e.kind.summary()}", e.key) for e in entries if not e.listed),
            *((f"Start over with the preset {name}", f"preset:{name}") for name in PRESETS),
        ]
        self._adder.value = ""

    def _show_steps(self) -> None:
        set_class(self._list, "pending", self._state.rewriting)
        if not self._state.rewriting:
            steps = self._state.steps()
            for entry in self._state.pass_list.entries:
                if entry.listed:
                    self._card(entry).report(entry, steps.get(entry.key))

    def _chosen(self, change: Any) -> None:
        if not change.new:
            return
        if change.new.startswith("preset:"):
            self._state.edit(PassList.of(Recipe.load(change.new.removeprefix("preset:")).passes))
        else:
            self._state.edit(self._state.pass_list.changed(change.new, on=True, listed=True))
        self._adder.value = ""
