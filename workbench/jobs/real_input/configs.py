"""What a model's configs say about generating."""

import functools
from typing import Any

from workbench.errors import WorkbenchError
from workbench.jobs.prompts import companion
from workbench.model import Model
from workbench.model_folder import read_json


class Configs:
    def __init__(self, model: Model) -> None:
        self._model = model

    def read(self, name: str) -> dict[str, Any]:
        return read_json(companion(self._model, name))

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """config.json, with generation_config.json over it. Where there are none, GenAI's config."""
        layers = [self.read("config.json"), self.read("generation_config.json")]
        if not any(layers) and isinstance(section := self.read("genai_config.json").get("model"), dict):
            layers = [section]
        return {key: value for layer in layers for key, value in layer.items() if value is not None}

    def integers(self, key: str) -> list[int]:
        """A setting that holds one whole number, such as a token id, or several, or is absent."""
        given = self.settings.get(key, [])
        ids = given if isinstance(given, list) else [given]
        if not all(type(one) is int for one in ids):
            raise WorkbenchError(
                f"In the config of {self._model.name}, {key} is {given!r:.60}, which is not a whole number."
            )
        return ids

    @functools.cached_property
    def special_tokens(self) -> dict[str, str]:
        """Such as {"eos_token": "</s>"}."""
        given = self.read("special_tokens_map.json") | self.read("tokenizer_config.json")
        texts = {key: one.get("content") if isinstance(one, dict) else one for key, one in given.items()}
        return {key: text for key, text in texts.items() if key.endswith("_token") and isinstance(text, str)}
