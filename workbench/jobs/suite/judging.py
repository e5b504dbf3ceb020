"""A row's old rate, and whether the new one differs from it by more than chance."""

from dataclasses import replace

from workbench.measure.rates import THRESHOLD, Flag, SuiteRow
from workbench.measure.results import Comparison
from workbench.measure.stats import unpaired

LARGEST_DRIFT = 0.2  # a machine that has changed by more deserves a look, so it excuses no more


def measured_row(name: str, batch: int | None, comparison: Comparison) -> SuiteRow:
    """Against the original, which took turns with it."""
    accuracy, latency = comparison.accuracy, comparison.latency
    reason = "" if accuracy.verdict == "pass" and not accuracy.caveat else accuracy.reason
    if accuracy.first_divergence:
        reason += f" First divergence: {accuracy.first_divergence}."
    row = SuiteRow(name, batch, accuracy.verdict, reason, comparison=comparison)
    if latency is None or not batch:  # it does not run, which is no verdict on its accuracy
        return replace(row, verdict="error", reason=reason or " ".join(comparison.notes))
    row = replace(row, new_rate=_rate(batch, latency.after_ms))
    if not (latency.before_ms and latency.speedup and latency.interval):
        return row
    low, high = latency.interval
    return _flagged(row, _rate(batch, latency.before_ms), latency.speedup / low, high / latency.speedup)


def against_baseline(row: SuiteRow, old: SuiteRow | None) -> SuiteRow:
    """Against the same row's new rate in an earlier run."""
    row = replace(row, old_rate=None, noise=None, flag=None)
    now, then = row.comparison, old and old.comparison
    if not (now and now.latency):
        return replace(row, old_rate=old.new_rate if old else None)
    if not (old and old.new_rate and then and then.latency):
        return replace(row, flag="new")
    if difference := _unlike(now, then):
        return _with_reason(replace(row, flag="unlike"), f"Not compared: {difference}")
    drift = _drift(now, then)
    gain = unpaired(
        then.latency.after_ms, then.latency.after_interval, now.latency.after_ms, now.latency.after_interval
    )
    (low, high), excused = gain.interval, min(max(drift, 1 - LARGEST_DRIFT), 1 + LARGEST_DRIFT)
    below, above = gain.speedup / low * max(excused, 1), high / gain.speedup / min(excused, 1)
    judged = _flagged(row, old.new_rate, below, above)
    if drift < 1 - THRESHOLD and (judged.difference or 0) < -THRESHOLD:
        return _with_reason(
            judged, f"Its unchanged original is {1 - drift:.0%} slower too: is the machine busy?"
        )
    return judged


def _flagged(row: SuiteRow, old_rate: float, below: float, above: float) -> SuiteRow:
    """The true ratio of the rates may be smaller by the factor `below`, or larger by `above`."""
    assert row.new_rate
    difference = row.new_rate / old_rate - 1
    noise = below - 1 if difference > 0 else 1 - 1 / above
    flag: Flag = "faster" if difference > 0 else "slower"
    return replace(
        row, old_rate=old_rate, noise=noise, flag=flag if abs(difference) > max(THRESHOLD, noise) else None
    )


def _drift(now: Comparison, then: Comparison) -> float:
    """How the machine's own speed has changed, where an unchanged original can tell; otherwise 1.

    A model with no recipe is its own original, and would excuse every slowdown.
    """
    software = [
        {k: v for k, v in run.environment.versions.items() if k != "workbench"} for run in (now, then)
    ]
    before_ms = [run.latency.before_ms if run.latency else None for run in (now, then)]
    if now.passes and now.fingerprint == then.fingerprint and software[0] == software[1]:
        return before_ms[1] / before_ms[0] if before_ms[0] and before_ms[1] else 1.0
    return 1.0


def _unlike(now: Comparison, then: Comparison) -> str | None:
    assert now.latency
    assert then.latency
    if (now.provider, now.environment.device) != (then.provider, then.environment.device):
        return f"the baseline was measured on {then.environment}."
    for label in sorted(now.dims.keys() & then.dims.keys()):
        if now.dims[label] != then.dims[label]:
            return f"{label} was {then.dims[label]} in the baseline, and is {now.dims[label]}."
    if now.latency.method != then.latency.method:
        return f"the baseline was timed another way ({then.latency.method})."
    return None


def _with_reason(row: SuiteRow, words: str) -> SuiteRow:
    return replace(row, reason=f"{row.reason} {words}".strip())


def _rate(batch: int, milliseconds: float) -> float:
    return batch * 1e3 / milliseconds
