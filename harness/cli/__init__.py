"""The `bench` command: a thin layer over the Python API. Heavy imports wait until a command needs them."""

import typer

from harness.cli import catalog, data, deploy, operations, runs, sweeps
from harness.cli.flags import with_groups

app = typer.Typer(
    help="Compare ways of speeding up BERT-style classifiers: by score, by counted cost and on the clock.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (sweeps, deploy, runs, operations, data, catalog):
    for function in module.COMMANDS:
        app.command()(with_groups(function))
