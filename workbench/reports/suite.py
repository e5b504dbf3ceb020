"""A suite's result for a terminal, a pull request, a spreadsheet and a notebook."""

from collections import Counter

from workbench.measure.rates import THRESHOLD, Suite, SuiteRow
from workbench.measure.results import Comparison
from workbench.reports import sentences
from workbench.reports.document import Block, Document, Span, notes, point
from workbench.reports.tables import Table

HEADER = ("test", "batch", "new rate", "old rate", "difference", "flag", "accuracy")
_FLAGS = {
    "slower": Span("SLOWER", "fail"),
    "faster": Span("faster", "good"),
    "new": Span("new", "muted"),
    "unlike": Span("NOT COMPARED", "fail"),
}


def describe(suite: Suite) -> Document:
    blocks: list[Block] = [
        point(f"{suite.name}: {suite.verdict}.", headline(suite), suite.verdict),
        suite_table(suite),
        *(point(f"{names}:", words, indent=1) for names, words in remarks(suite)),
        *notes(*method_lines(suite)),
    ]
    return Document(blocks, "Suite")


def suite_table(suite: Suite) -> Table:
    rows = [
        [
            row.name,
            str(row.batch or "–"),
            _rate(row.new_rate),
            _rate(row.old_rate),
            "–" if row.difference is None else f"{row.difference:+,.1%}",
            _flag(row),
            Span(row.verdict.upper(), "plain" if row.verdict == "pass" else "fail"),
        ]
        for row in suite.rows
    ]
    return Table(HEADER, rows, numbers=range(1, 5))


def data_table(suite: Suite) -> Table:
    """For a spreadsheet: plain numbers, and in each row where it was measured."""

    def number(value: float | None, scale: float = 1) -> str:
        return "" if value is None else f"{value * scale:.6g}"

    rows = [
        [
            row.name,
            *map(number, (row.batch, row.new_rate, row.old_rate)),
            *(number(share, 100) for share in (row.difference, row.noise)),
            row.flag or "",
            row.verdict.upper(),
            str(row.comparison.environment) if row.comparison else "",
            row.reason,
        ]
        for row in suite.rows
    ]
    header = "test batch new_rate old_rate difference_percent noise_percent flag accuracy measured_on reason"
    return Table(header.split(), rows)


def headline(suite: Suite) -> str:
    kinds = Counter(str(kind) for row in suite.rows for kind in (row.flag, row.verdict))
    words = {"slower": "slower", "fail": "inaccurate", "error": "in error", "unlike": "not compared"}
    faults = ", ".join(f"{kinds[kind]} {word}" for kind, word in words.items() if kinds[kind])
    faster = f", {kinds['faster']} faster" * bool(kinds["faster"])
    return f"Of {sentences.count(len(suite.rows), 'row')}: {faults or 'no regression'}{faster}."


def remarks(suite: Suite) -> list[tuple[str, str]]:
    """The rows that need a word, each by name. Those that share their words are named together."""
    grouped: dict[str, list[SuiteRow]] = {}
    for row in suite.rows:
        slower = ""
        if row.flag == "slower":
            slower = f"{-(row.difference or 0):.1%} slower, where the noise is {row.noise:.1%}."
        if words := f"{slower} {row.reason}".strip():
            grouped.setdefault(words, []).append(row)
    return [("; ".join(row.label for row in rows), words) for words, rows in grouped.items()]


def method_lines(suite: Suite) -> list[str]:
    old = f"the new rate in {suite.baseline}" if suite.baseline else "the original model's, timed in turns"
    measured = [(row.name, row.comparison) for row in suite.rows if row.comparison]
    tests: dict[str, dict[str, None]] = {}
    for name, comparison in measured:
        for fact in _facts(comparison):
            tests.setdefault(fact, {})[name] = None
    everyone = len({name for name, _ in measured})
    return [
        f"Rates are examples a second; the old rate is {old}. "
        f"A flag needs a difference beyond {THRESHOLD:.0%} and beyond the noise.",
        *(
            fact if len(names) == everyone else f"{fact[:-1]} ({'; '.join(names)})."
            for fact, names in tests.items()
        ),
        *suite.notes,
    ]


def _facts(comparison: Comparison) -> list[str]:
    facts = [f"{sentences.where(comparison)}."]
    if (latency := comparison.latency) and comparison.provider != "cpu":
        facts.append(f"Timing: {latency.method}.")
        facts += ["The new rate is with the fused kernel."] * latency.fused
        facts += ["Some nodes fell back to another provider."] * bool(latency.after_cpu_nodes)
    return [*facts, *comparison.notes]


def _flag(row: SuiteRow) -> str:
    if row.flag:
        return _FLAGS[row.flag]
    return Span("within noise", "muted") if abs(row.difference or 0) > THRESHOLD else ""


def _rate(rate: float | None) -> str:
    if rate is None:
        return "–"
    return f"{rate:.3g}" if rate < 1 else f"{rate:,.{0 if rate >= 1000 else 1 if rate >= 100 else 2}f}"
