"""Results without a run, and clicks without a browser."""

import html
import json
import re
import threading

from workbench.measure.accuracy import Accuracy, OutputError
from workbench.measure.latency import summarize
from workbench.measure.results import Comparison
from workbench.runtime.environment import Environment


def comparison(tuned, *, after_ms=1.0, verdict="pass", caveat=None, dims=None, device="A processor"):
    def timing(ms):
        return type("Timing", (), {"rounds_ms": [ms * 0.99, ms, ms * 1.01], "cpu_nodes": 0})

    output = OutputError("y", 1e-7, 1e-7, 0.0, 0.0, 1e-7, 1e-4, verdict == "pass")
    return Comparison(
        model=tuned.name,
        fingerprint=tuned.original.fingerprint,
        passes=tuple(step.text for step in tuned.steps),
        dims=dict(dims or {}),
        environment=Environment("cpu", device, {"onnxruntime": "1"}, "2026-01-01"),
        accuracy=Accuracy(verdict, f"A made-up {verdict}.", (output,), tolerance=1e-4, caveat=caveat),
        latency=summarize(timing(2.0), timing(after_ms), None, "made up"),
    )


class InstantCompare:
    def __init__(self):
        self.verdict, self.caveat, self.after_ms = "pass", None, 1.0
        self.gate, self.entered = threading.Event(), threading.Event()
        self.gate.set()

    def __call__(self, before, after, *, dims, **_):
        gate = self.gate
        self.entered.set()
        assert gate.wait(60)  # it ignores cancelling, as a job does between two looks at its progress
        return comparison(after, after_ms=self.after_ms, verdict=self.verdict, caveat=self.caveat, dims=dims)


def click(panel, markup, *start):
    """Press the first button in `markup` whose call starts so, as the page would."""
    calls = (json.loads(html.unescape(found)) for found in re.findall(r'data-call="([^"]*)"', markup.value))
    call = next(call for call in calls if tuple(call[: len(start)]) == start)
    panel.page._handle_custom_msg({"call": call}, [])


def words(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup.value))
