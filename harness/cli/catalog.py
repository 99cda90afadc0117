"""The commands that list the methods and tasks, and check a method."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

import harness
from harness.cli.exit_codes import FAILED_JOBS, command
from harness.cli.flags import ConfigFile, Options, Plugins, Verbose, assignments, settings_file, switch


def methods(
    as_json: Annotated[bool, switch("Print JSON, with each option's schema.", "--json")] = False,
    plugins: Plugins = None,
    config: ConfigFile = None,
) -> None:
    """List the methods and their options."""
    with command():
        described = [kind.describe() for kind in harness.registered_methods(_plugins(config, plugins)).values()]
        if as_json:
            typer.echo(json.dumps(described, indent=1))
            return
        for method in described:
            defaults = (f"{name}={json.dumps(schema.get('default'))}" for name, schema in method["options"].items())
            family = f" ({method['family']})" if method["family"] else ""
            typer.echo(f"{method['name']}{family}: {method['summary']}\n    {', '.join(defaults)}")


def tasks() -> None:
    """List the tasks."""
    from tabulate import tabulate

    lines = [
        (task.name, task.title, task.metric, ", ".join(task.splits), ", ".join(task.labels) or "(regression)")
        for task in harness.TASKS.values()
    ]
    typer.echo(tabulate(lines, ("name", "title", "metric", "splits", "labels")))


def verify(
    method: Annotated[str, typer.Argument(help="A method's name.", metavar="METHOD")],
    plugins: Plugins = None,
    options: Options = None,
    family: Annotated[Literal["bert", "modernbert"], typer.Option(help="That of the tiny backbone.")] = "bert",
    config: ConfigFile = None,
    verbose: Verbose = False,
) -> None:
    """Hold a method to the contract that the built-in ones keep, on tiny random models."""
    with command(verbose):
        checks = harness.verify_method(
            method, plugins=_plugins(config, plugins), options=assignments(options or []), family=family
        )
        for name, fault in checks.items():
            typer.echo(f"FAILED  {name}: {fault}" if fault else f"ok      {name}")
    if any(checks.values()):
        raise typer.Exit(FAILED_JOBS)


def _plugins(config: Path | None, given: list[Path] | None) -> list[Path]:
    from harness.sweep.config_layers import read_settings

    file = settings_file(config)
    settings = read_settings(file) if file else {}
    return [*settings.get("plugins", ()), *(given or ())]


COMMANDS = methods, verify, tasks
