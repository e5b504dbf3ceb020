"""From a prompt to token ids, and from new tokens to text as they come."""

from collections.abc import Callable, Mapping

from workbench.errors import WorkbenchError
from workbench.jobs.prompts import FILE, Vocabulary, find_tokenizer
from workbench.jobs.real_input import chat
from workbench.jobs.real_input.configs import Configs
from workbench.model import Model
from workbench.progress import Progress
from workbench.runtime.worker import Worker


class Text:
    """A model that has no tokenizer reads and writes token ids as numbers."""

    def __init__(self, model: Model) -> None:
        self._model, self.configs = model, Configs(model)
        self.tokenizer = find_tokenizer(None, model)

    def encode(self, prompt: str, add_special_tokens: bool = True) -> list[int]:
        if not isinstance(prompt, str) or not prompt:
            raise WorkbenchError(f"A prompt is text that is not empty, not {prompt!r:.60}.")
        if self.tokenizer is None:
            return Vocabulary(self._model).encode(prompt)
        return list(self.tokenizer.encode(prompt, add_special_tokens=add_special_tokens).ids)

    def encode_chat(self, prompt: str | chat.Messages, worker: Worker, progress: Progress) -> list[int]:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not all(isinstance(one, Mapping) and {"role", "content"} <= one.keys() for one in messages):
            raise WorkbenchError('Each message of a chat is a dict with a "role" and a "content".')
        if self.tokenizer is None:
            raise WorkbenchError(f"A chat needs a tokenizer, and {self._model.name} has no {FILE} beside it.")
        template, specials = chat.template_of(self._model), self.configs.special_tokens
        rendered = worker.call(chat.render, progress, template, list(map(dict, messages)), specials)
        return self.encode(rendered, add_special_tokens=False)  # the template has written them

    def end_tokens(self) -> frozenset[int]:
        """Those of the configs, and the tokenizer's, which is what ends a turn in some chat models."""
        named = self.configs.special_tokens.get("eos_token")
        own = self.tokenizer.token_to_id(named) if self.tokenizer and named else None
        return frozenset(self.configs.integers("eos_token_id") + ([] if own is None else [own]))

    def decode(self, ids: list[int]) -> str:
        if self.tokenizer is None:
            return " ".join(map(str, ids))
        return str(self.tokenizer.decode(ids, skip_special_tokens=True))


class Stream:
    """Gives `on_text` the text of the new tokens in pieces, and never half a character."""

    def __init__(
        self, text: Text, end_tokens: frozenset[int], on_text: Callable[[str], object] | None
    ) -> None:
        self._text, self._end_tokens, self._on_text = text, end_tokens, on_text
        self._ids: list[int] = []
        self._sent = 0

    def add(self, step: list[int]) -> None:
        self._ids += [token for token in step[:1] if token not in self._end_tokens]
        if self._on_text:
            self._send(self._text.decode(self._ids).rstrip("\N{REPLACEMENT CHARACTER} "))

    def finish(self) -> str:
        """The whole text."""
        self._send(whole := self._text.decode(self._ids))
        return whole

    def _send(self, so_far: str) -> None:
        if self._on_text and len(so_far) > self._sent:
            self._on_text(so_far[self._sent :])
            self._sent = len(so_far)
