"""The latency that a user gets by deploying a model in its fastest measured way, and how to get it."""

from dataclasses import dataclass, replace

from workbench.measure import stats
from workbench.measure.latency import Latency
from workbench.model import Model
from workbench.reports import sentences


@dataclass(frozen=True)
class Deployed:
    """`latency` has the before, the after and the speed-up of that way."""

    latency: Latency
    is_graph: bool
    is_against_graph: bool = False  # the original is faster as a CUDA graph, and this model is not

    @property
    def how(self) -> str:
        """Words that follow the speed-up. They are empty for a plain session."""
        ways = ["as a CUDA graph"] * self.is_graph + ["with the fused kernel"] * self.latency.fused
        return " ".join(ways + ["against the original as a CUDA graph"] * self.is_against_graph)

    @property
    def change(self) -> str:
        way = " as a CUDA graph" * self.is_graph + " than a graph of the original" * self.is_against_graph
        return sentences.change(self.latency) + way * (self.is_graph or self.latency.verdict != "same")

    @property
    def call(self) -> str | None:
        """The Python that opens the saved file in this way, unless stock ONNX Runtime does."""
        if self.is_graph:
            return "wb.GraphSession(path)"
        return "wb.session(path)" if self.latency.fused else None

    def condition(self, tuned: Model) -> str:
        """What else a user must do, or an empty text."""
        interface = tuned.interface
        if self.is_graph and interface.is_decoder and interface.cache.static_length is None:
            return "A graph holds for one shape, so add static-cache to decode with it."
        return ""


def deployed(latency: Latency) -> Deployed:
    """Each of the two models counts as a CUDA graph where that is faster for it."""
    best = latency
    if (ms := latency.after_graph_ms) and latency.after_graph_interval and ms < latency.after_ms:
        best = replace(best, after_ms=ms, after_interval=latency.after_graph_interval)
    is_graph = best is not latency
    if (ms := latency.before_graph_ms) and latency.before_ms and ms < latency.before_ms:
        best = replace(best, before_ms=ms, before_interval=latency.before_graph_interval)
    if best is not latency and best.before_ms and best.before_interval:
        gain = stats.unpaired(best.before_ms, best.before_interval, best.after_ms, best.after_interval)
        best = replace(
            best, speedup=best.before_ms / best.after_ms, interval=gain.interval, verdict=gain.verdict
        )
    return Deployed(best, is_graph, best is not latency and not is_graph)
