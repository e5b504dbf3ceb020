import re

import pytest
from markdown_it import MarkdownIt

import workbench as wb
from workbench.cli import terminal
from workbench.display import PlottedResult, Result, TabularResult
from workbench.reports import catalog, figure_catalog
from workbench.reports.document import Command, Document, Foldable, Heading, Line, Span, notes, point
from workbench.reports.render import html, markdown, text
from workbench.reports.tables import Table
from workbench.widgets.toolkit.documents import document_markup

SAMPLE = Document(
    [
        point("Accuracy: fail.", "It differs.", "fail"),
        Foldable(point("cleanup"), [Line("brief", indent=1)], [Line("in full", indent=1)]),
        Table(["name", "ms"], [[Span("a", node="a"), "1.5"], ["longer", "20.5"]], numbers=[1]),
        Heading("Next"),
        Command("atc --model='a b'"),
        *notes("One note.", "", "Another."),
    ]
)


def everywhere(name):
    line = Line(name, Span(name, "name", node=name), Span(name, "good", passes=[name]))
    table = Table([name], [[Span(name, "fail")]])
    return Document([point(name), line, Heading(name), Command(name), Foldable(line, [table]), *notes(name)])


def test_text_and_the_terminal_have_one_layout(capsys):
    expected = [
        "Accuracy: fail. It differs.",
        "cleanup",
        "  brief",
        "",
        "  name      ms",
        "  a        1.5",
        "  longer  20.5",
        "",
        "Next",
        "atc --model='a b'",
        "",
        "One note.",
        "Another.",
    ]
    terminal.show(*SAMPLE.blocks)
    assert text.render(SAMPLE).split("\n") == capsys.readouterr().out.splitlines() == expected


def test_markdown():
    assert markdown.render(SAMPLE).split("\n\n") == [
        "**Accuracy: fail.** It differs.",
        "**cleanup**",
        "- brief",
        "| name | ms |\n| --- | ---: |\n| a | 1.5 |\n| longer | 20.5 |",
        "**Next**",
        "```\natc --model='a b'\n```",
        "One note. Another.\n",
    ]


def test_html_folds_the_longer_form_and_only_the_widget_has_links():
    page, panel = html.render(SAMPLE), document_markup(SAMPLE)
    assert re.search("<details>.*cleanup.*in full.*</details>", page)
    assert ("<button" in page, "<button" in panel) == (False, True)


def test_names_stay_text_in_html_and_in_a_terminal(capsys):
    document = everywhere('"><wbx>[red]\x1b[2J')
    for page in (html.render(document), document_markup(document)):
        assert "<wbx" not in page
    terminal.show(*document.blocks)
    for shown in (text.render(document), capsys.readouterr().out):
        assert "\x1b" not in shown
        assert shown.count("<wbx>[red]") == 12


@pytest.mark.parametrize("name", ["# a", "- a", "1. a", "> a", "[a]: b", "---", "<b>a</b>", "*a* `b`", "```"])
def test_names_stay_text_in_markdown(name):
    document = Document([Line(name), Line(name, indent=1), Heading(name), Command(name)])
    tokens = MarkdownIt("js-default", {"html": True}).parse(markdown.render(document))
    texts = [[part.content for part in t.children if part.content] for t in tokens if t.type == "inline"]
    assert texts == [[name]] * 3
    assert (tokens[-1].type, tokens[-1].content) == ("fence", f"{name}\n")


def kinds(base):
    for kind in base.__subclasses__():
        if kind.__module__.startswith("workbench.") and kind.__module__ != Result.__module__:
            yield kind
        yield from kinds(kind)


@pytest.mark.parametrize(
    ("base", "method", "listed"),
    [
        (Result, "describe", catalog.describe),
        (PlottedResult, "plot", figure_catalog.plot),
        (TabularResult, "to_csv", catalog.data_table),
    ],
)
def test_every_result_is_listed(base, method, listed):
    assert wb.Suite in kinds(base)
    unlisted = [kind for kind in kinds(base) if listed.dispatch(kind) is listed.dispatch(object)]
    assert [kind for kind in unlisted if method not in vars(kind)] == []


def test_no_dataclass_replaces_the_text_of_a_result():
    own = {kind.__name__ for kind in kinds(Result) if "__repr__" in vars(kind)}
    assert own == {"Model", "Pipeline", "Step"}
