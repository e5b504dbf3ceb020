"""The user's examples, from the files that people keep them in."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.files import read_text, user_path
from workbench.graph.arrays import Array
from workbench.measure.user_inputs import read_npz

Arrays = dict[str, Array]

TEXT_KEYS = ("text", "sentence", "content", "prompt")
LABEL_KEYS = ("label", "labels")
_DELIMITERS = {".csv": ",\t;", ".tsv": "\t,;"}
_QUOTED_CELL = re.compile(r'"[^"]*(""[^"]*)*"')


@dataclass(frozen=True)
class Data:
    label: str  # for messages
    content: Any  # a whole text, or what JSON holds, with its keys in lower case
    arrays: Arrays | None = None  # in place of that
    notes: tuple[str, ...] = ()  # what of the file was left out

    def texts(self) -> tuple[list[str], list[Any] | None]:
        """The texts, of which a plain file holds one a line, and their labels if they have any."""
        records = self.content
        if isinstance(records, str):
            records = [line for line in records.split("\n") if line.strip()]
        elif isinstance(records, Mapping):
            records = records.get("data", [records])
        if not isinstance(records, list) or not records:
            raise WorkbenchError(f"{self.label} holds no texts.")
        texts = [_field(record, TEXT_KEYS) if isinstance(record, Mapping) else record for record in records]
        labels = [_field(record, LABEL_KEYS) if isinstance(record, Mapping) else None for record in records]
        for number, (text, label) in enumerate(zip(texts, labels, strict=True), 1):
            if not isinstance(text, str):
                raise WorkbenchError(f"Record {number} of {self.label} is not text, and has no field `text`.")
            if (label is None) != (labels[0] is None):
                raise WorkbenchError(f"Only one of records 1 and {number} of {self.label} has a label.")
        return texts, None if labels[0] is None else labels

    def unused_labels(self, takes_labels: bool) -> tuple[str, ...]:
        """A note, where the user may think that the verdict rests on labels, and it does not."""
        records = (
            self.content.get("data", [self.content]) if isinstance(self.content, Mapping) else self.content
        )
        first = records[0] if isinstance(records, list) and records else None
        fields = [name.lower() for name in (first if isinstance(first, Mapping) else self.arrays or ())]
        if set(fields) & set(LABEL_KEYS):
            why = "this model gives no classes, so only its outputs before and after were compared"
            return () if takes_labels else (f"The labels in {self.label} were not used: {why}.",)
        others = [name for name in fields if name not in TEXT_KEYS] if self.arrays is None else []
        if takes_labels and others:
            advice = "To score against the right answers, name their column `label`"
            return (f"No labels were used: {self.label} has {', '.join(others)}, but no `label`. {advice}.",)
        return ()

    def rows(self, limit: int | None) -> tuple[Arrays, Array | None]:
        """The model's inputs, with an example in each row, and the labels if there are any."""
        arrays = dict(self.arrays or {})
        lengths = {name: len(array) if array.ndim else 0 for name, array in arrays.items()}
        if len(set(lengths.values())) != 1 or 0 in lengths.values():
            found = (
                ", ".join(f"{name} has {length}" for name, length in lengths.items()) or "it has no arrays"
            )
            raise WorkbenchError(f"Each array of {self.label} needs one row for each example, but {found}.")
        arrays = {name: array[:limit] for name, array in arrays.items()}
        labels = [arrays.pop(name) for name in list(arrays) if name.lower() in LABEL_KEYS]
        return arrays, labels[0] if labels else None


def read_data(source: Any) -> Data:
    """A file, arrays by name, or what a JSON file would hold."""
    if isinstance(source, Mapping) and _holds_arrays(source):
        return Data("the data", None, {name: np.asarray(value) for name, value in source.items()})
    if isinstance(source, Mapping | list | tuple):
        try:
            return Data("the data", _lowered(source))
        except UnicodeEncodeError as error:
            raise WorkbenchError(f"The data {_half_character(error)}") from error
    if not isinstance(source, str | os.PathLike):
        raise WorkbenchError(
            f"Data is a file, a list of texts or a dict of arrays, not {type(source).__name__}."
        )
    label, kind = os.fspath(source), user_path(source).suffix.lower()
    if kind in (".npz", ".npy"):
        return Data(label, None, read_npz(source))
    text = read_text(source)
    if not text.strip():
        raise WorkbenchError(f"{label} is empty.")
    if kind in (".json", ".jsonl", ".ndjson"):
        return Data(label, _json(text, label))
    if kind in _DELIMITERS:
        return _examples_of(_table(text, label, _DELIMITERS[kind]), label)
    return Data(label, text)


def _holds_arrays(source: Mapping[str, Any]) -> bool:
    """NumPy's, or what a tokenizer gives: PyTorch's, or lists of numbers."""
    if any(isinstance(value, np.ndarray) for value in source.values()):
        return True
    try:
        arrays = [np.asarray(value) for value in source.values()]
    except ValueError:  # rows of unlike lengths
        return False
    return bool(arrays) and all(array.ndim and array.size and array.dtype.kind in "biuf" for array in arrays)


def _json(text: str, label: str) -> Any:
    """One document, or one a line: `datasets` writes the latter under the name .json too."""
    decoder, documents, at = json.JSONDecoder(), [], 0
    try:
        while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
            document, end = decoder.raw_decode(text, at)
            documents.append(_lowered(document))
            at = end
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, at) + 1
        raise WorkbenchError(f"The record at line {line} of {label} {_half_character(error)}") from error
    except (ValueError, RecursionError) as error:
        raise WorkbenchError(f"{label} is not valid JSON: {error}.") from error
    return documents[0] if len(documents) == 1 else documents


def _half_character(error: UnicodeEncodeError) -> str:
    return f"holds half of a character: {error.object[max(error.start - 20, 0) : error.end]!a}."


def _table(text: str, label: str, delimiters: str) -> list[dict[str, str]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    for delimiter in delimiters:
        is_plain = delimiter == "\t" and _has_quotes_as_text(text)
        quote = None if is_plain else '"'
        lines = csv.reader(io.StringIO(text), delimiter=delimiter, quotechar=quote, strict=True)
        rows = (row for row in lines if any(map(str.strip, row)))
        try:
            header = [name.strip().lower() for name in next(rows, [])]
        except csv.Error:  # quoted names between another delimiter
            continue
        if set(header) & {*TEXT_KEYS, "question"}:
            records, start = [], lines.line_num + 1
            try:
                for row in rows:
                    if len(row) != len(header):
                        raise csv.Error(f"line {lines.line_num} has {len(row)} cells, not {len(header)}")
                    records.append(dict(zip(header, row, strict=True)))
                    start = lines.line_num + 1
            except csv.Error as error:
                raise WorkbenchError(f"Cannot read {label} from line {start} on: {error}.") from error
            return records
    raise WorkbenchError(f"The first line of {label} must name its columns, and one of them `text`.")


def _examples_of(rows: list[dict[str, str]], label: str) -> Data:
    """Without the row of units and the row of totals that a spreadsheet may have."""
    notes = []
    if len(rows) > 1 and not _field(rows[0], (*TEXT_KEYS, "question")).strip():
        rows = rows[1:]
        notes.append(f"The first row below the header of {label} has no text, so it was left out.")
    if len(rows) > 2 and _are_totals(rows[-1], rows[:-1]):
        rows = rows[:-1]
        notes.append(f"The last row of {label} holds the totals of the others, so it was left out.")
    return Data(label, rows, notes=tuple(notes))


def _are_totals(last: dict[str, str], others: list[dict[str, str]]) -> bool:
    """The word alone could be an example, so the numbers must add up too."""
    (_, title), *cells = last.items()
    try:
        sums = [(float(cell), sum(float(row[key]) for row in others)) for key, cell in cells if cell.strip()]
    except ValueError:
        return False
    is_named = title.strip(" :").lower() in ("total", "totals", "grand total", "sum")
    return is_named and bool(cells) and all(math.isclose(given, real, rel_tol=1e-3) for given, real in sums)


def _has_quotes_as_text(text: str) -> bool:
    """Many TSV files, such as GLUE's, quote nothing: each line is a row, and a quotation mark is text."""
    rows = [line.split("\t") for line in text.split("\n") if line.strip()]
    is_quoted = all(_QUOTED_CELL.fullmatch(cell) for row in rows for cell in row if '"' in cell)
    return len(set(map(len, rows))) == 1 and not is_quoted


def _lowered(content: Any) -> Any:
    if isinstance(content, str):
        content.encode()  # JSON can spell half of an emoji, which no tokenizer takes
    if isinstance(content, Mapping):
        return {str(key).strip().lower(): _lowered(value) for key, value in content.items()}
    return list(map(_lowered, content)) if isinstance(content, list | tuple) else content


def _field(record: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((record[key] for key in keys if key in record), None)
