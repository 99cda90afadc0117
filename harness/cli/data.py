"""The command that shows a user's own data, and the flags that say how to read it."""

import json
from typing import Annotated

import typer

from harness.cli.common import command, option

EvalSource = Annotated[str | None, option("The rows to score: a file, or hub:NAME:SPLIT.", "FILE", "--eval")]
Text = Annotated[
    list[str] | None,
    option("The column of the texts: its name, or its number from 0. Twice for pairs.", "COL", "--text"),
]
Label = Annotated[str | None, option("The column of the labels: its name, or its number from 0.", "COL", "--label")]
MetricName = Annotated[
    str | None, option("accuracy (the default), f1, macro-f1, matthews, or spearman for scores.", "NAME", "--metric")
]
Positive = Annotated[str | None, option("The class that f1 scores.", "CLASS", "--positive")]
Encoding = Annotated[str | None, option("A text file's encoding. Default: utf-8.", "NAME", "--encoding")]
Separator = Annotated[
    str | None, option("Between cells: a character, or tab. Default: the file's.", "CHAR", "--separator")
]
Quoting = Annotated[
    str | None, option("Whether quotation marks enclose cells (csv) or are text (none).", "auto|csv|none", "--quoting")
]
Sheet = Annotated[str | None, option("The sheet of a workbook that has several.", "NAME", "--sheet")]


def data(
    file: Annotated[str, typer.Argument(help="CSV, TSV, JSON Lines, Parquet, xlsx, or hub:NAME.", metavar="FILE")],
    eval: EvalSource = None,
    text: Text = None,
    label: Label = None,
    metric: MetricName = None,
    positive: Positive = None,
    encoding: Encoding = None,
    separator: Separator = None,
    quoting: Quoting = None,
    sheet: Sheet = None,
    as_json: Annotated[bool, option("Print JSON.", None, "--json")] = False,
) -> None:
    """Show what is read from your data: rows, labels, lengths, duplicates, and overlap with --eval."""
    from harness.tasks.summary import describe_data

    fields = {
        "text": text,
        "label": label,
        "metric": metric,
        "positive": positive,
        "encoding": encoding,
        "separator": separator,
        "quoting": quoting,
        "sheet": sheet,
    }
    with command():
        summary = describe_data(file, eval, **{name: value for name, value in fields.items() if value is not None})
        typer.echo(json.dumps(summary.to_dict(), indent=1) if as_json else str(summary))


COMMANDS = (data,)
