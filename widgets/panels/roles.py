"""The Roles tab: what the model's inputs, dimensions and outputs are taken for, and a way to correct that."""

from typing import Any

from workbench.errors import WorkbenchError
from workbench.interface import RoleEntry
from workbench.interface.corrections import AUTO
from workbench.model import Model
from workbench.reports.markup import Markup, cells, join, table, tag
from workbench.widgets.state.background import sentence
from workbench.widgets.state.rewriter import CalibratingRewriter
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.panel import Panel, action, alert, menu, text

HINT = (
    "Test inputs, default sizes and decoding follow these roles, which are guessed from names and uses. "
    "Correct a wrong one here. A saved model keeps your corrections."
)


class RolesPanel(Panel):
    def __init__(self, state: State) -> None:
        super().__init__("roles")
        self._state, self._is_wanted = state, False
        self.outcome, self.table = text("outcome"), text("scroll")
        self.actions["correct"] = self._chosen
        self.arrange(text("muted", HINT), self.outcome, self.table)
        state.follow(self._show, "source")

    def correct(self, name: str, role: str) -> None:
        """Give a role to an input, a dimension or an output. The role "auto" takes a correction back."""
        state = self._state
        with state.lock:
            if state.loading or not state.source:
                raise WorkbenchError("Wait until the model is loaded.")
            corrected = CalibratingRewriter(state.source.with_roles({name: role}))
            state.replace_all(corrected, state.pass_list, state.setup)

    def fill(self) -> None:
        """A decoder's table has hundreds of menus, so it is made only once the user looks at it."""
        with self._state.lock:
            if not self._is_wanted:
                self._is_wanted = True
                self._show()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        self.fill()
        return super()._repr_mimebundle_(**options)

    def _chosen(self, name: str, role: str) -> None:
        try:
            self.correct(name, role)
        except WorkbenchError as error:
            self.outcome.value = alert(str(error))

    def _show(self) -> None:
        self.outcome.value = ""
        if self._is_wanted and (source := self._state.source):
            self._state.background.start(
                "roles",
                lambda _: _table(source),
                lambda markup: setattr(self.table, "value", markup),
                lambda error: setattr(self.table, "value", alert(sentence(error))),
            )


def _table(source: Model) -> Markup:
    rows = (cells([entry.name, entry.part, _control(entry)]) for entry in source.interface.entries)
    return table("table", ["name", "kind", "role"], rows)


def _control(entry: RoleEntry) -> Markup:
    choices = dict.fromkeys((*entry.choices, entry.role))
    back = entry.is_corrected and action(".link", ("correct", entry.name, AUTO), "Guess again")
    return join(
        menu(("correct", entry.name), choices, entry.role, f"Role of the {entry.part} {entry.name}"),
        back and tag("span.chip", "corrected"),
        back,
    )
