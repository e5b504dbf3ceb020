"""The modules that sentence-transformers runs after the transformer, as its modules.json lists them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from workbench.errors import WorkbenchError

OUTPUT = "sentence_embedding"
Finder = Callable[[str], str | None]  # gives the path of one of the checkpoint's files, if it has that


class Head(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, modes: list[str], steps: list[Any]) -> None:
        super().__init__()
        self._modes, self.steps = modes, torch.nn.Sequential(*steps)

    def forward(self, tokens: Any, mask: Any) -> Any:
        kept = mask.unsqueeze(-1).to(tokens.dtype)
        return self.steps(torch.cat([_POOLINGS[mode](tokens, kept) for mode in self._modes], dim=-1))


class _Normalize(torch.nn.Module):  # type: ignore[misc]
    def forward(self, vectors: Any) -> Any:
        return torch.nn.functional.normalize(vectors, dim=-1)


def _mean(tokens: Any, weights: Any) -> Any:
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def _last(tokens: Any, kept: Any) -> Any:
    counts = kept.cumsum(1)
    return (tokens * kept * (counts == counts[:, -1:])).sum(1)


_POOLINGS: dict[str, Callable[[Any, Any], Any]] = {  # in the order in which several are joined
    "cls": lambda tokens, kept: tokens[:, 0],
    "max": lambda tokens, kept: torch.where(kept > 0, tokens, -1e9).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda tokens, kept: _mean(tokens, kept) * kept.sum(1).sqrt(),
    "weightedmean": lambda tokens, kept: _mean(tokens, kept * torch.ones_like(kept).cumsum(1)),
    "lasttoken": _last,
}


def load_head(find: Finder) -> Head | None:
    """None for a checkpoint that lists no pooling."""
    if not find("modules.json"):
        return None
    try:
        listed = [(one["type"].rpartition(".")[2], one["path"]) for one in _read(find, "modules.json")]
        kinds = [kind for kind, _ in listed]
        if "Pooling" not in kinds:
            return None
        if kinds[:2] != ["Transformer", "Pooling"] or not {*kinds[2:]} <= {"Dense", "Normalize"}:
            raise WorkbenchError(f"Cannot export these sentence-transformers modules: {', '.join(kinds)}.")
        steps = [_Normalize() if kind == "Normalize" else _dense(find, path) for kind, path in listed[2:]]
        return Head(_modes(_read(find, f"{listed[1][1]}/config.json")), steps).eval().requires_grad_(False)  # type: ignore[no-any-return]
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise WorkbenchError(f"Cannot read the sentence-transformers modules: {error!r}") from error


def _modes(config: dict[str, Any]) -> list[str]:
    """Newer configs name the modes, and older ones have a flag for each."""
    named = config.get("pooling_mode") or [
        mode
        for mode in _POOLINGS
        if any(config.get(f"pooling_mode_{mode}{end}") for end in ("", "_token", "_tokens"))
    ]
    modes = [named] if isinstance(named, str) else list(named)
    if not modes or not {*modes} <= _POOLINGS.keys():
        raise ValueError(f"unknown pooling {modes}")
    return modes


def _dense(find: Finder, folder: str) -> Any:
    config = _read(find, f"{folder}/config.json")
    layer = torch.nn.ModuleDict(
        {"linear": torch.nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))}
    )
    if safe := find(f"{folder}/model.safetensors"):
        layer.load_state_dict(load_file(safe))
    else:
        layer.load_state_dict(torch.load(_found(find, f"{folder}/pytorch_model.bin"), weights_only=True))
    name = config.get("activation_function", "Tanh").rpartition(".")[2]
    if name not in ("Identity", *torch.nn.modules.activation.__all__):  # a config may name any class
        raise ValueError(f"unknown activation {name}")
    return torch.nn.Sequential(layer["linear"], getattr(torch.nn, name)())


def _read(find: Finder, name: str) -> Any:
    return json.loads(_found(find, name).read_text(encoding="utf-8-sig"))


def _found(find: Finder, name: str) -> Path:
    if not (path := find(name)):
        raise WorkbenchError(f"The checkpoint lists a module, but has no {name}.")
    return Path(path)
