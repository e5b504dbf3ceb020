"""An image file as a model's input, by the model's own preprocessor."""

import importlib.util
from pathlib import Path
from typing import Any

import numpy.typing as npt
from PIL import Image, ImageOps

from workbench.errors import WorkbenchError
from workbench.files import note_input
from workbench.jobs.prompts import companion
from workbench.model import Model


class ImagePreprocessor:
    def __init__(self, model: Model) -> None:
        if not (config := companion(model, "preprocessor_config.json")):
            raise WorkbenchError(
                f"{model.name} has no preprocessor_config.json that says how to prepare an image for it. "
                "Give prepared images as an .npz file."
            )
        if not importlib.util.find_spec("transformers"):
            raise WorkbenchError(
                "Images need transformers. In the project's folder, run: pip install '.[audio]'"
            )
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        try:
            self._processor = AutoImageProcessor.from_pretrained(config.parent, trust_remote_code=False)
        except Exception as error:  # each preprocessor raises its own kinds
            cause = str(error).strip().partition("\n")[0][:200]
            raise WorkbenchError(f"Cannot load the image preprocessor of {model.name}: {cause}") from error

    def features(self, file: Path) -> dict[str, npt.NDArray[Any]]:
        """The inputs for a batch of one, by name."""
        note_input(file)
        try:
            with Image.open(file) as image:
                upright = ImageOps.exif_transpose(image).convert("RGB")
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise WorkbenchError(f"Cannot read {file} as an image: {error}") from error
        return dict(self._processor(upright, return_tensors="np"))
