import json
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.tasks.models import answerer, save_tokenizer
from workbench.jobs.tasks.answering import ANSWER_TOKENS, best_span
from workbench.measure.squad import exact_match_and_f1

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize(
    ("said", "answers", "v1", "v2"),
    [
        ("The  Eiffel Tower.", ["eiffel tower"], (1, 1), (1, 1)),
        ("tower of Paris", ["Eiffel Tower", "Paris"], (0, 0.5), (0, 0.5)),  # the best answer counts
        ("b b b c", ["b b d"], (0, 4 / 7), (0, 4 / 7)),  # and a word as often as both have it
        ("well-known", ["wellknown"], (1, 1), (1, 1)),  # punctuation is dropped, and splits nothing
        ("theme", ["me"], (0, 0), (0, 0)),
        ("“a”", ["“ ”"], (1, 1), (1, 1)),  # only ASCII is punctuation
        ("an", ["the"], (1, 0), (1, 1)),
        ("", ["the", "Paris"], (1, 0), (0, 0)),
    ],
)
def test_the_definitions(said, answers, v1, v2):
    assert exact_match_and_f1(said, tuple(answers), False) == pytest.approx(v1)
    assert exact_match_and_f1(said, tuple(answers), True) == pytest.approx(v2)


def test_the_best_span_is_the_best_of_all():
    random = np.random.default_rng(0)
    for length in (1, 5, 80, 80, 80):
        starts, ends = random.normal(size=(2, length))
        spans = [(a, b) for a in range(length) for b in range(a, min(a + ANSWER_TOKENS, length))]
        assert best_span(starts, ends)[1:] == max(spans, key=lambda span: starts[span[0]] + ends[span[1]])


def squad(*pairs, version="1.1"):
    paragraphs = [
        {"context": context, "qas": [{"question": "who wrote it", "answers": [{"text": a} for a in answers]}]}
        for context, answers in pairs
    ]
    return {"version": version, "data": [{"title": "t", "paragraphs": paragraphs}]}


def evaluate(data, after=None, **options):
    return wb.evaluate(answerer(), after or answerer("wrote"), data, tokenizer=save_tokenizer(), **options)


def figures(result):
    return {score.name: (round(score.before, 2), round(score.after, 2)) for score in result.scores}


def test_an_answer_is_found_wherever_the_windows_fall():
    contexts = ["x " * at + "Ada  Lovelace" + " x" * (40 - at) for at in range(41)]
    data = squad(*((context, ["Ada Lovelace"]) for context in contexts))
    result = evaluate(data, answerer(length=16))  # whose length sets the window
    assert (result.task, result.examples, result.verdict) == ("squad", 41, "pass")
    assert figures(result) == dict.fromkeys(["F1", "exact match", "same answer"], (100, 100))
    assert "windows of 16 tokens" in result.method


def test_where_the_original_scores_nothing_agreement_decides():
    result = evaluate(squad(("Ada Lovelace wrote it", ["Babbage"])))
    assert (result.score("F1").before, result.scores[0].name, result.verdict) == (0, "same answer", "fail")


def test_the_question_is_never_the_answer():
    data = [{"question": "Ada Lovelace", "context": "it Lovelace", "answers": {"text": ["it Lovelace"]}}]
    assert evaluate(data).score("exact match").before == 100


PAIRS = [("x " * 30 + "Ada Lovelace wrote", ["Ada Lovelace"]), ("x y", []), ("Ada Lovelace wrote", [])]
V2 = {
    "F1": (66.67, 60),
    "exact match": (66.67, 33.33),
    "F1, answerable": (100, 80),
    "F1, unanswerable": (50, 50),
    "same answer": (100, 33.33),
}


def test_v2_abstains_only_where_every_window_does():
    result = evaluate(squad(*PAIRS, version="v2.0"), window=16)
    assert (figures(result), result.verdict) == (V2, "fail")
    assert [(change.after, change.expected) for change in result.changes] == [
        ("Ada Lovelace wrote", "Ada Lovelace"),
        ("Ada Lovelace wrote", "(no answer)"),
    ]
    assert evaluate(squad(*PAIRS), window=16, max_drop=0.1).verdict == "pass"


@pytest.mark.parametrize(("version", "score"), [("1.1", 100), ("1.2", 100), ("v2.0", 0), (2.0, 0)])
def test_the_version_says_whether_it_may_abstain(version, score):
    assert evaluate(squad(("x", ["x"]), version=version)).score("f1").before == score


def shouted(content):
    if isinstance(content, dict):
        return {key.upper(): shouted(value) for key, value in content.items()}
    return list(map(shouted, content)) if isinstance(content, list) else content


def test_files_as_people_save_them():
    windows = json.dumps(shouted(squad(*PAIRS)), indent=1).replace("\n", "\r\n")
    Path("DEV.JSON").write_bytes(windows.encode("utf-8-sig"))
    flat = ({"question": "who", "context": text, "answers": {"text": said}} for text, said in PAIRS)
    Path("flat.json").write_text("\n".join(map(json.dumps, flat)) + "\n\n")
    assert figures(evaluate("DEV.JSON")) == figures(evaluate("flat.json")) == V2


def test_questions_without_answers_give_agreement_alone():
    assert figures(evaluate([{"question": "who", "context": PAIRS[0][0]}])) == {"same answer": (100, 0)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ('{"data": [', "not valid JSON"),
        ('{"data": []}', "holds no SQuAD questions"),
        ('[{"question": "who"}]', "has no context"),
        ('[{"question": "a", "context": "b", "answers": [{}]}]', "has no text"),
        (
            '[{"question": "a", "context": "b", "answers": []}, {"question": "c", "context": "d"}]',
            "'c' has no",
        ),
    ],
)
def test_bad_files(content, message):
    Path("bad.json").write_text(content)
    with pytest.raises(wb.WorkbenchError, match=message):
        evaluate("bad.json")
