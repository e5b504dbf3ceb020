"""Applying many recipes that begin alike."""

import threading
from collections.abc import Sequence

from workbench.model import Model
from workbench.passes.base import Pass
from workbench.progress import Progress

KEPT_SNAPSHOTS = 16


class Rewriter:
    """Applies recipes to one model. It keeps snapshots, so a change redoes only the passes after it."""

    def __init__(self, source: Model) -> None:
        self.source = source
        self._turn = threading.Lock()
        self._snapshots: dict[tuple[object, ...], Model] = {}

    def apply(self, passes: Sequence[Pass], progress: Progress) -> Model:
        model, count = self.source, len(passes)
        with self._turn:
            for done, one in enumerate(passes):
                key = recipe_key(passes[: done + 1])
                if key not in self._snapshots:
                    stage = progress.part(done / count, (done + 1) / count)
                    self._snapshots[key] = model.apply(one, progress=stage)
                model = self._snapshots[key] = self._snapshots.pop(key)  # now the most recent
                if len(self._snapshots) > KEPT_SNAPSHOTS:
                    del self._snapshots[next(iter(self._snapshots))]
        return model


def recipe_key(passes: Sequence[Pass]) -> tuple[object, ...]:
    return tuple((type(one), str(one)) for one in passes)
