"""For a decoder: what it says before and after, and how its step time grows with the context."""

import operator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import takewhile, zip_longest
from pathlib import Path
from typing import Any

from workbench.errors import WorkbenchError
from workbench.interface import Role
from workbench.jobs.contexts import time_contexts
from workbench.jobs.generate import Generation, generate
from workbench.jobs.prompts import Vocabulary
from workbench.measure.contexts import ContextCurve
from workbench.model import Model
from workbench.pipeline import Pipeline
from workbench.progress import Progress
from workbench.reports import sentences
from workbench.reports.context_figure import context_figure
from workbench.reports.markup import Markup, image, join, tag
from workbench.widgets.state.request import Request
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.fields import Field
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import row, set_shown
from workbench.widgets.toolkit.paths import PathField, on_this_machine

NEW_TOKENS = 32
SOUND_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")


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
        self.audio = PathField(SOUND_SUFFIXES, description="audio", placeholder="a file with speech")
        self.ask({"prompt": self.prompt, "audio": self.audio})
        self.lay_out(row("asking", self.prompt, self.audio.box, self.go), self.activity)
        state.follow(self._offer_input, "source")

    def generate(self) -> Future[SideBySide]:
        """What the button does. The texts show as soon as they are made, and the plot follows."""
        prompt, audio = self.prompt.value, self.audio.place

        def work(request: Request, progress: Progress) -> SideBySide:
            tuned, provider = request.tuned(progress), request.setup.provider
            vocabulary, given = Vocabulary(tuned), dict[str, Any]()
            if _hears(tuned):
                if not audio:
                    raise WorkbenchError(f"{tuned.name} transcribes speech. Name an audio file.")
                shown, given["audio"] = f"{Path(audio).name} →", on_this_machine(audio)
            elif tuned.interface.has_encoder:  # it answers, up to its end token
                given["prompt"] = prompt or vocabulary.decode(vocabulary.encode(prompt))
                shown = f"{given['prompt']} →"
            else:
                given["input_ids"] = vocabulary.encode(prompt)
                shown = vocabulary.decode(given["input_ids"])
            before, after = (
                generate(
                    model,
                    **given,
                    max_new_tokens=NEW_TOKENS,
                    provider=provider,
                    progress=progress.part(0, 0, f"{side}: "),
                )
                for side, model in (("Before", tuned.original), ("After", tuned))
            )
            said = SideBySide(shown, (before, after), (_said(before, vocabulary), _said(after, vocabulary)))
            self.show(said, progress)
            return replace(said, curve=time_contexts(tuned.original, tuned, provider, progress))

        return self.start(work)

    def _offer_input(self) -> None:
        hears = bool(self._state.source and _hears(self._state.source))
        set_shown(self.prompt, not hears)
        set_shown(self.audio.box, hears)

    def render(self, result: SideBySide, theme: str) -> Markup:
        figure = result.curve and context_figure(result.curve, theme)
        plot = figure and image(figure, "Step time by context length")
        return join(*_texts(result), plot and tag("figure", plot, data_plot="contexts"))


def _hears(model: Model) -> bool:
    encoder = model.encoder if isinstance(model, Pipeline) else None
    return encoder is not None and all(item.role is not Role.TOKENS for item in encoder.interface.inputs)


def _said(generation: Generation, vocabulary: Vocabulary) -> str:
    if generation.text is None:
        return vocabulary.decode(generation.tokens[0].tolist())
    return f" {generation.text.lstrip()}"


def _texts(result: SideBySide) -> list[Markup]:
    shared = sum(takewhile(bool, map(operator.eq, *result.texts)))
    before, after = (generation.tokens[0] for generation in result.generations)
    differing = [at for at, (one, other) in enumerate(zip_longest(before, after)) if one != other]
    verdict = f"They part at token {differing[0] + 1}." if differing else f"The same {len(before)} tokens."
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
