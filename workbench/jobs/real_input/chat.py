"""A model's chat template. It comes with the model, so it is rendered in Jinja's sandbox."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from jinja2.sandbox import ImmutableSandboxedEnvironment

from workbench.errors import WorkbenchError
from workbench.files import read_text
from workbench.jobs.prompts import companion
from workbench.jobs.real_input.configs import Configs
from workbench.model import Model
from workbench.progress import Progress

Messages = Sequence[Mapping[str, Any]]
_TRAINING_MARKS = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")  # they only label the text inside


def template_of(model: Model) -> str:
    if path := companion(model, "chat_template.jinja"):
        return read_text(path)
    configs = Configs(model)
    for name in ("tokenizer_config.json", "chat_template.json"):
        found = configs.read(name).get("chat_template")
        if isinstance(found, list):  # several, by name
            named = (one for one in found if isinstance(one, dict) and one.get("name") == "default")
            found = next(named, {}).get("template")
        if isinstance(found, str):
            return found
    raise WorkbenchError(
        f"{model.name} has no chat template. Give it the prompt as plain text, without chat."
    )


def render(progress: Progress, template: str, messages: Messages, special_tokens: Mapping[str, str]) -> str:
    """The conversation, up to where the model's answer begins.

    Call it in the worker, which can be stopped if the template never ends or fills the memory.
    """
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": _now}
    sandbox.filters["tojson"] = _to_json
    source = _TRAINING_MARKS.sub(
        lambda mark: f"{mark[1]}{'endif' if mark[2] else 'if true'}{mark[3]}", template
    )
    try:
        return sandbox.from_string(source).render(
            special_tokens, messages=messages, add_generation_prompt=True
        )
    except Exception as error:  # a template's expressions can raise anything
        raise WorkbenchError(f"The model's chat template failed: {error}") from error


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _now(layout: str) -> str:
    return datetime.datetime.now().strftime(layout)


def _to_json(value: object, indent: int | None = None, ensure_ascii: bool = False) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, indent=indent, ensure_ascii=ensure_ascii)
