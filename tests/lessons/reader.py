"""Runs inside a lesson's kernel, and does what a reader does with the controls."""

import logging

import ipywidgets
from IPython import get_ipython

TYPED = ("4 5 0 1 2 3", "-1", "3 1 4 1 5 9 2 6", "99", "nothing")


class Reader(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.widgets, self.errors, self.shown = [], [], []
        ipywidgets.Widget.on_widget_constructed(self.widgets.append)
        logging.getLogger("workbench").addHandler(self)
        shell = get_ipython()
        publish, show_traceback = shell.display_pub.publish, shell.showtraceback

        def published(data, *arguments, **keywords):
            self.shown.append(data)
            publish(data, *arguments, **keywords)

        def failed(exception=None, *arguments, **keywords):
            """An Output widget shows a callback's error, and the cell goes on as if there were none."""
            self.errors.append(repr(exception and exception[1]))
            show_traceback(exception, *arguments, **keywords)

        shell.display_pub.publish, shell.showtraceback = published, failed

    def emit(self, record):
        self.errors.append(self.format(record))

    def play(self):
        """Take each slider to its far end, type in each box, and tick each choice."""
        moves = 0
        for widget in list(self.widgets):
            if type(widget) is ipywidgets.RadioButtons:
                for index in range(len(widget.options)):
                    widget.index = index
            elif type(widget) is ipywidgets.SelectionSlider:
                far = 0 if widget.index >= len(widget.options) / 2 else -1
                moves += self._move(widget, [widget.options[far]])
            elif type(widget) is ipywidgets.Text and widget.description == "indices":
                moves += self._move(widget, TYPED)
        assert not self.errors, self.errors
        assert moves, "The lesson has no slider."

    def _move(self, control, values):
        moves = 0
        for value in values:
            if control.value != value:
                self.shown.clear()
                control.value = value
                assert self.shown or self.errors, f"{control.description}={value!r} showed nothing"
                moves += 1
        return moves
