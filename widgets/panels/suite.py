"""A suite of many models: its table, to read here and to copy into a pull request."""

from concurrent.futures import Future

from workbench.errors import WorkbenchError
from workbench.jobs.suite import suite
from workbench.measure.rates import Suite
from workbench.progress import Progress
from workbench.reports.markup import Markup, image, join, tag
from workbench.widgets.state.request import Request
from workbench.widgets.state.shared import State
from workbench.widgets.toolkit.documents import document_markup
from workbench.widgets.toolkit.job_panel import JobPanel
from workbench.widgets.toolkit.panel import action, row
from workbench.widgets.toolkit.paths import PathField, on_this_machine

HINT = (
    "Measures the models, recipes and batch sizes that a TOML file lists, and flags what is slower or wrong."
)
DOWNLOADS = {".csv": "Download CSV", ".json": "Download JSON"}


class SuitePanel(JobPanel[Suite]):
    USES = ("provider", "cluster")  # a suite names its own models

    def __init__(self, state: State) -> None:
        super().__init__("suite", state, "Run suite", self.run, HINT)
        self.file = PathField([".toml"], description="suite", placeholder="FILE.toml")
        self.baseline = PathField(
            [".json"], description="baseline", placeholder="the originals, or a run's FILE.json"
        )
        self.ask({"suite": self.file, "baseline": self.baseline})
        self.actions["save"] = self._save
        self.lay_out(row("asking", self.file.box, self.baseline.box, self.go), self.activity)

    def run(self) -> Future[Suite]:
        """What the button does. It measures with the provider and the scheduler of the Measure panel."""
        file, baseline = self.file.place, self.baseline.place

        def work(request: Request, progress: Progress) -> Suite:
            if not file:
                raise WorkbenchError('Name a TOML file. The shortest is: models = ["sample:detector"]')
            setup = request.setup
            return suite(
                on_this_machine(file),
                on_this_machine(baseline) or None,
                provider=setup.provider,
                scheduler=setup.scheduler,
                progress=progress,
            )

        return self.start(work)

    def render(self, result: Suite, theme: str) -> Markup:
        saving = (action(".link.download", ("save", kind), label) for kind, label in DOWNLOADS.items())
        copy = tag("button.link.copy", "Copy", type="button")
        markdown = tag("pre", result.to_markdown())
        return join(
            tag("div.downloads", *saving),
            document_markup(result.describe()),
            tag("details", tag("summary", "As Markdown"), tag("div.script", tag("h4"), copy, markdown)),
            tag("figure", image(result.plot(theme), "Each new rate over its old one")),
        )

    def _save(self, suffix: str) -> None:
        if self.result:
            self.page.download(f"{self.result.name}{suffix}", [self.result.as_file(suffix).encode()])
