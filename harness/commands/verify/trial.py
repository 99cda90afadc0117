"""One method's runs on the demo's rows, and what to tell its author when one fails."""

import csv
import traceback
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from harness.errors import describe
from harness.runtime.exits import Policy
from harness.sweep.config import Config
from harness.sweep.config_layers import load_config
from harness.sweep.evaluation import StoredEvaluation
from harness.sweep.plan import Entry, Plan, plan
from harness.sweep.run import run
from harness.tasks import demo
from harness.tasks.task import Split
from harness.training.evaluation import Outcome
from harness.training.method import Method
from reports.records import Row

ROWS, ROWS_SCORED = 100, 24


class Breach(Exception):
    """What a method does that the contract forbids."""


class Point(NamedTuple):
    """A scored row, with what it takes to run its model."""

    row: Row
    evaluation: StoredEvaluation
    outcome: Outcome

    @property
    def policy(self) -> Policy | None:
        return self.evaluation.trace().policy(self.evaluation.rule, self.outcome.knob)


@dataclass(frozen=True)
class Trial:
    """One method, run on the demo's rows."""

    method: type[Method]
    settings: dict[str, Any]
    folder: Path
    splits: dict[str, Split] = field(default_factory=demo.generate)
    timed: bool = True

    @cached_property
    def rows(self) -> list[Row]:
        """Those of the first run, which lies in `run`."""
        return self.run("run", timing=self.timed)

    @property
    def scored(self) -> list[Row]:
        return [row for row in self.rows if row.score is not None]

    @cached_property
    def plan(self) -> Plan:
        """Of the first run."""
        return plan(self._config("run"))

    @cached_property
    def points(self) -> list[Point]:
        """Of the first run: one for each model that has stages to run."""
        by_model = {row.model_key: row for row in self.scored if row.exit_counts}
        found = []
        for row in by_model.values():
            entry = entry_for(self.plan, row)
            evaluation = self.plan.evaluation(entry, row.split)
            found.append(Point(row, evaluation, entry.method.evaluate(evaluation)))
        return found

    def run(self, name: str, **changes: Any) -> list[Row]:
        """The method's rows in a run with those changes. None may fail."""
        config = self._config(name, **changes)
        rows = [row for row in run(config).rows if row.method == self.method.name]
        for row in rows:
            if row.status == "failed":
                raise Breach(f"it failed at {row.target:g}x: {self._cause(config, row)}")
        return rows

    def with_several_labels(self) -> "Trial":
        """A smaller one, in which a text has a label if it is positive, and another if it is long."""
        splits = {}
        for name, split in self.splits.items():
            lengths = np.array([len(text) for (text,) in split.inputs.texts])
            cells = np.char.add(np.where(split.labels, "good;", ""), np.where(lengths > np.median(lengths), "long", ""))
            splits[name] = replace(split, labels=cells)
        sizes = {"metric": "micro-f1", "max_train": 16, "max_eval": ROWS_SCORED, "speedups": [2]}
        return Trial(self.method, self.settings | sizes, self.folder / "several", splits, timed=False)

    def labels(self, split: str) -> np.ndarray:
        return self.splits[split].labels[:ROWS]

    def file(self, split: str, run: str, labels: np.ndarray | None = None) -> Path:
        """The first rows of a split of the demo as a user's file for that run, with other labels if given."""
        texts = [text for (text,) in self.splits[split].inputs.texts[:ROWS]]
        labels = self.labels(split) if labels is None else labels
        file = self.folder / "data" / run / f"{split}.csv"
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([("text", "label"), *zip(texts, labels, strict=True)])
        return file

    def explain(self, error: Exception) -> str:
        """The error in one line, with the last place in the method's own code that it passed."""
        package = _package(self.method.__module__)
        place = ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            if _package(frame.f_globals.get("__name__", "")) == package:
                place = f" ({Path(frame.f_code.co_filename).name}, line {line}, in {frame.f_code.co_name})"
        return describe(error) + place

    def _cause(self, config: Config, row: Row) -> str:
        """A row keeps only its error's message. So its work is done again, to see where that is raised."""
        work = plan(config)
        entry = entry_for(work, row)
        try:
            entry.raise_problem({})
            evaluation = work.evaluation(entry, row.split)
            for node in evaluation.node.lineage():
                node.train(work.store)
            entry.method.evaluate(evaluation)
        except Exception as error:  # a plugin is anybody's code
            return self.explain(error)
        return row.reason

    def _config(self, name: str, **changes: Any) -> Config:
        usual: dict[str, Any] = {
            "methods": [self.method.name],
            "out": self.folder / name,
            "train": self.file("train", "run"),
            "eval": self.file("dev", "run"),
        }
        return load_config(**self.settings | usual | changes)


def entry_for(work: Plan, row: Row) -> Entry:
    """In a plan of one task and seed."""
    [entries] = work.entries.values()
    return next(entry for entry in entries if entry.method.name == row.method and entry.target == row.target)


def _package(module: str) -> str:
    return module.partition(".")[0]
