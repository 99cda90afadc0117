"""`bench predict`: a file's texts through a model, a row at a time."""

import csv
import json
import logging
from collections.abc import Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import Any, TextIO

from harness.deploy.model import Model
from harness.errors import unknown
from harness.tasks.sources import open_table, stream_texts
from harness.tasks.spec import DataSpec
from reports.errors import InputError
from reports.files import check_writable
from reports.markup import spreadsheet_text
from reports.ownership import check_own

log = logging.getLogger(__name__)
COLUMNS = ("row", "label", "confidence", "exit", "cut")
SEPARATORS = {"csv": ",", "tsv": "\t"}
FORMATS = (*SEPARATORS, "jsonl")
EXTENSIONS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
OTHER_EXTENSIONS = (".json", ".parquet", ".xlsx", ".xlsm", ".xls", ".gz", ".zip")
"""Of formats that aren't written."""
ANSWERS = rb'row([,\t])label\1confidence\1exit\1cut(\1|\n)|\{"row": \d+, "label": .*, "exit": \d+, "cut": .*\}\n'
"""How a file of answers begins."""


def predict_file(
    model: Model, file: Path | str, *, keep: Sequence[str] = (), **reading: Any
) -> Iterator[dict[str, Any]]:
    """For each row of a file or Hub data set: its number as `row`, a `Prediction`'s fields, and the `keep` columns.

    Args:
        keep: Columns to pass through. One that has the name of an answer's field is given as `input_NAME`.
        reading: `DataSpec`'s fields, such as `text` and `encoding`. An export knows its text columns.
    """
    spec = _spec(model, reading)
    kept_names = [_kept_name(column) for column in keep]
    if model.manifest and not reading.get("text"):
        log.info("Reading the texts from %s, as the export says. --text names other columns.", " and ".join(spec.text))
    rows, ahead = tee(stream_texts(str(file), spec, keep))
    answers = model.predict(texts for _, texts, _ in ahead)
    count = cut = 0
    for (number, _, kept), answer in zip(rows, answers, strict=True):
        count += 1
        if answer.cut:
            cut += 1
        yield {"row": number, **vars(answer), **dict(zip(kept_names, kept, strict=True))}
    if not count:
        raise InputError(f"{file} has no rows below its header.")
    log.info("%s rows answered; %s were cut at the model's maximum length.", f"{count:,}", f"{cut:,}")


def _spec(model: Model, reading: dict[str, Any]) -> DataSpec:
    usual = {"text": model.manifest.text_columns} if model.manifest else {}
    return DataSpec.parse(usual | {key: value for key, value in reading.items() if value}, "setting")


def _kept_name(column: str) -> str:
    return f"input_{column}" if column.lower() in COLUMNS else column


def format_of(out: Path | None, asked: str | None) -> str:
    """The one that the file's extension names, which `asked` must not contradict."""
    if asked and asked not in FORMATS:
        raise unknown("format", asked, FORMATS)
    extension = out.suffix.lower() if out else ""
    if extension in EXTENSIONS:
        named = EXTENSIONS[extension]
        if asked not in (None, named):
            raise InputError(f"{out} is named as {named}, but --format is {asked}. Change one of them.")
        return named
    if extension in ("", ".txt") or (asked and extension not in OTHER_EXTENSIONS):
        return asked or "csv"
    raise InputError(f"Answers aren't written as {extension}. Give an --out that ends in .csv, .tsv or .jsonl.")


def check_answers_file(out: Path, model: Model, file: str, keep: Sequence[str], reading: dict[str, Any]) -> None:
    """Fail now unless `out` is new, or holds earlier answers to which nobody has added a column."""
    check_own([out], [file], form=ANSWERS)
    check_writable(out.parent, "--out")
    added = [name for name in _columns(out)[len(COLUMNS) :] if name not in map(_kept_name, keep)]
    if not added:
        return
    with open_table(file, _spec(model, reading)) as table:
        passable = {_kept_name(name).lower() for name in table.header.names}
    for name in added:
        if name.lower() not in passable:
            raise InputError(f"{out} has a column {name!r}, which would be lost. Move it, or give another --out.")


def _columns(answers: Path) -> list[str]:
    """Of an earlier file of answers, if there is one."""
    if not answers.exists():
        return []
    with answers.open(encoding="utf-8", errors="replace", newline="") as stream:
        line = stream.readline()
    if line.startswith("{"):
        return list(json.loads(line))
    return next(csv.reader([line], delimiter="\t" if line.startswith("row\t") else ","))


def write_predictions(rows: Iterator[dict[str, Any]], stream: TextIO, form: str) -> None:
    """As `csv` or `tsv`; or as `jsonl`, which keeps every value just as it is."""
    if form == "jsonl":
        stream.writelines(json.dumps(row) + "\n" for row in rows)
        return
    writer = csv.writer(stream, delimiter=SEPARATORS[form], lineterminator="\n")
    for index, row in enumerate(rows):
        if index == 0:
            writer.writerow(map(spreadsheet_text, row.keys()))
        writer.writerow(spreadsheet_text(_cell(value)) for value in row.values())


def _cell(value: Any) -> Any:
    """Several labels as `a;b`, unless a name has that mark in it."""
    if not isinstance(value, tuple):
        return value
    return json.dumps(value, ensure_ascii=False) if any(";" in name for name in value) else ";".join(value)
