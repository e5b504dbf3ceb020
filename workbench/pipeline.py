"""`Pipeline`: a whole model, with all its graphs, its tokenizer and its configs."""

import contextlib
import dataclasses
import functools
import json
import posixpath
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import onnx_ir as ir

from workbench.errors import WorkbenchError
from workbench.files import PathLike, user_path
from workbench.files.staging import check_replaceable, staged_folder
from workbench.graph import walk
from workbench.graph.writing import weight_bytes
from workbench.interface import Kind
from workbench.interface.corrections import Corrections
from workbench.model import Model, load
from workbench.model_folder import ENCODER, MANIFEST, RECIPE, ModelFolder, read_json
from workbench.passes.base import Pass
from workbench.passes.calibration import CalibratedPass
from workbench.passes.fix_dims import FixDims
from workbench.passes.record import Step
from workbench.passes.skipping import SkipList
from workbench.progress import Progress
from workbench.recipes import Recipe, flatten, parse_pass

MANIFEST_VERSION = 1
_BETWEEN_CALIBRATIONS = "|"
T = TypeVar("T")


class Pipeline(Model):
    """What `load` gives for a folder or a hub repository.

    As a `Model` it is its main graph: of an encoder and a decoder, the decoder. Passes that are applied to it
    reach the other graphs too, when those are first asked for.
    """

    _asked: Pass | None = None  # the last step's pass as it was given, with the names of every graph
    _is_alone = False  # whether passes leave the other graphs as they are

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
        asked, before = self.recipe.passes[-1], self.parent.graphs
        reached = [] if self._is_alone else [name for name in others if name not in asked.skip]
        rewritten = {name: before[name].apply(self.share_of(asked, name)) for name in reached}
        return before | {main: self} | rewritten

    @property
    def recipe(self) -> Recipe:
        """The passes applied since loading, as they were given. `steps` has the main graph's share."""
        if not isinstance(self.parent, Pipeline):
            return super().recipe
        return Recipe([*self.parent.recipe.passes, self._asked or self.steps[-1].applied])

    @property
    def encoder(self) -> Model | None:
        """The graph whose results the main one reads, where that is the decoder of a pair."""
        return self.graphs[self._encoder_name] if self._encoder_name else None

    @property
    def _encoder_name(self) -> str | None:
        found = (name for name in self.folder.graphs[1:] if posixpath.basename(name).startswith(ENCODER[:-5]))
        return next(found, None)

    def companion(self, name: str) -> Path | None:
        """A file such as tokenizer.json, beside the main graph or at the top of the folder."""
        places = posixpath.join(posixpath.dirname(self.folder.graphs[0]), name), name
        return next((self.folder.root / place for place in places if place in self.folder.companions), None)

    def apply(self, *passes: Pass | str | Recipe, progress: Progress | None = None) -> Self:
        """A pass leaves a whole graph alone if its `skip` has that graph's file name."""
        pipeline, chosen, main = self, flatten(passes), self.folder.graphs[0]
        for position, one in enumerate(chosen):
            stage = progress and progress.part(position / len(chosen), (position + 1) / len(chosen))
            if main in one.skip:
                pipeline = type(self)(pipeline.ir, self.origin, pipeline, _skipped(one, main, pipeline.ir))
            else:
                pipeline = Model.apply(pipeline, self.share_of(one, main), progress=stage)
            pipeline._asked, pipeline._is_alone = one, self._is_alone
        return pipeline

    def alone(self) -> "Pipeline":
        """The same model, in which passes reach only the main graph."""
        twin = self.beside(self.graphs)
        twin._is_alone = True
        return twin

    def beside(self, others: Mapping[str, Model]) -> "Pipeline":
        """The same main graph and steps, with these other graphs."""
        twin = Pipeline(self.ir, self.origin, self.parent, *self.steps[-1:])
        main, *names = self.folder.graphs
        twin._asked, twin.graphs = self._asked, {main: twin} | {name: others[name] for name in names}
        return twin

    def _with_corrections(self, corrections: Corrections) -> Model:
        twin = super()._with_corrections(corrections)
        assert isinstance(twin, Pipeline)
        twin._asked = self._asked
        return twin

    def with_graphs(self, graphs: Mapping[str, ir.Model]) -> "Pipeline":
        """The same model divided into other graphs, the main one first. It has no steps."""
        main, *others = graphs
        origin = dataclasses.replace(
            self.origin, folder=dataclasses.replace(self.folder, graphs=(main, *others))
        )
        result = Pipeline(graphs[main], origin)
        alone = dataclasses.replace(self.origin, folder=None, dims={})
        result.graphs = {main: result} | {name: Model(graphs[name], alone) for name in others}
        result.origin = dataclasses.replace(origin, dims=_encoder_length(result))
        return result

    def share_of(self, applied: Pass, graph: str) -> Pass:
        """The pass without the names of graphs, and without the nodes, sizes and calibrations of others."""
        if isinstance(applied, CalibratedPass) and len(self.folder.graphs) > 1:
            named = str(applied.settings()["calibration"]).split(_BETWEEN_CALIBRATIONS)
            own = dict(zip(self.folder.graphs, named, strict=False)).get(graph, "")
            applied = applied.from_settings(applied.settings() | {"calibration": own}, applied.skip)
        if not (applied.skip or isinstance(applied, FixDims)):
            return applied

        def is_foreign(name: str) -> bool:
            having = {
                file for file, model in self._loaded.items() if not SkipList([name]).unmatched(model.ir)
            }
            return graph not in having and (bool(having) or graph != self._first_reached(applied))

        skip = [name for name in applied.skip if name not in self.folder.graphs and not is_foreign(name)]
        settings = applied.settings()
        reaches_main = self.folder.graphs[0] not in applied.skip
        return applied.from_settings(
            self.sizes_for(graph, settings, reaches_main) if isinstance(applied, FixDims) else settings, skip
        )

    def sizes_for(self, graph: str, dims: Mapping[str, T], reaches_main: bool = True) -> Mapping[str, T]:
        """Of sizes for the whole model, those of one graph. The main one gets those that none knows."""
        if not isinstance(dims, Mapping):
            return dims  # for the job to refuse
        kinds = {name: model.interface.dimensions.kinds for name, model in self._loaded.items()}
        main = self.folder.graphs[0]
        if graph == main:
            foreign = {label for known in kinds.values() for label in known} - kinds[main].keys()
            return {label: size for label, size in dims.items() if label not in foreign}
        own = {label: size for label, size in dims.items() if label in kinds[graph]}
        if graph != self._encoder_name:
            return own
        if reaches_main:  # both may have a sequence_length, but the decoder's counts new tokens
            own = {label: own[label] for label in own if kinds[main].get(label, Kind.BATCH) is Kind.BATCH}
        encoded = [size for label, size in dims.items() if kinds[main].get(label) is Kind.ENCODED]
        length = str(_length_of(self._loaded[graph]))
        return {length: encoded[0]} | own if encoded and length in kinds[graph] else own

    @property
    def _loaded(self) -> dict[str, Model]:
        original = self.original
        return original.graphs if isinstance(original, Pipeline) else {self.folder.graphs[0]: original}

    def _first_reached(self, applied: Pass) -> str | None:
        return next((name for name in self.folder.graphs if name not in applied.skip), None)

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
    length = _length_of(encoder)
    kinds = pipeline.interface.dimensions.kinds
    return {
        label: length for label, kind in kinds.items() if kind is Kind.ENCODED and isinstance(length, int)
    }


def _length_of(encoder: Model) -> int | ir.SymbolicDim | None:
    return [*(encoder.ir.graph.outputs[0].shape or ()), None, None][1]


def _skipped(applied: Pass, graph: str, model: ir.Model) -> Step:
    """Its text skips every node, so it means the same where the graph is a file by itself."""
    nodes = sum(1 for _ in walk.nodes(model.graph))
    nowhere = applied.from_settings(applied.settings(), ["*"])
    return Step(nowhere, (), (), (f"{graph} is listed in skip.",), False, nodes, nodes)


def graphs_of(model: Model) -> dict[str, Model]:
    """Each graph by its file name, the main one first. A model that is only a graph has no such name."""
    return model.graphs if isinstance(model, Pipeline) else {"": model}


def total_weight_bytes(model: Model) -> int:
    return sum(weight_bytes(graph.ir) for graph in graphs_of(model).values())


def with_calibrations(by_graph: Sequence[Pass]) -> Pass:
    """One pass that names the calibration of each graph, in the order of `Pipeline.graphs`."""
    main, named = by_graph[0], [str(one.settings()["calibration"]) for one in by_graph]
    joined = _BETWEEN_CALIBRATIONS.join(named).rstrip(_BETWEEN_CALIBRATIONS)
    return main.from_settings(main.settings() | {"calibration": joined}, main.skip)


def one_recipe(by_graph: Mapping[str, Sequence[str]]) -> Recipe:
    """Each graph's own passes as a recipe for the whole model. Those that they share are listed once."""
    merged: list[tuple[str, set[str]]] = []
    for graph, texts in by_graph.items():
        at = 0
        for text in texts:
            at = next((i for i in range(at, len(merged)) if merged[i][0] == text), at)
            if at == len(merged) or merged[at][0] != text:
                merged.insert(at, (text, set()))
            merged[at][1].add(graph)
            at += 1
    return Recipe(_only_for(parse_pass(text), graphs, list(by_graph)) for text, graphs in merged)


def _only_for(applied: Pass, reached: set[str], graphs: Sequence[str]) -> Pass:
    left_out = [name for name in graphs if name not in reached]
    if isinstance(applied, CalibratedPass):  # a calibration's place in the list names its graph
        bare = applied.from_settings(applied.settings() | {"calibration": ""}, applied.skip)
        applied = with_calibrations([applied if name in reached else bare for name in graphs])
    return applied.from_settings(applied.settings(), [*applied.skip, *left_out])


def names_a_graph(path: PathLike) -> bool:
    return user_path(path).suffix.lower() == ".onnx"


def is_whole_at(model: Model, path: PathLike) -> bool:
    """Whether saving the model there makes a folder."""
    return isinstance(model, Pipeline) and not names_a_graph(path)


def is_a_result(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def _written_to(folder: Path) -> list[str]:
    """The files that an earlier run wrote there."""
    if not is_a_result(folder):
        return []
    files = read_json(folder / MANIFEST).get("files")
    return [MANIFEST, *map(str, files if isinstance(files, list) else ())]
