"""What every table states: data, seeds, preset, models, device and hyper-parameters."""

import re

from reports.merge import Merged
from reports.metrics import METRICS
from reports.records import TABLE1, Row, TaskRecord
from reports.vectors import unpack

OPAQUE = (
    "The baseline runs whole, in transformers' code, and its FLOPs are the matrix products that torch's counter finds."
)
MATCHES = {"layers": "layers", "flops": "FLOPs", "latency": "time at batch 1", "throughput": "time in batches"}
PAPER_BACKBONE = re.compile(r"(google-bert/)?bert-base-uncased")
PAPER_CHECKPOINT = re.compile(r"google/bert_uncased_L-\d+_H-768_A-12")
SAW_GLUE = re.compile(r"all-MiniLM")


def footing_notes(merged: Merged, *, dev: bool = True) -> list[str]:
    notes = [
        _task_note(record, [row for row in merged.rows if row.task == task], dev)
        for task, record in merged.tasks.items()
    ]
    notes += per_task(merged, {task: _pool_note(merged, task) for task in merged.tasks})
    notes += per_task(merged, {task: _settings_note(record) for task, record in merged.tasks.items()})
    notes += per_task(merged, {task: _tuning_note(merged, task) for task in merged.tasks})
    notes += per_task(merged, {task: _opaque_note(record) for task, record in merged.tasks.items()})
    titles: dict[str, dict[str, None]] = {}
    for row in merged.rows:
        titles.setdefault(row.note, {})[row.title] = None
    for row in merged.rows:
        if row.note:
            notes.append(f"{', '.join(titles[row.note])}: {row.note}")
        others = [name for name in row.checkpoints if not PAPER_CHECKPOINT.fullmatch(name)]
        unlike = ", which is not the paper's checkpoint" if row.method in TABLE1 else ""
        notes += [f"{row.title} uses {name}{unlike}." for name in others]
        record = merged.tasks[row.task]
        glue = record.source != "generated" and not record.own_data
        if glue and any(map(SAW_GLUE.search, (record.backbone, record.baseline, *row.checkpoints))):
            notes.append("The MiniLM sentence encoders were trained on NLI and Quora pairs: publish no such score.")
    return notes


def per_task(merged: Merged, notes: dict[str, str]) -> list[str]:
    """Each note once, with its tasks' names unless it holds for all."""
    titles: dict[str, list[str]] = {}
    for task, note in notes.items():
        titles.setdefault(note, []).append(merged.tasks[task].title)
    return [note if len(titles) == 1 else f"{', '.join(names)}. {note}" for note, names in titles.items() if note]


def _task_note(record: TaskRecord, rows: list[Row], dev: bool) -> str:
    used, available = record.conditions.rows, record.rows_available
    scored = " and ".join(f"{used[split]:,} of {available[split]:,} {split}" for split in available if split != "train")
    seeds = sorted({row.seed for row in rows})
    over = f"seed {seeds[0]}" if len(seeds) == 1 else f"mean of seeds {', '.join(map(str, seeds))}"
    if "train" not in used:
        how = f" on {scored} rows ({record.source}); nothing was trained"
    else:
        trained = f"trained on {used['train']:,} of {available['train']:,} rows ({record.source})"
        kind = "" if record.own_data else " (development set, not test)"
        how = f" on {scored} rows{kind}; {trained}; {over}" if dev else f"; {trained}"
    metric = METRICS[record.metric] + (f" of {record.labels[1]!r}" if record.own_data and record.metric == "f1" else "")
    cut = _cut_rows(record.rows_cut)
    cut = cut and f"; {cut} rows were cut at {record.conditions.max_length} tokens"
    for model, reading in record.other_readings.items():
        cut += (
            f"; {model} reads at most {reading.max_length} tokens, which cut {_cut_rows(reading.rows_cut) or 'no'} rows"
        )
    constant = _constant_note(record) if dev else ""
    return f"{record.title}: {metric}{how}{cut}.{constant}{_threshold_note(record)} {record.note}".strip()


def _threshold_note(record: TaskRecord) -> str:
    if not record.several_labels:
        return ""
    thresholds = "by thresholds that were set on the holdout"
    if "train" not in record.conditions.rows:
        thresholds = "where the model's logit is above 0"
    elif record.given_baseline:
        thresholds += ", but at 0.5 from the baseline's own output layer"
    return f" A text gets any number of the {len(record.labels):,} labels, {thresholds}."


def _cut_rows(rows_cut: dict[str, int]) -> str:
    return " and ".join(f"{count:,} {split}" for split, count in rows_cut.items() if count)


def _constant_note(record: TaskRecord) -> str:
    """F1 can be high for a model that has learnt nothing, and one that is all but collapsed has no mark."""
    if record.metric != "f1":
        return ""
    split, gold = next(iter(record.gold.items()))
    share = float(unpack(gold, record.conditions.rows[split]).mean())
    return f" Always answering {record.labels[1]!r} scores {200 * share / (1 + share):.1f}."


def _pool_note(merged: Merged, task: str) -> str:
    pool = merged.tasks[task].unlabelled
    if pool is None:
        return ""
    users = dict.fromkeys(row.title for row in merged.rows if row.task == task and row.used_unlabelled)
    return f"{pool} Trained on them: {', '.join(users) or 'no method here'}."


def _settings_note(record: TaskRecord) -> str:
    conditions = record.conditions
    limits = f"at most {conditions.max_length} tokens; {conditions.precision} on {conditions.hardware}"
    if "train" not in conditions.rows:
        return f"Model {record.backbone}, as it stands; {limits}."
    backbone = record.backbone + ("" if PAPER_BACKBONE.fullmatch(record.backbone) else " (not the paper's)")
    if conditions.pooling == "mean":
        backbone += ", pooled by the mean"
    if record.baseline:
        backbone += f"; baseline {record.baseline}, a fine-tuned classifier as it stands"
    elif record.given_baseline:
        backbone += ", a fine-tuned classifier that is the baseline as it stands"
    inputs = "the holdout, beforehand" if conditions.calibrate == "holdout" else "the scored inputs, without labels"
    changed = f"; changed by the user: {', '.join(record.changed_options)}" if record.changed_options else ""
    return (
        f"Preset {conditions.preset}; backbone {backbone}; {limits}. Speed-ups are in {MATCHES[conditions.match]}; "
        f"knobs are set on {inputs}. Hyper-parameters: {record.recipe_source}{changed}."
    )


def _tuning_note(merged: Merged, task: str) -> str:
    budgets: dict[int, dict[str, None]] = {}
    for row in (row for row in merged.rows if row.task == task and row.score is not None):
        budgets.setdefault(row.tuning_trials, {})[row.title] = None
    if len(budgets) > 1:
        return f"Unequal tuning, in trials: {'; '.join(f'{n} for ' + ', '.join(who) for n, who in budgets.items())}."
    return "".join(f"Every method was tuned on the holdout, with a budget of {n} trials." for n in budgets if n)


def _opaque_note(record: TaskRecord) -> str:
    if not record.conditions.opaque_baseline:
        return ""
    if "train" not in record.conditions.rows:
        return OPAQUE
    return f"{OPAQUE} So that no runtime's gain passes for a method's, every row is timed on transformers' layers."
