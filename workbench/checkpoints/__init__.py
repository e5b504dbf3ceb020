"""A Hugging Face model to ONNX, checked against PyTorch. PyTorch is imported only when one is exported."""

import importlib.util
import os

from workbench.checkpoints.result import CheckpointExport, ExportedFile
from workbench.errors import WorkbenchError
from workbench.files import PathLike, staged, user_path
from workbench.graph.swapping import swap_in
from workbench.progress import Progress

__all__ = ["CheckpointExport", "ExportedFile", "export"]

MAIN_FILE = "model.onnx"


def export(model: PathLike, directory: PathLike, *, progress: Progress | None = None) -> CheckpointExport:
    """Write a hub model, or one saved in a folder, to `directory` with its config and tokenizer.

    Each graph is run against PyTorch at sizes other than those it was traced at. Where the two
    disagree, the verdict is "fail" and nothing is written.
    """
    progress = progress or Progress()
    source, folder = os.fspath(model), user_path(directory)
    if missing := [name for name in ("torch", "transformers", "onnxscript") if not _installed(name)]:
        raise WorkbenchError(
            f"Exporting needs {', '.join(missing)}. In the project's folder, run: pip install '.[export]'"
        )
    if folder.exists() and not folder.is_dir():
        raise WorkbenchError(f"Cannot export to {folder}: it is a file. Name a folder.")
    progress.report(f"Loading {source}")

    from workbench.checkpoints import checkpoint, graphs, tracing

    with checkpoint.quiet():
        loaded = checkpoint.load(source)
        parts = graphs.graphs_of(loaded)
    with checkpoint.quiet(), staged(folder / MAIN_FILE) as draft:
        files = []
        for index, part in enumerate(parts):
            stage = progress.part(0.1 + 0.9 * index / len(parts), 0.1 + 0.9 * (index + 1) / len(parts))
            for every_layer in (False, True):
                stage.report(f"Tracing {part.file}")
                is_whole = tracing.write(part, draft.with_name(part.file), every_layer)
                stage.report(f"Checking {part.file} against PyTorch", 0.8)
                checked = tracing.check(part, draft.with_name(part.file))
                if is_whole or not checked.problem:
                    break
            files.append(checked)
        result = CheckpointExport(source, type(loaded).__name__, folder, tuple(files))
        if result.verdict != "pass":
            for written in draft.parent.iterdir():
                written.unlink()
            return result
        if user_path(source).resolve() != folder.resolve():  # a checkpoint's own files stay as they are
            checkpoint.save_companions(source, loaded, draft.parent)
        for file in files:
            swap_in(draft.with_name(file.name), folder / file.name)
    return result


def _installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None
