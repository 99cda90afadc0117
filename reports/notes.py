"""What stands under each table: how its figures were made, and every way in which they could mislead."""

import math
import re
from collections.abc import Sequence

from reports.merge import Merged
from reports.metrics import TARGET_TOLERANCE
from reports.records import CLOCKS, TABLE1, Row, TaskRecord, at_target
from reports.timings import NOISY, TOLERANCE, TimedModel
from reports.vectors import unpack

MISSED_MARK = "†"
AVERAGE_NOTE = (
    "Average is the plain mean of the paper's seven columns, so MNLI counts twice and F1 is mixed with accuracy. It "
    "has the marks of any of them, and is ranked only if all are."
)
OPAQUE = (
    "The baseline runs whole, in transformers' code, and its FLOPs are the matrix products that torch's counter finds."
)
UNLEVEL = (
    "The baseline runs whole, in transformers' code, and the others on the {} runtime: their speed-ups include that "
    "runtime's own gain, and are not their methods' alone."
)
METRICS = {
    "accuracy": "accuracy",
    "f1": "F1",
    "micro-f1": "micro-F1",
    "macro-f1": "macro-F1",
    "matthews": "Matthews correlation",
    "spearman": "Spearman correlation",
}
MATCHES = {"layers": "layers", "flops": "FLOPs", "latency": "time at batch 1", "throughput": "time in batches"}
PAPER_BACKBONE = re.compile(r"(google-bert/)?bert-base-uncased")
PAPER_CHECKPOINT = re.compile(r"google/bert_uncased_L-\d+_H-768_A-12")
SAW_GLUE = re.compile(r"all-MiniLM")


def score_notes(merged: Merged) -> list[str]:
    rows = merged.rows
    notes = [
        "Bold is the best score at a target, and each that a paired test can't tell from it (two-sided, 5%, "
        "Holm-corrected), among the methods that are at least that fast and not collapsed.",
        *seed_notes(merged),
    ]
    notes += mark_notes(rows)
    notes += [f"{_name(merged, row)} {row.status}: {row.reason.rstrip('.')}." for row in rows if row.score is None]
    notes += fixed_notes(merged)
    notes += width_notes([row for row in rows if row.match == "layers"])
    notes += path_notes([(_name(merged, row), row) for row in rows if row.match in CLOCKS])
    return list(dict.fromkeys(notes + footing_notes(merged)))


def interval_notes(merged: Merged) -> list[str]:
    method = (
        "Differences are in points, and paired by example and seed. The intervals are not corrected for their number. "
        "Kept is the score as a share of the baseline's."
    )
    return list(dict.fromkeys([method, *mark_notes(merged.rows), *seed_notes(merged), *footing_notes(merged)]))


def cost_notes(merged: Merged) -> list[str]:
    rows = merged.rows
    notes = [
        "Each speed-up is the baseline's total over the method's total. FLOPs count unpadded lengths, heads and every "
        "model run. Training time includes all that a method needs, such as its teacher. MB is the stored model, "
        "in float32 unless it is int8 or sparse.",
        *_per_task(merged, {task: _clock_note(merged, task) for task in merged.tasks}),
        *(note for record in merged.tasks.values() for note in runtime_notes(_timed_on(record))),
        *path_notes([(_name(merged, row), row) for row in rows]),
        *width_notes(rows),
    ]
    notes += [
        f"{_name(merged, row)} ({row.split}): rounding changed the exit or prediction of {row.disagreements} of the "
        "examples that were run for real."
        for row in rows
        if row.disagreements
    ]
    by_task = {task: [row for row in rows if row.task == task] for task in merged.tasks}
    for note in (_elsewhere_note, _timed_apart_note):
        notes += _per_task(merged, {task: note(own) for task, own in by_task.items()})
    return list(dict.fromkeys(notes + footing_notes(merged)))


def mark_notes(rows: list[Row]) -> list[str]:
    misses = [row for row in rows if row.status == "missed"]
    limits = (TOLERANCE if row.match in CLOCKS else TARGET_TOLERANCE for row in misses)
    notes = [f"{MISSED_MARK} More than {limit:.0%} from the target." for limit in limits]
    for row in misses:
        _, _, why = row.reason.partition("; ")
        if why:
            notes.append(f"{MISSED_MARK} {row.title}: {why}.")
    if any(row.collapsed for row in rows):
        notes.append("Collapsed: one answer takes at least 98% of the predictions. Such a score is not ranked.")
    return list(dict.fromkeys(notes))


def metric_label(metric: str) -> str:
    return f"{METRICS[metric][0].upper()}{METRICS[metric][1:]}, %"


def noise_note(noise: float) -> str:
    verdict = "The machine was noisy: the" if noise > NOISY else "The"
    return f"{verdict} baseline's time for the same work varied by {noise:.1%} (one standard deviation)."


def runtime_notes(runtime: str) -> list[str]:
    skips = "The onnx runtime skips most of a model's last layer, but not of an early exit's, which favours the former."
    return [skips] if runtime == "onnx" else []


def path_notes(named: Sequence[tuple[str, Row | TimedModel]]) -> list[str]:
    """Which of the packed runtime's two paths was timed on a GPU."""
    eager: dict[str, dict[str, None]] = {}
    for name, record in named:
        if record.gpu_path == "eager":
            eager.setdefault(record.eager_reason.rstrip("."), {})[name] = None
    notes = [f"Timed on the eager path, without CUDA graphs: {', '.join(who)}. {why}." for why, who in eager.items()]
    if any(record.gpu_path == "graphs" for _, record in named):
        notes.append(
            f"{'The others were timed' if eager else 'Timed'} as CUDA graphs, with a round trip to the host at each "
            "stage. They skip most of a model's last layer, but not of an early exit's, which favours the former."
        )
    return notes


def clock_margin(row: Row, speedup: str) -> float:
    """The longer side of a speed-up's 95% interval, as a share of it; 0 for one that is counted."""
    high = getattr(row, f"{speedup}_high", None)
    return 0 if high is None else high / getattr(row, speedup) - 1


def _name(merged: Merged, row: Row) -> str:
    return f"{at_target(row.title, row.method, row.target)} on {merged.tasks[row.task].title}"


def footing_notes(merged: Merged, *, dev: bool = True) -> list[str]:
    """What every table states: data, seeds, preset, models, device and hyper-parameters."""
    notes = [
        _task_note(record, [row for row in merged.rows if row.task == task], dev)
        for task, record in merged.tasks.items()
    ]
    notes += _per_task(merged, {task: _pool_note(merged, task) for task in merged.tasks})
    notes += _per_task(merged, {task: _settings_note(record) for task, record in merged.tasks.items()})
    notes += _per_task(merged, {task: _tuning_note(merged, task) for task in merged.tasks})
    notes += _per_task(merged, {task: _opaque_note(record) for task, record in merged.tasks.items()})
    for row in merged.rows:
        if row.note:
            notes.append(f"{row.title}: {row.note}")
        others = [name for name in row.checkpoints if not PAPER_CHECKPOINT.fullmatch(name)]
        unlike = ", which is not the paper's checkpoint" if row.method in TABLE1 else ""
        notes += [f"{row.title} uses {name}{unlike}." for name in others]
        record = merged.tasks[row.task]
        glue = record.source != "generated" and not record.own_data
        if glue and any(map(SAW_GLUE.search, (record.backbone, record.baseline, *row.checkpoints))):
            notes.append("The MiniLM sentence encoders were trained on NLI and Quora pairs: publish no such score.")
    return notes


def seed_notes(merged: Merged) -> list[str]:
    one = "With one seed, intervals and tests cover the sampling of examples only, not the variation between trainings."
    many = "± is the standard deviation over seeds. Intervals and tests cover the sampling of examples and of seeds."
    seeds = {task: {row.seed for row in merged.rows if row.task == task} for task in merged.tasks}
    return _per_task(merged, {task: many if len(found) > 1 else one for task, found in seeds.items()})


def _pool_note(merged: Merged, task: str) -> str:
    pool = merged.tasks[task].unlabelled
    if pool is None:
        return ""
    users = dict.fromkeys(row.title for row in merged.rows if row.task == task and row.used_unlabelled)
    return f"{pool} Trained on them: {', '.join(users) or 'no method here'}."


def _tuning_note(merged: Merged, task: str) -> str:
    budgets: dict[int, dict[str, None]] = {}
    for row in (row for row in merged.rows if row.task == task and row.score is not None):
        budgets.setdefault(row.tuning_trials, {})[row.title] = None
    if len(budgets) > 1:
        return f"Unequal tuning, in trials: {'; '.join(f'{n} for ' + ', '.join(who) for n, who in budgets.items())}."
    return "".join(f"Every method was tuned on the holdout, with a budget of {n} trials." for n in budgets if n)


def _elsewhere_note(rows: list[Row]) -> str:
    titles = ", ".join(dict.fromkeys(row.title for row in rows if row.trained_elsewhere))
    return titles and f"Trained, at least in part, on other hardware or threads: {titles}."


def _timed_apart_note(rows: list[Row]) -> str:
    """Where the rows of one split and seed imply different times for the baseline."""
    implied: dict[tuple[str, int], float] = {}
    for row in rows:
        if row.latency_ms and row.speedup_latency:
            baseline_ms = row.latency_ms * row.speedup_latency
            if not math.isclose(baseline_ms, implied.setdefault((row.split, row.seed), baseline_ms)):
                return "Some rows were timed beside another pass of the baseline than that shown: compare their ratios."
    return ""


def _per_task(merged: Merged, notes: dict[str, str]) -> list[str]:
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


def _opaque_note(record: TaskRecord) -> str:
    if not record.conditions.opaque_baseline:
        return ""
    if "train" not in record.conditions.rows:
        return OPAQUE
    return f"{OPAQUE} So that no runtime's gain passes for a method's, every row is timed on transformers' layers."


def _timed_on(record: TaskRecord) -> str:
    return "reference" if record.conditions.opaque_baseline else record.conditions.runtime


def _clock_note(merged: Merged, task: str) -> str:
    conditions = merged.tasks[task].conditions
    if not (rows := [row for row in merged.rows if row.task == task and row.n_timed]):
        return "Not timed."
    counts = " or ".join(map(str, sorted({row.n_timed or 0 for row in rows})))
    widest = max(clock_margin(row, speedup) for row in rows for speedup in ("speedup_latency", "speedup_throughput"))
    fewest = min(row.n_timed or 0 for row in rows)
    batch = min(row.mean_batch or fewest / math.ceil(fewest / conditions.batch_size) for row in rows)
    unsettled = f" The budget ended before every interval was within {TOLERANCE:.0%}: raise timing_seconds."
    return (
        f"Timed on the {_timed_on(merged.tasks[task])} runtime, on {counts} examples a split, in turns with the "
        "baseline, without tokenising. "
        f"Latency is the mean at batch 1; examples per second are in batches of {batch:.0f} on average. "
        f"± is the 95% interval of a measured speed-up, the widest of any seed. "
        f"{noise_note(max(row.clock_noise or 0 for row in rows))}{unsettled if widest > TOLERANCE else ''}"
    )


def fixed_notes(merged: Merged) -> list[str]:
    fixed = [row for row in merged.rows if row.kind == "fixed" and row.score is not None]
    notes = ["A method of one speed has no target, and is not ranked."] * bool(fixed)
    for row in fixed:
        if row.match != merged.tasks[row.task].conditions.match:
            why = "runs no layer" if row.mean_layers == 0 else "was not timed"
            notes.append(f"{row.title} {why}, so its speed-up is in FLOPs.")
    return notes


def width_notes(rows: list[Row]) -> list[str]:
    return [
        f"{row.title} runs a model that is not as wide as the baseline, so its layer count misleads: compare FLOPs."
        for row in rows
        if row.other_width
    ]
