"""GLUE (Wang et al. 2019), from the Hub or from its TSV folders."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import describe
from harness.tasks.task import Inputs, Split, Task
from reports.errors import InputError

HUB_NAME = "nyu-mll/glue"


@dataclass(frozen=True, kw_only=True)
class GlueTask(Task):
    """A GLUE task. Its title is its folder's name, and its labels are the Hub's."""

    hub_texts: tuple[str, ...] = ("sentence1", "sentence2")
    tsv_texts: tuple[str, ...] = ("sentence1", "sentence2")
    tsv_label: str = "label"
    tsv_header: tuple[str, ...] = ()
    """The columns of files that come without a header."""
    tsv_numbered: bool = False
    """Whether the files give a class as its number."""


ENTAILMENT = ("entailment", "not_entailment")
TASKS = (
    GlueTask(
        name="mnli",
        title="MNLI",
        metric="accuracy",
        published_train_rows=392_702,
        labels=("entailment", "neutral", "contradiction"),
        splits=("matched", "mismatched"),
        hub_texts=("premise", "hypothesis"),
        tsv_label="gold_label",
    ),
    GlueTask(
        name="mrpc",
        title="MRPC",
        metric="f1",
        published_train_rows=3_668,
        labels=("not_equivalent", "equivalent"),
        tsv_texts=("#1 String", "#2 String"),
        tsv_label="Quality",
        tsv_numbered=True,
    ),
    GlueTask(
        name="qnli",
        title="QNLI",
        metric="accuracy",
        published_train_rows=104_743,
        labels=ENTAILMENT,
        hub_texts=("question", "sentence"),
        tsv_texts=("question", "sentence"),
    ),
    GlueTask(
        name="qqp",
        title="QQP",
        metric="f1",
        published_train_rows=363_846,
        labels=("not_duplicate", "duplicate"),
        hub_texts=("question1", "question2"),
        tsv_texts=("question1", "question2"),
        tsv_label="is_duplicate",
        tsv_numbered=True,
    ),
    GlueTask(name="rte", title="RTE", metric="accuracy", published_train_rows=2_490, labels=ENTAILMENT),
    GlueTask(
        name="sst2",
        title="SST-2",
        metric="accuracy",
        published_train_rows=67_349,
        labels=("negative", "positive"),
        hub_texts=("sentence",),
        tsv_texts=("sentence",),
        tsv_numbered=True,
        note="Its training rows are overlapping phrases, half as long as its dev sentences, "
        "so whatever is chosen on its holdout is flattered.",
    ),
    GlueTask(
        name="cola",
        title="CoLA",
        metric="matthews",
        published_train_rows=8_551,
        labels=("unacceptable", "acceptable"),
        hub_texts=("sentence",),
        tsv_texts=("sentence",),
        tsv_numbered=True,
        tsv_header=("source", "label", "mark", "sentence"),
    ),
    GlueTask(name="stsb", title="STS-B", metric="spearman", published_train_rows=5_749, labels=(), tsv_label="score"),
)


def _from_hub(name: str) -> Any:
    import datasets

    try:
        return datasets.load_dataset(HUB_NAME, name)
    except Exception as error:  # datasets, the Hub's client and its HTTP library share no base class
        raise InputError(
            f"Can't get {name} from the data set {HUB_NAME!r} ({describe(error)}). Check the connection, "
            "or point --data-dir or BENCH_DATA_DIR at GLUE's TSV folders."
        ) from error


def read_hub(task: GlueTask) -> dict[str, Split]:
    """The training split and the scored splits, through `datasets`."""
    parts = _from_hub(task.name)
    splits = {}
    for split in ("train", *task.splits):
        name = {"train": "train", "dev": "validation"}.get(split, f"validation_{split}")
        where, frame = f"{HUB_NAME} {task.name} {name}", parts[name].to_pandas()
        _columns(where, list(frame.columns), (*task.hub_texts, "label"))
        # Classes go by name, as their order differs between sources.
        names = dict(enumerate(getattr(parts[name].features["label"], "names", ())))
        labels = [
            _label(task, str(names.get(value, value)), f"{where}, row {row}") for row, value in frame.label.items()
        ]
        splits[split] = _split(where, list(frame[list(task.hub_texts)].itertuples(index=False, name=None)), labels)
    return splits


def read_folder(task: GlueTask, data_dir: Path) -> dict[str, Split]:
    """The training split and the scored splits, from the task's folder in `data_dir`."""
    folder = _folder(data_dir, task.title, task.name)
    return {
        split: read_tsv(task, folder / (f"{split}.tsv" if split in ("train", "dev") else f"dev_{split}.tsv"))
        for split in ("train", *task.splits)
    }


def test_files(task: GlueTask) -> dict[str, str]:
    """The server's name for each of the task's test splits, and GLUE's. MNLI's model also answers the diagnostic."""
    if task.name == "mnli":
        return {"MNLI-m": "test_matched", "MNLI-mm": "test_mismatched", "AX": "diagnostic"}
    return {task.title: "test"}


def read_test(task: GlueTask, name: str, data_dir: Path | None) -> Inputs:
    """The texts of one of `test_files`, in the order of their indices."""
    split = test_files(task)[name]
    if data_dir is None:
        part = _from_hub("ax")["test"] if name == "AX" else _from_hub(task.name)[split]
        where = f"{HUB_NAME} {name}"
        rows = [[str(row["idx"]), *(row[text] for text in task.hub_texts)] for row in part]
    else:
        folder = _folder(data_dir, "diagnostic", "ax") if name == "AX" else _folder(data_dir, task.title, task.name)
        index = "id" if task.name == "qqp" else "index"
        file = folder / f"{split}.tsv"
        where = str(file)
        rows = [cells for _, cells in _cells(file, (), (index, *task.tsv_texts))]
    by_index = {index.strip(): tuple(texts) for index, *texts in rows}
    if not rows or by_index.keys() != set(map(str, range(len(rows)))):
        raise InputError(f"Can't use {where}: its rows must be numbered from 0, each number once.")
    return Inputs([by_index[str(index)] for index in range(len(rows))])


def read_tsv(task: GlueTask, path: Path) -> Split:
    rows = _cells(path, task.tsv_header, (*task.tsv_texts, task.tsv_label))
    texts = [tuple(cells[:-1]) for _, cells in rows]
    labels = [_label(task, cells[-1], where) for where, cells in rows]
    return _split(str(path), texts, labels)


def _folder(data_dir: Path, title: str, name: str) -> Path:
    for path in sorted(data_dir.glob("*/")):
        if path.name.lower() in (title.lower(), name):
            return path
    raise InputError(f"No folder {title} in {data_dir}. --data-dir takes the folder that holds GLUE's tasks.")


def _cells(path: Path, known_header: tuple[str, ...], wanted: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    """Each row's place and wanted cells. Quotation marks are text: with quoting on, an unmatched one swallows rows."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = enumerate(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE), 1)
            rows = [(f"{path}, line {number}", cells) for number, cells in lines if any(cell.strip() for cell in cells)]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"Can't read {path} ({describe(error)}). GLUE's files are tab-separated UTF-8.") from error
    header = list(known_header)
    if rows and not header:
        _, header = rows.pop(0)
    columns = _columns(str(path), header, wanted)
    for where, cells in rows:
        if len(cells) != len(header):
            raise InputError(f"{where} has {len(cells)} tab-separated fields, not {len(header)}. Mend or remove it.")
    return [(where, [cells[column] for column in columns]) for where, cells in rows]


def _columns(where: str, header: list[str], wanted: tuple[str, ...]) -> list[int]:
    names = [name.strip().lower() for name in header]
    for name in wanted:
        count = names.count(name.lower())
        if count != 1:
            found = f"{count} columns" if count else "no column"
            raise InputError(
                f"{where} has {found} {name!r}: its header is {str(header)[:200]}. "
                f"The first row must name the columns {', '.join(wanted)}, with tabs between them."
            )
    return [names.index(name.lower()) for name in wanted]


def _label(task: GlueTask, written: str, where: str) -> float:
    name = written.strip().lower()
    if task.regression:
        try:
            value = float(name)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{where}: the score {written!r} is not a number such as 3.8.")
        return value
    accepted = {label: index for index, label in enumerate(task.labels)}
    if task.tsv_numbered:
        accepted |= {"0": 0, "1": 1}
    if name not in accepted:
        raise InputError(f"{where}: the label {written!r} is not one of {', '.join(accepted)}.")
    return accepted[name]


def _split(where: str, texts: list[tuple[str, ...]], labels: list[float]) -> Split:
    if not texts:
        raise InputError(f"{where} has no rows.")
    return Split(Inputs(texts), np.array(labels), np.arange(len(texts)))
