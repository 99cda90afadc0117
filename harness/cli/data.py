"""The command that shows a user's own data, and the flags that say how to read it."""

import json
from dataclasses import dataclass
from typing import Annotated

import typer

import harness
from harness.cli.exit_codes import command
from harness.cli.flags import AsJson, FlagGroup, option

EvalSource = Annotated[str | None, option("The rows to score: a file, or hub:NAME:SPLIT.", "FILE", "--eval")]


@dataclass(frozen=True, kw_only=True)
class TextFlags(FlagGroup):
    """How to read the texts of a file."""

    text: Annotated[
        list[str] | None,
        option("The column of the texts: its name, or its number from 0. Twice for pairs.", "COL", "--text"),
    ] = None
    encoding: Annotated[str | None, option("A text file's encoding. Default: utf-8.", "NAME", "--encoding")] = None
    separator: Annotated[
        str | None, option("Between cells: a character, or tab. Default: the file's.", "CHAR", "--separator")
    ] = None
    quoting: Annotated[
        str | None,
        option("Whether quotation marks enclose cells (csv) or are text (none).", "auto|csv|none", "--quoting"),
    ] = None
    sheet: Annotated[str | None, option("The sheet of a workbook that has several.", "NAME", "--sheet")] = None


@dataclass(frozen=True, kw_only=True)
class DataFlags(FlagGroup):
    """How to read and score labelled rows. The fields are `DataSpec`'s."""

    texts: TextFlags
    label: Annotated[
        str | None, option("The column of the labels: its name, or its number from 0.", "COL", "--label")
    ] = None
    label_separator: Annotated[
        str | None, option("Between several labels in a cell. Default: the cells' own.", "TEXT", "--label-separator")
    ] = None
    label_columns: Annotated[
        str | None, option("For several labels: a column of 0 and 1 for each.", "COL,COL", "--label-columns")
    ] = None
    metric: Annotated[
        str | None,
        option(
            "accuracy (default), f1, macro-f1, matthews; micro-f1 for several labels; spearman for scores.",
            "NAME",
            "--metric",
        ),
    ] = None
    positive: Annotated[str | None, option("The class that f1 scores.", "CLASS", "--positive")] = None


def data(
    file: Annotated[str, typer.Argument(help="CSV, TSV, JSON Lines, Parquet, xlsx, or hub:NAME.", metavar="FILE")],
    *,
    eval: EvalSource = None,
    reading: DataFlags,
    as_json: AsJson = False,
) -> None:
    """Show what is read from your data: rows, labels, lengths, duplicates, and overlap with --eval."""
    with command():
        summary = harness.describe_data(file, eval, **reading.given())
        typer.echo(json.dumps(summary.to_dict(), indent=1) if as_json else str(summary))


COMMANDS = (data,)
