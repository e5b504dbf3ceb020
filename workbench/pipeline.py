"""`Pipeline`: a whole model, with all its graphs, its tokenizer and its configs."""

import contextlib
import dataclasses
import functools
import json
import posixpath
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.files import PathLike, user_path
from workbench.files.staging import check_replaceable, staged_folder
from workbench.interface import Kind
from workbench.model import Model, load
from workbench.model_folder import ENCODER, MANIFEST, RECIPE, ModelFolder, read_json
from workbench.passes.base import Pass
from workbench.passes.fix_dims import FixDims
from workbench.passes.skipping import SkipList
from workbench.progress import Progress
from workbench.recipes import Recipe, flatten

MANIFEST_VERSION = 1


class Pipeline(Model):
    """What `load` gives for a folder or a hub repository.

    As a `Model` it is its main graph: of an encoder and a decoder, the decoder. Passes that are applied to it
    reach the other graphs too, when those are first asked for.
    """

    _asked: Pass | None = None  # the last step's pass as it was given, with the names of every graph

    @property
    def folder(self) -> ModelFolder:
        assert self.origin.folder
        return self.origin.folder

    @functools.cached_property
    def graphs(self) -> dict[str, Model]:
        """Each graph by its file name, the main one first."""
        main, *others = self.folder.graphs
        if not isinstance(self.parent, Pipeline):
            return {main: self} | {name: load(self.folder.root / name) for name in others}
        asked, before = self._asked or self.steps[-1].applied, self.parent.graphs
        return {main: self} | {name: before[name].apply(self.share_of(asked, name)) for name in others}

    @property
    def encoder(self) -> Model | None:
        """The graph whose results the main one reads, where that is the decoder of a pair."""
        found = (name for name in self.folder.graphs[1:] if posixpath.basename(name).startswith(ENCODER[:-5]))
        return next((self.graphs[name] for name in found), None)

    def companion(self, name: str) -> Path | None:
        """A file such as tokenizer.json, beside the main graph or at the top of the folder."""
        places = posixpath.join(posixpath.dirname(self.folder.graphs[0]), name), name
        return next((self.folder.root / place for place in places if place in self.folder.companions), None)

    def apply(self, *passes: Pass | str | Recipe, progress: Progress | None = None) -> Self:
        pipeline, chosen = self, flatten(passes)
        for position, one in enumerate(chosen):
            stage = progress and progress.part(position / len(chosen), (position + 1) / len(chosen))
            pipeline = Model.apply(pipeline, self.share_of(one, self.folder.graphs[0]), progress=stage)
            pipeline._asked = one
        return pipeline

    def with_graphs(self, graphs: Mapping[str, ir.Model]) -> "Pipeline":
        """The same model divided into other graphs, the main one first. It has no steps."""
        main, *others = graphs
        origin = dataclasses.replace(
            self.origin, folder=dataclasses.replace(self.folder, graphs=(main, *others))
        )
        result = Pipeline(graphs[main], origin)
        alone = dataclasses.replace(self.origin, folder=None, dims={})
        result.graphs = {main: result} | {name: Model(graphs[name], alone) for name in others}
        return result

    def share_of(self, applied: Pass, graph: str) -> Pass:
        """The pass without the nodes and dimensions that only the other graphs have."""
        if len(self.folder.graphs) == 1 or not (applied.skip or isinstance(applied, FixDims)):
            return applied
        original = self.original
        assert isinstance(original, Pipeline)

        def is_foreign(name: str) -> bool:
            having = {
                file
                for file, model in original.graphs.items()
                if name in model.interface.dimensions.kinds or not SkipList([name]).unmatched(model.ir)
            }
            return graph not in having and (bool(having) or graph != self.folder.graphs[0])

        settings = applied.settings()
        if isinstance(applied, FixDims):
            settings = {name: size for name, size in settings.items() if not is_foreign(name)}
        return applied.from_settings(settings, [name for name in applied.skip if not is_foreign(name)])

    def save(self, path: PathLike, *, external_data: bool | None = None) -> Path:
        """Write the whole model to a folder, at once. To an .onnx file, write the main graph alone."""
        if names_a_graph(path):
            return super().save(path, external_data=external_data)
        with self.writing(path, self.recipe) as draft:
            for name, graph in self.graphs.items():
                Model.save(graph, draft / name, external_data=external_data)
        return user_path(path)

    def check_target(self, path: PathLike) -> Path:
        """Refuse a folder that `writing` would refuse, which a long job should hear of before it starts."""
        target = user_path(path)
        if self.folder.root.resolve().is_relative_to(target.resolve()):
            raise WorkbenchError(f"Cannot write {path}: it holds the original. Choose another folder.")
        check_replaceable(target, _written_to(target))
        return target

    @contextlib.contextmanager
    def writing(self, path: PathLike, recipe: Recipe, flat: bool = False) -> Iterator[Path]:
        """A draft of the folder that has the companions, and moves to `path` once the graphs are added."""
        target = self.check_target(path)
        with staged_folder(target, replaceable=_written_to(target)) as draft:
            for name in sorted(self.folder.companions, key=lambda name: name.count("/")):
                (place := draft / self.place_of(name, flat)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder.root / name, place)
            (draft / RECIPE).write_text(recipe.to_text(), encoding="utf-8")
            yield draft
            files = sorted(file.relative_to(draft).as_posix() for file in draft.rglob("*") if file.is_file())
            manifest = {"version": MANIFEST_VERSION, "files": files}
            (draft / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")

    def place_of(self, name: str, flat: bool) -> str:
        """Where a file goes in a new folder. With `flat`, the main graph's subfolder moves to the top."""
        inside = posixpath.join(posixpath.dirname(self.folder.graphs[0]), "")
        return name.removeprefix(inside) if flat else name

    def __repr__(self) -> str:
        return f"Pipeline{super().__repr__().removeprefix('Model')} of {', '.join(self.folder.graphs)}"


def of_folder(folder: ModelFolder, name: str, source: str) -> Pipeline:
    main = load(folder.root / folder.graphs[0])
    origin = dataclasses.replace(main.origin, source=source, name=name, folder=folder)
    return Pipeline(main.ir, dataclasses.replace(origin, dims=_encoder_length(Pipeline(main.ir, origin))))


def _encoder_length(pipeline: Pipeline) -> dict[str, int]:
    """Whisper's encoder always gives 1,500 positions, so its decoder is measured at that length."""
    if (encoder := pipeline.encoder) is None:
        return {}
    length = [*(encoder.ir.graph.outputs[0].shape or ()), None, None][1]
    kinds = pipeline.interface.dimensions.kinds
    return {
        label: length for label, kind in kinds.items() if kind is Kind.ENCODED and isinstance(length, int)
    }


def names_a_graph(path: PathLike) -> bool:
    return user_path(path).suffix.lower() == ".onnx"


def _written_to(folder: Path) -> list[str]:
    """The files that an earlier run wrote there."""
    if not (folder / MANIFEST).is_file():
        return []
    files = read_json(folder / MANIFEST).get("files")
    return [MANIFEST, *map(str, files if isinstance(files, list) else ())]
