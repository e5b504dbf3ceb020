"""The provider options that a model records in its metadata.

Some options of ONNX Runtime name files to write or libraries to load. A model may come from anybody, so it
can set only the options in `ADMITTED`, and only to the values listed there.
"""

import json
from collections.abc import Mapping

import onnx_ir as ir

METADATA_KEY = "workbench.provider_options"
VERSION = 1
ADMITTED = {"cuda": {"prefer_nhwc": ("0", "1"), "fuse_conv_bias": ("0", "1")}}


def recorded(model: ir.Model, provider: str) -> dict[str, str]:
    """The admitted options for a provider, by its short name. Whatever else the file says is ignored."""
    try:
        content = json.loads(model.metadata_props.get(METADATA_KEY, "{}"))
        listed = content[provider] if content["version"] == VERSION else {}
        admitted = ADMITTED.get(provider, {})
        return {name: listed[name] for name, values in admitted.items() if listed.get(name) in values}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def record(model: ir.Model, provider: str, options: Mapping[str, str]) -> None:
    """Replace the options for this provider."""
    by_provider = {name: recorded(model, name) for name in ADMITTED} | {provider: dict(options)}
    if kept := {name: listed for name, listed in by_provider.items() if listed}:
        model.metadata_props[METADATA_KEY] = json.dumps({"version": VERSION, **kept})
    else:
        model.metadata_props.pop(METADATA_KEY, None)
