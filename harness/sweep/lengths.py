"""How many tokens each model reads of a task's texts, and which rows that cuts.

A length is in the keys of what is trained at it, so it goes by the training rows alone, and takes few values.
"""

import sys
from collections.abc import Callable, Sequence

import numpy as np

from harness.models.checkpoint import Checkpoint
from harness.runtime.buckets import power_of_two
from harness.sweep.config import PAPERS_LENGTH
from harness.sweep.graph import Experiment
from harness.tasks.catalog import TaskData
from reports.records import Reading

NO_OUTLIER = 1024
"""No text of up to so many tokens is an outlier."""
OUTLIER_FACTOR, USUAL_SHARE = 4, 0.99
"""An outlier is over 4 times as long as 99% of the texts."""
Reader = Callable[[int], Checkpoint]
"""Gives one model at that length, or at its own limit if that is less."""


def covering(reader: Reader, backbone: Reader, data: TaskData) -> Checkpoint:
    """At the papers' length if the training texts fit in that, for the backbone too; else at the model's limit."""
    models = reader(PAPERS_LENGTH), backbone(PAPERS_LENGTH)
    cut = (model.tokenizer.encode(split.inputs).cut for model in models for split in (data.train, data.holdout))
    return reader(sys.maxsize if any(rows.any() for rows in cut) else PAPERS_LENGTH)


def without_outliers(model: Checkpoint, reader: Reader, data: TaskData) -> Checkpoint:
    """At a length that cuts any outliers. A text is trained on in one pass, so one would set the peak memory."""
    if model.tokenizer.max_length <= NO_OUTLIER:
        return model
    lengths = np.concatenate([model.tokenizer.encode(split.inputs).lengths for split in (data.train, data.holdout)])
    usual = int(np.quantile(lengths, USUAL_SHARE, method="lower"))
    enough = max(power_of_two(OUTLIER_FACTOR * usual), NO_OUTLIER)
    return reader(enough) if lengths.max() > enough else model


def main_reading(experiment: Experiment) -> Reading:
    """The baseline's, with the rows that a backbone of its length cuts."""
    setup = experiment.setup
    length = setup.baseline.tokenizer.max_length
    alike = [model for model in (setup.baseline, setup.backbone) if model.tokenizer.max_length == length]
    return Reading(max_length=length, rows_cut=_rows_cut(alike, experiment.data))


def other_readings(experiment: Experiment) -> dict[str, Reading]:
    """By name, the models that read another length than the baseline."""
    length = experiment.setup.baseline.tokenizer.max_length
    models = dict.fromkeys(model for node in experiment.nodes.values() for model in node.pretrained)
    return {
        model.name: Reading(max_length=model.tokenizer.max_length, rows_cut=_rows_cut([model], experiment.data))
        for model in models
        if model.tokenizer.max_length != length
    }


def _rows_cut(models: Sequence[Checkpoint], data: TaskData) -> dict[str, int]:
    counts = {}
    for name, split in data.used.items():
        cut = [model.tokenizer.encode(split.inputs).cut for model in models]
        counts[name] = int(np.any(cut, axis=0).sum())
    return counts
