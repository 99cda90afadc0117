"""What stands under each table: how its figures were made, and every way in which they could mislead."""

import math
from collections.abc import Sequence

from reports.footing import footing_notes, per_task
from reports.merge import Merged
from reports.metrics import METRICS, TARGET_TOLERANCE
from reports.records import CLOCKS, Row, TaskRecord, at_target
from reports.timings import NOISY, TOLERANCE, TimedModel

MISSED_MARK = "†"
AVERAGE_NOTE = (
    "Average is the plain mean of the paper's seven columns, so MNLI counts twice and F1 is mixed with accuracy. It "
    "has the marks of any of them, and is ranked only if all are."
)
UNLEVEL = (
    "The baseline runs whole, in transformers' code, and the others on the {} runtime: their speed-ups include that "
    "runtime's own gain, and are not their methods' alone."
)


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
        *per_task(merged, {task: _clock_note(merged, task) for task in merged.tasks}),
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
        notes += per_task(merged, {task: note(own) for task, own in by_task.items()})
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
    skips = "skips most of a model's last layer, but not of an early exit's, which favours the former."
    return [f"The {runtime} runtime {skips}"] if runtime in ("native", "onnx") else []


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


def seed_notes(merged: Merged) -> list[str]:
    one = "With one seed, intervals and tests cover the sampling of examples only, not the variation between trainings."
    many = "± is the standard deviation over seeds. Intervals and tests cover the sampling of examples and of seeds."
    seeds = {task: {row.seed for row in merged.rows if row.task == task} for task in merged.tasks}
    return per_task(merged, {task: many if len(found) > 1 else one for task, found in seeds.items()})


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
