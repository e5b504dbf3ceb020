"""SQuAD's questions, and exact match and F1 as its evaluation scripts define them."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.errors import WorkbenchError

_ARTICLES = re.compile(r"\b(?:an?|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)  # ASCII only, as the scripts have it


@dataclass(frozen=True)
class SquadQuestion:
    text: str
    context: str
    answers: tuple[str, ...] | None  # empty where the context holds none; None where nobody has said


@dataclass(frozen=True)
class QuestionSet:
    questions: tuple[SquadQuestion, ...]
    may_abstain: bool  # as in v2.0


def words(answer: str) -> list[str]:
    return _ARTICLES.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def exact_match_and_f1(predicted: str, answers: tuple[str, ...], may_abstain: bool) -> tuple[float, float]:
    """Each is the best over the accepted answers. In v1.1 two empty answers match, but with an F1 of 0."""
    said, accepted = words(predicted), [words(answer) for answer in answers]
    if may_abstain:
        accepted = [answer for answer in accepted if answer] or [[]]
        if not said:
            return (float(accepted == [[]]),) * 2
    return float(said in accepted), max(_f1(said, answer) for answer in accepted)


def _f1(said: list[str], answer: list[str]) -> float:
    shared = (Counter(said) & Counter(answer)).total()
    return 2 * shared / (len(said) + len(answer)) if shared else 0.0


def question_set(content: Any, label: str) -> QuestionSet:
    """From SQuAD's nested JSON, or flat records as `datasets` writes them, with keys in lower case."""
    questions = tuple(_questions(content, None, label))
    if not questions:
        raise WorkbenchError(f"{label} holds no SQuAD questions: records with a question and a context.")
    if len({question.answers is None for question in questions}) > 1:
        bare = next(question for question in questions if question.answers is None)
        raise WorkbenchError(f"In {label}, the question {bare.text!r} has no `answers`, although others do.")
    version = str(content.get("version", "")) if isinstance(content, Mapping) else ""
    is_v2 = bool(re.search(r"(?<![\d.])2(\.0)?$", version.strip()))
    return QuestionSet(questions, is_v2 or any(question.answers == () for question in questions))


def _questions(content: Any, context: Any, label: str) -> Iterator[SquadQuestion]:
    if isinstance(content, list):
        for item in content:
            yield from _questions(item, context, label)
    elif isinstance(content, Mapping):
        context = content.get("context", context)
        if inner := next((key for key in ("data", "paragraphs", "qas") if key in content), None):
            yield from _questions(content[inner], context, label)
        elif isinstance(text := content.get("question"), str) and isinstance(context, str):
            yield SquadQuestion(text.strip(), context, _answers(content, label))
        else:
            lacking = "context" if isinstance(text, str) else "question"
            raise WorkbenchError(f"{label} is no SQuAD file: a record has no {lacking}: {content!s:.80}")


def _answers(record: Mapping[str, Any], label: str) -> tuple[str, ...] | None:
    if record.get("is_impossible") is True:
        return ()
    given = record.get("answers", record.get("answer"))
    if given is None:
        return None
    given = given.get("text") if isinstance(given, Mapping) else given
    listed = given if isinstance(given, list) else [given]
    texts = [answer.get("text") if isinstance(answer, Mapping) else answer for answer in listed]
    if not all(type(text) in (str, int, float) for text in texts):
        raise WorkbenchError(f"In {label}, an answer to {record['question']!r} has no text.")
    return tuple(str(text) for text in texts if text != "")
