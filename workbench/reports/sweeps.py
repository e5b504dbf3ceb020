"""A sweep in words and rows."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.measure.results import Comparison, Sweep
from workbench.reports import sentences
from workbench.reports.document import Block, Document, Line, notes
from workbench.reports.tables import Table

_FIGURES = ("before_ms", "after_ms", "stock_ms", "before_graph_ms", "after_graph_ms", "speedup")


def describe(sweep: Sweep) -> Document:
    """A table for each device, and the lines that go under it."""
    sweeps = [sweep, *sweep.elsewhere]
    labels = recipe_labels(sweeps)
    blocks: list[Block] = []
    for one in sweeps:
        blocks += [sweep_table(one, labels), *_remarks(one)]
    return Document(blocks, "Sweep")


def sweep_table(sweep: Sweep, labels: dict[tuple[str, ...], str] | None = None) -> Table:
    """`labels` names each recipe, where the sweep is one of several."""
    labels, trials = labels or recipe_labels([sweep]), sweep.trials
    fastest = [part.best for part in sweep.by_size().values()]
    fused = any(trial.latency and trial.latency.fused for trial in trials)
    mixed = any(trial.stored for trial in trials) and not all(trial.stored for trial in trials)
    rows = [
        [
            *(f"{trial.dims[label]:,}" for label in sweep.swept_dims),
            labels[trial.passes],
            sentences.duration(trial.latency_ms),
            *[sentences.duration(trial.latency.stock_ms if trial.latency else None)] * fused,
            sentences.change(trial.latency) if trial.latency else "–",
            sentences.error(trial.accuracy.worst_rel_l2),
            trial.accuracy.qualified_verdict + ", fastest" * any(trial is best for best in fastest),
            *[f"stored, {trial.environment.date}" if trial.stored else "now"] * mixed,
        ]
        for trial in trials
    ]
    figures = ["latency", *["stock"] * fused, "against the original", "error", "verdict"]
    return Table([*sweep.swept_dims, "trial", *figures, *["measured"] * mixed], rows)


def recipe_labels(sweeps: Sequence[Sweep]) -> dict[tuple[str, ...], str]:
    trials = [trial for sweep in sweeps for trial in sweep.trials]
    return dict(zip((trial.passes for trial in trials), sentences.trial_labels(trials), strict=True))


def _remarks(sweep: Sweep) -> list[Line]:
    """Why trials did not pass, how it was measured, and each note once."""
    reasons = dict.fromkeys(t.accuracy.reason for t in sweep.trials if t.accuracy.verdict != "pass")
    typical = max(sweep.trials, key=lambda trial: (not trial.stored, trial.latency is not None))
    method = sentences.method_sentence(typical, all_dims(sweep))
    others = dict.fromkeys(note for trial in sweep.trials for note in trial.notes)
    return [*notes(*reasons, tone="warning"), *notes(method, *others, *sweep.notes)]


def provenance(sweep: Sweep) -> str:
    stored = [trial for trial in sweep.trials if trial.stored]
    if len(stored) in (0, len(sweep.trials)):
        return sentences.where(sweep.trials[0])
    where = sentences.where(replace(stored[0], stored=False))
    return f"{where}; {len(stored)} of {len(sweep.trials)} trials are stored results"


def all_dims(sweep: Sweep) -> str:
    """As in "batch_size=1, past_sequence_length=1023/8191"."""
    sizes: dict[str, dict[int, None]] = {}
    for trial in sweep.trials:
        for label, size in trial.dims.items():
            sizes.setdefault(label, {})[size] = None
    listed = (f"{label}={'/'.join(map(str, found))}" for label, found in sizes.items())
    return ", ".join(listed) or sentences.dims({})


def data_table(sweep: Sweep) -> Table:
    """A row for each trial on each device, with plain numbers: for a spreadsheet."""
    sweeps = [sweep, *sweep.elsewhere]
    trials, labels = [trial for one in sweeps for trial in one.trials], recipe_labels(sweeps)
    dims = list(dict.fromkeys(label for trial in trials for label in trial.dims))
    rows = [
        [
            labels[trial.passes],
            *(_cell(trial.dims.get(label)) for label in dims),
            *map(_cell, _data(trial).values()),
        ]
        for trial in trials
    ]
    return Table(["trial", *dims, *_data(trials[0])], rows)


def _data(trial: Comparison) -> dict[str, object]:
    latency, where = trial.latency, trial.environment
    low, high = (latency and latency.interval) or (None, None)
    return {
        **{name: latency and getattr(latency, name) for name in _FIGURES},
        "speedup_low": low,
        "speedup_high": high,
        "rel_l2": trial.accuracy.worst_rel_l2,
        "verdict": trial.accuracy.qualified_verdict,
        "passes": " ".join(trial.passes),
        "provider": where.provider,
        "device": where.device,
        "onnxruntime": where.versions["onnxruntime"],
        "date": where.date,
        "stored": str(trial.stored).lower(),
    }


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
