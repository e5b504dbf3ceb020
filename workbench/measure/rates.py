"""A suite's result: for each test and batch size, the new rate beside the old."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from workbench.display import TabularResult
from workbench.errors import WorkbenchError
from workbench.files import PathLike, output_path, read_text, write_text
from workbench.measure.results import FORMAT_VERSION, Comparison, check_version

THRESHOLD = 0.03
SUFFIXES = (".md", ".csv", ".json")

Flag = Literal["faster", "slower", "new", "unlike"]


@dataclass(frozen=True)
class SuiteRow:
    """Rates are examples a second: the batch size over the latency."""

    name: str
    batch: int | None  # None where the model could not be asked
    verdict: Literal["pass", "fail", "error"]  # of accuracy
    reason: str = ""  # for anything but a plain pass
    new_rate: float | None = None
    old_rate: float | None = None
    noise: float | None = None  # as large a difference in this direction could be chance
    flag: Flag | None = None  # "new" is not in the baseline, and "unlike" was measured otherwise there
    comparison: Comparison | None = None

    @property
    def label(self) -> str:
        return self.name if self.batch is None else f"{self.name}, batch {self.batch}"

    @property
    def difference(self) -> float | None:
        return self.new_rate / self.old_rate - 1 if self.new_rate and self.old_rate else None

    @property
    def is_regression(self) -> bool:
        """Whether it is slower or wrong, or whether that could not be checked."""
        return self.verdict != "pass" or self.flag in ("slower", "unlike")

    def to_dict(self) -> dict[str, Any]:
        own = {key: value for key, value in vars(self).items() if key != "comparison"}
        return {
            **own,
            "difference": self.difference,
            "comparison": self.comparison and self.comparison.to_dict(),
        }


@dataclass(frozen=True, repr=False)
class Suite(TabularResult):
    """The result of `suite`: one row for each model, recipe and batch size."""

    name: str
    rows: tuple[SuiteRow, ...]
    baseline: str | None = None  # where the old rates come from; with None, from each model's original
    notes: tuple[str, ...] = ()

    @property
    def regressions(self) -> tuple[SuiteRow, ...]:
        return tuple(row for row in self.rows if row.is_regression)

    @property
    def verdict(self) -> Literal["pass", "fail"]:
        return "fail" if self.regressions else "pass"

    def to_dict(self) -> dict[str, Any]:
        content = {**vars(self), "rows": [row.to_dict() for row in self.rows], "notes": list(self.notes)}
        return {"version": FORMAT_VERSION, "verdict": self.verdict, **content}

    def as_file(self, suffix: str) -> str:
        """What `save` writes to a file of this suffix."""
        if suffix == ".json":
            return json.dumps(self.to_dict(), indent=2) + "\n"
        return self.to_csv() if suffix == ".csv" else self.to_markdown()

    def save(self, path: PathLike) -> Path:
        """Write Markdown, CSV or JSON, by the file's suffix. The JSON can be a later run's baseline."""
        target = table_path(path)
        write_text(target, self.as_file(target.suffix.lower()))
        return target

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Suite":
        check_version(stored["version"])
        return cls(
            stored["name"], tuple(map(_row, stored["rows"])), stored["baseline"], tuple(stored["notes"])
        )

    @classmethod
    def load(cls, path: PathLike) -> "Suite":
        text = read_text(path)
        try:
            return cls.from_dict(json.loads(text))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise WorkbenchError(
                f"{path} is not the JSON file of a suite's run. Write one with `workbench suite FILE -o "
                "NAME.json`."
            ) from error


def table_path(path: PathLike) -> Path:
    if (target := output_path(path)).suffix.lower() not in SUFFIXES:
        raise WorkbenchError(f"A suite is written as .md, .csv or .json, not as {path}.")
    return target


def _row(stored: Mapping[str, Any]) -> SuiteRow:
    fields = {field.name: stored[field.name] for field in dataclasses.fields(SuiteRow)}
    if fields["new_rate"] is not None and not 0 < fields["new_rate"] < float("inf"):
        raise ValueError("A rate is a positive number.")
    return SuiteRow(
        **{**fields, "comparison": stored["comparison"] and Comparison.from_dict(stored["comparison"])}
    )
