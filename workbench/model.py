"""`Model`: an immutable snapshot of an ONNX model, with the steps that made it."""

import functools
import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import onnx
import onnx_ir as ir

from workbench import model_folder
from workbench.display import Result
from workbench.errors import WorkbenchError, unknown
from workbench.files import PathLike, inputs, is_remote, output_path, user_path
from workbench.files.external_data import check_holds_no_weights
from workbench.graph import provider_options, writing
from workbench.graph.editing import clone
from workbench.graph.mapping import MappedFile
from workbench.graph.reading import read_file, read_proto
from workbench.graph.swapping import data_file
from workbench.interface import ModelInterface
from workbench.interface.corrections import Corrections
from workbench.passes.base import Pass
from workbench.passes.driver import apply_pass
from workbench.passes.record import Step
from workbench.progress import Progress
from workbench.recipes import METADATA_KEY, Recipe, flatten, listed_passes, recipe_text


@dataclass(frozen=True)
class Origin:
    """Where a model came from."""

    source: str  # as the user gave it
    name: str
    path: Path | None = None
    data_files: tuple[Path, ...] = ()
    dims: Mapping[str, int] = field(default_factory=dict)  # sizes at which a sample is worth measuring
    mapped: tuple[MappedFile, ...] = field(default=(), repr=False)
    folder: model_folder.ModelFolder | None = None  # of a whole model, whose main graph is at `path`

    def check_unchanged(self) -> None:
        for file in self.mapped:
            file.check_unchanged()

    def note_as_input(self) -> None:
        """Keep the running job from writing over these files."""
        if self.path:
            inputs.note_model(self.path)
        for file in self.data_files:
            inputs.note_input(file, f"holds the weights of {self.path}")


class Model(Result):
    """An ONNX model that never changes, with the steps that made it.

    Make one with `load`. The models that `apply` returns share their weights, so keeping many costs little.
    """

    def __init__(
        self, ir_model: ir.Model, origin: Origin, parent: "Model | None" = None, step: Step | None = None
    ):
        self.ir = ir_model  # read it, but never change it
        self.origin = origin
        self.parent = parent  # the snapshot before the last step
        self.steps: tuple[Step, ...] = (*parent.steps, step) if parent and step else ()

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def original(self) -> "Model":
        """The snapshot as it was loaded."""
        model = self
        while model.parent:
            model = model.parent
        return model

    @property
    def recipe(self) -> Recipe:
        """The passes applied since loading."""
        return Recipe(step.applied for step in self.steps)

    @functools.cached_property
    def interface(self) -> ModelInterface:
        """What the inputs, outputs and open dimensions are for. `with_roles` corrects a wrong guess."""
        return ModelInterface(self.ir)

    def with_roles(self, roles: Mapping[str, str]) -> "Model":
        """A snapshot in which these inputs, outputs or dimensions have these roles.

        A key may be a pattern, such as "past*". The role "auto" takes a correction back.
        """
        return self._with_corrections(self.interface.corrected(roles))

    def with_roles_of(self, other: "Model") -> "Model":
        """A snapshot with the roles that were given to `other`, in place of its own."""
        return self._with_corrections(other.interface.corrections)

    def _with_corrections(self, corrections: Corrections) -> "Model":
        if corrections == self.interface.corrections:
            return self
        parent = self.parent and self.parent._with_corrections(corrections)
        corrections.write(twin := clone(self.ir))
        return type(self)(twin, self.origin, parent, self.steps[-1] if self.steps else None)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of what decides the speed: operators, wiring, weights' shapes and provider options."""
        graph = writing.without_weights(self.ir).graph
        parts = (*graph.input, *graph.node)
        digest = hashlib.sha256(b"".join(part.SerializeToString(deterministic=True) for part in parts))
        digest.update(repr([(t.name, t.data_type, list(t.dims)) for t in graph.initializer]).encode())
        digest.update(self.ir.metadata_props.get(provider_options.METADATA_KEY, "").encode())
        return digest.hexdigest()[:16]

    def passes_since(self, other: "Model") -> tuple[str, ...]:
        """The passes that made this model, in text form, less those that it shares with `other`."""
        mine, shared = self._history(), 0
        for own, theirs in zip(mine, other._history(), strict=False):
            if own != theirs:
                break
            shared += 1
        return mine[shared:]

    def apply(self, *passes: Pass | str | Recipe, progress: Progress | None = None) -> Self:
        """A new snapshot with the passes applied in order. Nothing is run, and this one stays as it is."""
        model, chosen = self, flatten(passes)
        self.origin.check_unchanged()
        for position, one in enumerate(chosen):
            if progress:
                progress.report(f"Applying {one.name}", position / len(chosen))
            rewritten, step = apply_pass(model.ir, one, model._earlier())
            model = type(self)(rewritten, self.origin, model, step)
        return model

    def save(self, path: PathLike, *, external_data: bool | None = None) -> Path:
        """Write the model, with its recipe in its metadata.

        The weights go to `PATH.data` if `external_data` says so, by default if the source kept them
        apart, and always above 2 GB.
        """
        target = output_path(path)
        apart = bool(self.origin.data_files) if external_data is None else external_data
        with inputs.protecting_inputs():
            self.origin.note_as_input()
            if self.origin.path:
                inputs.release_model(self.origin.path, self.origin.data_files, target)
            inputs.check_not_input(target)
            if apart or not writing.fits_one_file(self.ir):
                inputs.check_not_input(data_file(target))
            check_holds_no_weights([target])
            writing.write_file(stamped(self), target, apart)
        return target

    def to_proto(self) -> onnx.ModelProto:
        if not writing.fits_one_file(self.ir):
            raise WorkbenchError(f"{self.name} is too large for one ModelProto (2 GB). Save it to a file.")
        return writing.to_proto(stamped(self))

    def _history(self) -> tuple[str, ...]:
        return (*self._recorded(), *(step.text for step in self.steps))

    def _recorded(self) -> list[str]:
        """The passes that the file names, as text: a later version may have written them."""
        try:
            return listed_passes(self.ir.metadata_props.get(METADATA_KEY, ""))
        except WorkbenchError:
            return []

    def _earlier(self) -> Iterator[ir.Model]:
        model = self
        while model.parent:
            model = model.parent
            yield model.ir

    def __repr__(self) -> str:
        return f"Model({' | '.join([self.origin.source, *(step.text for step in self.steps)])})"


def stamped(model: Model) -> ir.Model:
    """What a file of the model holds: its graph, with the recipe in its metadata."""
    model.origin.check_unchanged()
    if not model.steps:
        return model.ir
    twin = model.ir.clone()
    if METADATA_KEY in twin.metadata_props and not model._recorded():
        twin.metadata_props[f"{METADATA_KEY}.earlier"] = twin.metadata_props[METADATA_KEY]
    twin.metadata_props[METADATA_KEY] = recipe_text(model._history())
    return twin


ModelSource = Model | onnx.ModelProto | PathLike


def load(source: ModelSource, *, progress: Progress | None = None) -> Model:
    """Load a path, an `onnx.ModelProto`, "sample:NAME", "hf://OWNER/REPO/FILE" or a link to such a file.

    A folder or "hf://OWNER/REPO" gives a `Pipeline`. A checkpoint with no ONNX file is exported first.
    """
    if isinstance(source, Model):
        source.origin.check_unchanged()
        source.origin.note_as_input()
        return source
    if isinstance(source, onnx.ModelProto):
        return Model(read_proto(source), Origin("ModelProto", source.graph.name or "model"))
    if not isinstance(source, str | os.PathLike):
        raise WorkbenchError(f"A model is a path or an onnx.ModelProto, not a {type(source).__name__}.")
    text = os.fspath(source)
    if text.lower().startswith("sample:"):
        return _sample(text.lower().removeprefix("sample:"))
    if model_folder.is_named(text):
        from workbench.pipeline import of_folder  # which builds on this module

        return of_folder(*model_folder.find(text, progress))
    if is_remote(text):
        from workbench.graph import hub

        address = hub.parse(text)
        path, name, text = hub.download(text), address.id.partition("/")[2], hub.as_text(address)
    else:
        path = user_path(text)
        name = path.stem
    ir_model, mapped = read_file(path)
    data_files = tuple(file.path for file in mapped)
    origin = Origin(text, name, path.absolute(), data_files, mapped=tuple(mapped))
    origin.note_as_input()
    return Model(ir_model, origin)


@functools.cache
def _sample(name: str) -> Model:
    from workbench.sample_models import SAMPLES

    if name not in SAMPLES:
        raise unknown("sample", name, SAMPLES)
    sample = SAMPLES[name]
    return Model(read_proto(sample.build()), Origin(f"sample:{name}", name, dims=sample.dims))
