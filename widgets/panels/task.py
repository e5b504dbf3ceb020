"""Both models' scores on the user's own data."""

from concurrent.futures import Future

import ipywidgets

from workbench.errors import WorkbenchError
from workbench.jobs.tasks import TASKS, evaluate
from workbench.measure.scores import Evaluation
from workbench.progress import Progress
from workbench.reports.markup import Markup
from workbench.widgets.state.request import Request
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.documents import result_markup
from workbench.widgets.toolkit.fields import Field, typed_number
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import row
from workbench.widgets.toolkit.paths import DATA_SUFFIXES, PathField, on_this_machine

MOST_CHANGES = 20
HINT = (
    "Scores both models on your own data: SQuAD JSON for question answering, running text for a decoder, "
    "and texts or an .npz file for a classifier or an embedder."
)


class TaskPanel(JobPanel[Evaluation]):
    USES = ("model", "passes", "provider", "inputs", "examples")

    def __init__(self, state: State) -> None:
        super().__init__("task", state, "Evaluate", self.evaluate, HINT)
        self.data = PathField(DATA_SUFFIXES, description="data", placeholder="FILE.txt, .json, .csv or .npz")
        choices = [("by the outputs", "auto"), *((name, name) for name in TASKS)]
        self.task = ipywidgets.Dropdown(description="task", options=choices)
        self.tokenizer = PathField(
            [".json"], takes_folder=True, description="tokenizer", placeholder="beside the model"
        )
        self.limit = Field(
            description="limit", placeholder="all", tooltip="Only the first examples; for perplexity, tokens"
        )
        self.ask({"data": self.data, "task": self.task, "tokenizer": self.tokenizer, "limit": self.limit})
        more = row("asking task-options", self.task, self.tokenizer.box, self.limit)
        self.lay_out(row("asking", self.data.box, self.go), more, self.activity)

    def evaluate(self) -> Future[Evaluation]:
        """What the button does. With no data named, it takes the examples or the inputs under Measure."""
        data, tokenizer, limit = self.data.place, self.tokenizer.place, self.limit.value
        task = self.task.value

        def work(request: Request, progress: Progress) -> Evaluation:
            if not (named := on_this_machine(data) or request.setup.examples or request.setup.inputs):
                raise WorkbenchError("Name the file that holds your data.")
            most = typed_number(int, limit, "The limit")
            tuned = request.tuned(progress)
            return evaluate(
                tuned.original,
                tuned,
                named,
                task,
                tokenizer=tokenizer or None,
                limit=most,
                provider=request.setup.provider,
                progress=progress,
            )

        return self.start(work)

    def render(self, result: Evaluation, theme: str) -> Markup:
        return result_markup(result, theme, "scores", most=MOST_CHANGES)
