"""The list of commands."""

import typer

from workbench.cli import (
    calibrate,
    compare,
    diagnose,
    doctor,
    evaluate,
    export,
    generate,
    inspect,
    kernels,
    lab,
    optimize,
    passes,
    profile,
    report,
    roles,
    suite,
    sweep,
    targets,
    tune,
    waterfall,
)

app = typer.Typer(
    help="Rewrite an ONNX model, measure what that did, and export it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command(context_settings={"ignore_unknown_options": True})(lab.lab)
app.command()(inspect.inspect)
app.command()(optimize.optimize)
app.command()(calibrate.calibrate)
app.command()(compare.compare)
app.command()(diagnose.diagnose)
app.command()(profile.profile)
app.command()(waterfall.waterfall)
app.command()(report.report)
app.command()(sweep.sweep)
app.command()(tune.tune)
app.command()(evaluate.evaluate)
app.command()(generate.generate)
app.command()(suite.suite)
app.command()(targets.check)
app.command()(targets.explain_log)
app.command()(targets.parity)
app.command()(passes.passes)
app.command()(export.export)
app.command()(kernels.kernels)
app.command()(doctor.doctor)

for command in app.registered_commands:
    command.callback = command.callback and roles.with_role_option(command.callback)
