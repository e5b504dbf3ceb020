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

    @property
    def how(self) -> str:
        """Words that follow the speed-up. They are empty for a plain session."""
        ways = ["as a CUDA graph"] * self.is_graph + ["with the fused kernel"] * self.latency.fused
        return " ".join(ways)

    @property
    def change(self) -> str:
        return sentences.change(self.latency) + " as a CUDA graph" * self.is_graph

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
    """A CUDA graph counts where it is faster. The original then gets one too, if that helps it."""
    after_ms, after = latency.after_graph_ms, latency.after_graph_interval
    if not (after_ms and after and after_ms < latency.after_ms):
        return Deployed(latency, is_graph=False)
    replayed = replace(latency, after_ms=after_ms, after_interval=after)
    originals = (
        (latency.before_ms, latency.before_interval),
        (latency.before_graph_ms, latency.before_graph_interval),
    )
    if timed := [(ms, interval) for ms, interval in originals if ms and interval]:
        before_ms, before = min(timed)
        gain = stats.unpaired(before_ms, before, after_ms, after)
        replayed = replace(
            replayed, before_ms=before_ms, before_interval=before, speedup=before_ms / after_ms
        )
        replayed = replace(replayed, interval=gain.interval, verdict=gain.verdict)
    return Deployed(replayed, is_graph=True)
