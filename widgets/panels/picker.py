"""Choosing a model: a sample, a file or a folder on the kernel's machine, or a model on the hub."""

import os
from collections.abc import Callable
from pathlib import Path

from workbench.model_folder import holds_a_whole_model
from workbench.reports.markup import Markup, join, tag
from workbench.sample_models import SAMPLES
from workbench.widgets.toolkit.fields import Field
from workbench.widgets.toolkit.panel import Panel, action, button, on_enter, row, styled, text
from workbench.widgets.toolkit.paths import FileBrowser, located

HUB_MODELS = {
    "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx": ("all-MiniLM-L6-v2", "A sentence encoder, 90 MB"),
}


class ModelPicker(Panel):
    def __init__(self, chosen: Callable[[str], object]) -> None:
        super().__init__("picker")
        self._chosen = chosen
        self.address = Field(
            description="Path or address",
            placeholder="A file, a model's folder, hf://OWNER/REPO, or a link to huggingface.co",
        )
        self.browser = FileBrowser([".onnx"], chosen, takes_folder=True)
        self.actions["open"] = chosen
        on_enter(self.address, self._typed)
        offers = join(
            tag("h4", "Samples"),
            *(_offer(f"sample:{name}", name, sample.about) for name, sample in SAMPLES.items()),
            tag("h4", "From Hugging Face"),
            *(_offer(address, *about) for address, about in HUB_MODELS.items()),
        )
        self.offers = text("offers", offers)
        self.arrange(
            row("line", styled(self.address, "unlabelled wide"), button("Open", "open", self._typed)),
            row("sources", self.offers, self.browser),
        )
        self.browse()

    def browse(self, folder: Path | None = None) -> None:
        """List this folder, or the present one again."""
        self.browser.browse(folder or self.browser.folder)

    def _typed(self) -> None:
        place = located(self.address.value, self.browser.folder)
        if os.path.isdir(place) and not holds_a_whole_model(Path(place)):  # noqa: PTH112  (it never raises)
            self.browse(Path(place).resolve())
        elif place:
            self._chosen(place)


def _offer(source: str, name: str, about: str) -> Markup:
    return action(".offer", ("open", source), tag("b", name), tag("span", about))
