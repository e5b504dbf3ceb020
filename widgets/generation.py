"""For a decoder: what it says before and after, and how its step time grows with the context."""

import operator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import takewhile

import ipywidgets

from workbench.errors import Cancelled
from workbench.jobs.contexts import time_contexts
from workbench.jobs.generate import Generation, generate
from workbench.jobs.prompts import Vocabulary
from workbench.measure.contexts import ContextCurve
from workbench.model import Model
from workbench.progress import Progress
from workbench.reports import sentences
from workbench.reports.context_figure import context_figure
from workbench.widgets.background import sentence
from workbench.widgets.markup import Html, join, tag
from workbench.widgets.panel import Panel, button, on_enter, row, set_class, text
from workbench.widgets.results import image_of
from workbench.widgets.state import State

NEW_TOKENS = 32


@dataclass(frozen=True)
class SideBySide:
    tuned: Model
    prompt: str
    generations: tuple[Generation, Generation]  # before and after
    texts: tuple[str, str]
    curve: ContextCurve | None = None


class GenerationPanel(Panel):
    def __init__(self, state: State) -> None:
        super().__init__("generation")
        self._state, self._running = state, False
        self._shown: SideBySide | None = None
        self.prompt = ipywidgets.Text(
            description="prompt", placeholder="text, or token ids with no tokenizer"
        )
        self._go = button("Generate", "", lambda: self.cancel() if self._running else self.generate())
        on_enter(self.prompt, self.generate)
        self._activity, self.answers = text("muted"), text("answers")
        self.arrange(row("asking", self.prompt, self._go), self._activity, self.answers)
        state.follow(self._mark_stale, "tuned", "rewriting")
        state.follow(lambda: self.cancel() if state.loading else None, "loading")
        self.wiring.observe(lambda _: self._show(self._shown), "dark")
        self._set_running(False, f"Both models continue the prompt greedily for {NEW_TOKENS} tokens.")

    def generate(self) -> Future[SideBySide]:
        """What the button does. The texts show as soon as they are made, and the plot follows."""
        request, prompt = self._state.request(), self.prompt.value

        def work(progress: Progress) -> SideBySide:
            tuned, provider = request.tuned(progress), request.setup.provider
            vocabulary = Vocabulary(tuned)
            ids = vocabulary.encode(prompt)
            before, after = (
                generate(model, ids, NEW_TOKENS, provider=provider, progress=progress.part(0, 0, f"{side}: "))
                for side, model in (("Before", tuned.original), ("After", tuned))
            )
            texts = vocabulary.decode(before.tokens[0].tolist()), vocabulary.decode(after.tokens[0].tolist())
            said = SideBySide(tuned, vocabulary.decode(ids), (before, after), texts)
            with self._state.lock:
                progress.raise_if_cancelled()
                self._show(said)
            return replace(said, curve=time_contexts(tuned.original, tuned, provider, progress))

        def done(result: SideBySide) -> None:
            self._show(result)
            self._set_running(False, "")

        def failed(error: Exception) -> None:
            self._set_running(False, "Cancelled." if isinstance(error, Cancelled) else sentence(error))

        with self._state.lock:
            self._set_running(True, "Starting")
            return self._state.background.start(
                "generation", work, done, failed, lambda activity, _: self._set_running(True, activity)
            )

    def cancel(self) -> None:
        self._state.background.cancel("generation")

    def _set_running(self, running: bool, words: str) -> None:
        self._running = running
        self._go.description = self._go.tooltip = "Stop" if running else "Generate"
        self._activity.value = tag("p", words, role="status")

    def _show(self, result: SideBySide | None) -> None:
        self._shown = result
        if result:
            figure = result.curve and context_figure(result.curve, "dark" if self.wiring.dark else "light")
            plot = figure and tag("img", src=image_of(figure), alt="Step time by context length")
            self.answers.value = join(*_texts(result), plot and tag("figure", plot, data_plot="contexts"))
        self._mark_stale()

    def _mark_stale(self) -> None:
        state, shown = self._state, self._shown
        stale = shown is not None and (state.rewriting or shown.tuned is not state.tuned)
        set_class(self, "stale", stale)


def _texts(result: SideBySide) -> list[Html]:
    shared = sum(takewhile(bool, map(operator.eq, *result.texts)))
    before, after = (generation.tokens[0] for generation in result.generations)
    differing = (before != after).nonzero()[0]
    verdict = (
        f"They part at token {differing[0] + 1}." if len(differing) else f"The same {len(before)} tokens."
    )
    sides = [
        tag(
            "section",
            tag("h4", title),
            tag(
                "p.said",
                tag("span.muted", result.prompt),
                said[:shared],
                said[shared:] and tag("mark", said[shared:]),
            ),
            tag("p.muted", _speed(generation)),
        )
        for title, said, generation in zip(("Before", "After"), result.texts, result.generations, strict=True)
    ]
    return [
        *sides,
        tag("p.agreement", tag("b", verdict), f" Measured on {result.generations[1].environment}."),
    ]


def _speed(generation: Generation) -> str:
    rate = f", then {generation.tokens_per_second:,.0f} a second" if generation.tokens_per_second else ""
    graph = " from one CUDA graph" if generation.cuda_graph else ""
    return f"First token in {sentences.duration(generation.first_token_ms)}{rate}{graph}"
