"""Applying the widget's passes to one model, and calibrating those that need it once."""

import threading
from collections.abc import Sequence

from workbench.jobs.calibrate import calibrate, needs_calibration
from workbench.jobs.trials.rewriter import Rewriter, recipe_key
from workbench.model import Model
from workbench.passes.base import Pass
from workbench.progress import Progress


class CalibratingRewriter(Rewriter):
    def __init__(self, source: Model) -> None:
        super().__init__(source)
        self._calibrating = threading.Lock()  # a run that starts meanwhile waits for the same calibration
        self._calibrated: dict[object, Pass] = {}

    def calibrated(
        self, earlier: Sequence[Pass], one: Pass, examples: str | None, version: object, progress: Progress
    ) -> Pass:
        """The pass with its calibration named, if it needs one. `version` changes with the examples' file."""
        if not needs_calibration(one):
            return one
        while not self._calibrating.acquire(timeout=0.1):
            progress.raise_if_cancelled()
        try:
            if (key := (recipe_key([*earlier, one]), version)) not in self._calibrated:
                before = self.apply(earlier, progress.part(0, 0))
                self._calibrated[key] = calibrate(before, one, examples, progress=progress).recipe.passes[-1]
            return self._calibrated[key]
        finally:
            self._calibrating.release()
