"""A row's model at a knob of the user's choice."""

from dataclasses import replace

from harness.clock.workload import Subject
from harness.sweep.stored_run import StoredRun
from reports import metrics
from reports.errors import InputError
from reports.markup import Group, Table
from reports.metrics import METRICS
from reports.records import Row
from reports.vectors import unpack


def at_knob(stored: StoredRun, row: Row, value: float) -> tuple[Subject, list[Table]]:
    """With its figures there, as the row's own are of another knob."""
    subject = stored.subject(row)
    if subject.policy is None:
        raise InputError(f"{row.title} has no knob. Leave out --knob.")
    knob = subject.policy.rule.knob
    if not knob.low <= value <= knob.high or (knob.discrete and not float(value).is_integer()):
        number = "a whole number" if knob.discrete else "a number"
        raise InputError(
            f"--knob is {row.title}'s {knob.name}: {number} from {knob.low:g} to {knob.high:g}, not {value:g}."
        )
    subject = replace(subject, policy=subject.trace.policy(subject.policy.rule, value))
    task, baseline = stored.results.tasks[row.task], stored.baseline_of(row)
    score = metrics.score(task.metric, unpack(task.gold[row.split], row.n_eval), subject.predictions)
    lines = [[f"Score, {METRICS[task.metric]} in %", f"{score:.2f}"]]
    if baseline.score is not None and baseline.mean_flops:
        lines.append(["The baseline's", f"{baseline.score:.2f}"])
        lines.append(["Speed-up in FLOPs", f"{baseline.mean_flops / subject.costs[1].mean():.2f}x"])
    note = (
        f"On {row.n_eval:,} rows of {row.split}. No limit on the drop is certified, and this knob was not timed here."
    )
    return subject, [Table(f"With {knob.name} {value:.6g}", ["", row.task], [Group.plain("", lines)], [note])]
