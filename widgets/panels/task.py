"""Both models' scores on the user's own data."""

from concurrent.futures import Future

import ipywidgets

from workbench.errors import WorkbenchError
from workbench.jobs.tasks import TASKS, evaluate
from workbench.measure.scores import Evaluation
from workbench.progress import Progress
from workbench.reports import scores
from workbench.reports.markup import Markup, cells, image, join, table, tag
from workbench.reports.tables import Table
from workbench.widgets.state.shared import Request, State
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import on_enter, row

HINT = (
    "Scores both models on your own data: SQuAD JSON for question answering, running text for a decoder, "
    "and texts or an .npz file for a classifier or an embedder."
)


class TaskPanel(JobPanel[Evaluation]):
    def __init__(self, state: State) -> None:
        super().__init__("task", state, "Evaluate", self.evaluate, HINT)
        self.data = ipywidgets.Text(description="data", placeholder="FILE.txt, .json, .csv or .npz")
        choices = [("by the outputs", "auto"), *((name, name) for name in TASKS)]
        self.task = ipywidgets.Dropdown(description="task", options=choices)
        self.tokenizer = ipywidgets.Text(description="tokenizer", placeholder="beside the model")
        self.limit = ipywidgets.Text(
            description="limit", placeholder="all", tooltip="Only the first examples; for perplexity, tokens"
        )
        for field in (self.data, self.tokenizer, self.limit):
            on_enter(field, self.evaluate)
        more = row("asking task-options", self.task, self.tokenizer, self.limit)
        self.arrange(row("asking", self.data, self.go), more, self.activity, self.answers)

    def evaluate(self) -> Future[Evaluation]:
        """What the button does. With no data named, it takes the run's inputs."""
        data, tokenizer, limit = (field.value.strip() for field in (self.data, self.tokenizer, self.limit))
        task = self.task.value

        def work(request: Request, progress: Progress) -> Evaluation:
            if not (data or request.setup.inputs):
                raise WorkbenchError("Name the file that holds your data.")
            if limit and not (limit.isascii() and limit.isdigit()):
                raise WorkbenchError(f"The limit must be a whole number from 1, not {limit!r}.")
            tuned = request.tuned(progress)
            return evaluate(
                tuned.original,
                tuned,
                data or request.setup.inputs,
                task,
                tokenizer=tokenizer or None,
                limit=int(limit) if limit else None,
                provider=request.setup.provider,
                progress=progress,
            )

        return self.start(work)

    def depends_on(self, request: Request) -> object:
        return request.loading, request.pass_list.active, request.setup.provider

    def render(self, result: Evaluation, theme: str) -> Markup:
        verdict = tag("b.good" if result.verdict == "pass" else "b.bad", f"{result.task}: {result.verdict}.")
        plot = image(result.plot(theme), "The score as the examples add up")
        return join(
            tag("p", verdict, " ", scores.verdict_sentence(result)),
            tag("div.beside", _table("figures", scores.scores_table(result)), tag("figure", plot)),
            bool(result.changes) and _table("examples", scores.changes_table(result, most=20)),
            tag("p.muted", " ".join([scores.method_sentence(result), *result.notes])),
        )


def _table(kind: str, content: Table) -> Markup:
    return table(f"table.{kind}", content.header, map(cells, content.rows))
