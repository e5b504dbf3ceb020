"""The roles that a user has given. They lie in the model's metadata, so they go wherever the model goes."""

import json
from dataclasses import asdict, dataclass, field

import onnx_ir as ir

METADATA_KEY = "workbench.roles"
VERSION = 1

AUTO = "auto"  # takes a correction back
ENCODER = "encoder-"  # before an input's role: it belongs to what cross-attention reads
SCORES, PRESENT, DATA = "scores", "present", "data"  # the roles of outputs
OTHER = "other"  # a dimension of no special kind


@dataclass(frozen=True)
class Corrections:
    """Each holds a role's word by name."""

    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    dimensions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, model: ir.Model) -> "Corrections":
        """Where the entry is damaged or of a later version, the guesses hold."""
        try:
            stored = json.loads(model.metadata_props.get(METADATA_KEY, "{}"))
            parts = [
                stored[part] for part in ("inputs", "outputs", "dimensions") if stored["version"] == VERSION
            ]
            return cls(*({name: str(word) for name, word in part.items()} for part in parts))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return cls()

    def write(self, model: ir.Model) -> None:
        if self == Corrections():
            model.metadata_props.pop(METADATA_KEY, None)
        else:
            model.metadata_props[METADATA_KEY] = json.dumps({"version": VERSION, **asdict(self)})
