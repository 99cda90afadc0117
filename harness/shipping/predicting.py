"""`bench predict`: a file's texts through a model, a row at a time."""

import csv
import json
import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, TextIO

from harness.errors import unknown
from harness.shipping.serving import Model
from harness.tasks.sources import stream_texts
from harness.tasks.spec import DataSpec
from reports.errors import InputError
from reports.markup import spreadsheet_text

log = logging.getLogger(__name__)
COLUMNS = ("row", "label", "confidence", "exit", "cut")


def predict_file(
    model: Model, file: Path | str, *, keep: Sequence[str] = (), **reading: Any
) -> Iterator[dict[str, Any]]:
    """For each row of a file or Hub data set: its number as `row`, a `Prediction`'s fields, and the `keep` columns.

    Args:
        keep: Columns to pass through. One that has the name of an answer's field is given as `input_NAME`.
        reading: `DataSpec`'s fields, such as `text` and `encoding`. An export knows its text columns.
    """
    usual = {"text": model.manifest.text_columns} if model.manifest else {}
    spec = DataSpec.parse(usual | {key: value for key, value in reading.items() if value}, "setting")
    names = [f"input_{name}" if name.lower() in COLUMNS else name for name in keep]
    if usual and not reading.get("text"):
        log.info("Reading the texts from %s, as the export says. --text names other columns.", " and ".join(spec.text))
    rows, ahead = tee(stream_texts(str(file), spec, keep))
    count = cut = 0
    for (number, _, kept), answer in zip(rows, model.predict(texts for _, texts, _ in ahead), strict=True):
        count, cut = count + 1, cut + answer.cut
        yield {"row": number, **vars(answer), **dict(zip(names, kept, strict=True))}
    if not count:
        raise InputError(f"{file} has no rows below its header.")
    log.info("%s rows answered; %s were cut at the model's maximum length.", f"{count:,}", f"{cut:,}")


def write_predictions(rows: Iterator[dict[str, Any]], stream: TextIO, form: str) -> None:
    """As `csv`, or as `jsonl`, which keeps every value just as it is."""
    if form == "jsonl":
        stream.writelines(json.dumps(row) + "\n" for row in rows)
    elif form == "csv":
        first = list(islice(rows, 1))
        lines = chain(first, (row.values() for row in chain(first, rows)))
        csv.writer(stream, lineterminator="\n").writerows(map(spreadsheet_text, line) for line in lines)
    else:
        raise unknown("format", form, ("csv", "jsonl"))
