"""The commands that list what there is."""

import json
from typing import Annotated

import typer

import harness
from harness.cli.parts import command, option


def methods(
    as_json: Annotated[bool, option("Print JSON, with each option's schema.", None, "--json")] = False,
) -> None:
    """List the methods and their options."""
    with command():
        described = [kind.describe() for kind in harness.registered_methods().values()]
        if as_json:
            typer.echo(json.dumps(described, indent=1))
            return
        for method in described:
            defaults = (f"{name}={json.dumps(schema.get('default'))}" for name, schema in method["options"].items())
            typer.echo(f"{method['name']}: {method['summary']}\n    {', '.join(defaults)}")


def tasks() -> None:
    """List the tasks."""
    from tabulate import tabulate

    lines = [
        (task.name, task.title, task.metric, ", ".join(task.splits), ", ".join(task.labels) or "(regression)")
        for task in harness.TASKS.values()
    ]
    typer.echo(tabulate(lines, ("name", "title", "metric", "splits", "labels")))


COMMANDS = methods, tasks
