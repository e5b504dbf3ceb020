"""For a decoder: what it says before and after, and how its step time grows with the context."""

import operator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import takewhile

from workbench.jobs.contexts import time_contexts
from workbench.jobs.generate import Generation, generate
from workbench.jobs.prompts import Vocabulary
from workbench.measure.contexts import ContextCurve
from workbench.progress import Progress
from workbench.reports import sentences
from workbench.reports.context_figure import context_figure
from workbench.reports.markup import Markup, image, join, tag
from workbench.widgets.state.request import Request
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.fields import Field
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import row

NEW_TOKENS = 32


@dataclass(frozen=True)
class SideBySide:
    prompt: str
    generations: tuple[Generation, Generation]  # before and after
    texts: tuple[str, str]
    curve: ContextCurve | None = None


class GenerationPanel(JobPanel[SideBySide]):
    USES = ("model", "passes", "provider")

    def __init__(self, state: State) -> None:
        hint = f"Both models continue the prompt greedily for {NEW_TOKENS} tokens."
        super().__init__("generation", state, "Generate", self.generate, hint)
        self.prompt = Field(description="prompt", placeholder="text, or token ids with no tokenizer")
        self.ask({"prompt": self.prompt})
        self.lay_out(row("asking", self.prompt, self.go), self.activity)

    def generate(self) -> Future[SideBySide]:
        """What the button does. The texts show as soon as they are made, and the plot follows."""
        prompt = self.prompt.value

        def work(request: Request, progress: Progress) -> SideBySide:
            tuned, provider = request.tuned(progress), request.setup.provider
            vocabulary = Vocabulary(tuned)
            ids = vocabulary.encode(prompt)
            before, after = (
                generate(model, ids, NEW_TOKENS, provider=provider, progress=progress.part(0, 0, f"{side}: "))
                for side, model in (("Before", tuned.original), ("After", tuned))
            )
            texts = vocabulary.decode(before.tokens[0].tolist()), vocabulary.decode(after.tokens[0].tolist())
            said = SideBySide(vocabulary.decode(ids), (before, after), texts)
            self.show(said, progress)
            return replace(said, curve=time_contexts(tuned.original, tuned, provider, progress))

        return self.start(work)

    def render(self, result: SideBySide, theme: str) -> Markup:
        figure = result.curve and context_figure(result.curve, theme)
        plot = figure and image(figure, "Step time by context length")
        return join(*_texts(result), plot and tag("figure", plot, data_plot="contexts"))


def _texts(result: SideBySide) -> list[Markup]:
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
