"""From an operating point to its row: the only place where a scored label is read."""

import logging
import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from harness.device import has_onednn
from harness.errors import verdict
from harness.runtime.choice import Runtime, level_runtime
from harness.sweep.config import Config
from harness.sweep.evaluation import StoredEvaluation, baseline_costs
from harness.sweep.graph import Node
from harness.sweep.plan import Entry, Plan
from harness.tasks.task import Split
from harness.training.evaluation import Outcome
from harness.training.method import Method
from harness.training.static import StaticMethod
from reports import metrics
from reports.errors import DiskFull
from reports.privacy import without_folders
from reports.records import CLOCKS, Curve, Row, RowKind, in_own_units, without_result
from reports.timings import TOLERANCE
from reports.vectors import pack

log = logging.getLogger(__name__)
CURVE_POINTS = 41
IN_FLOATS = "Its integers were multiplied in floating point"
RUN_WHOLE = "{} runs in transformers' code on every runtime, and its FLOPs are the products that torch's counter finds."
NO_LAYERS = 0
"""The width of a stage that has none."""
FAR_SHORT = 0.85
"""Under this share of its target, a method's own limit explains a miss better than noise or a coarse knob does."""


@dataclass(eq=False)
class Point:
    """A scored row, and what it takes to run its predictor again."""

    row: Row
    split: Split
    evaluation: StoredEvaluation
    outcome: Outcome
    shortfall: str

    def judge(self) -> None:
        """Mark a missed target. A wide interval is no excuse: it is the measured speed-up that must be near it."""
        row = self.row
        reached = getattr(row, f"speedup_{row.match}")
        if row.kind == "fixed":
            self.update(match="flops" if reached in (None, math.inf) else row.match)
            return
        if reached is None:
            self.row = without_result(row, "declined", f"it was not timed, so it can't be matched by {row.match}")
            return
        tolerance = TOLERANCE if row.match in CLOCKS else metrics.TARGET_TOLERANCE
        if abs(reached / row.target - 1) <= tolerance:
            return
        reason = f"reached {reached:.3f}x in {row.match}"
        if self.shortfall and reached < max(FAR_SHORT * row.target, 1 + TOLERANCE):
            reason += f"; {self.shortfall}"
        self.update(status="missed", reason=reason)

    def update(self, **values: object) -> None:
        self.row = self.row.model_copy(update=values)

    def save(self, run_folder: Path) -> None:
        """Write each example's id, label, answer and cost, and the whole trace where there is one. No text."""
        arrays = {"ids": self.split.ids, "labels": self.split.labels}
        arrays |= {name: values for name, values in vars(self.outcome).items() if values is not None}
        if self.outcome.exits is not None:
            arrays |= {f"trace_{name}": values for name, values in self.evaluation.trace().arrays.items()}
        if self.row.temperatures and self.evaluation.rule:  # for those of any other knob
            holdout = self.evaluation.node.experiment.data.holdout
            traced = self.evaluation.trace(holdout.inputs).arrays
            arrays |= {"holdout_labels": holdout.labels} | {f"holdout_trace_{name}": traced[name] for name in traced}
        file = run_folder / self.row.trace_file
        file.parent.mkdir(exist_ok=True)
        np.savez_compressed(file, allow_pickle=False, **arrays)


def empty_row(entry: Entry, split: str, config: Config) -> Row:
    """All that is known of a row before it is scored."""
    method, data = entry.method, entry.experiment.data
    lineage = entry.node.lineage() if entry.node else []
    parts, spent = [node.job for node in lineage], config.tuning.get(data.task.name, {})
    base = config.compose[method.name].method if method.name in config.compose else ""
    notes = [job.note for job in (*parts, method) if isinstance(job, Method) and job.note]
    models = [model for node in lineage for model in node.checkpoints.values()]
    setup = entry.experiment.setup
    student = lineage and not setup.baseline_is_backbone and isinstance(method, StaticMethod)
    used = [*models, setup.backbone] if student and not models else models
    notes += [RUN_WHOLE.format(without_folders(model.name)) for model in used if model.opaque]
    return Row(
        task=data.task.name,
        split=split,
        method=method.name,
        target=entry.target,
        match=config.match,
        seed=entry.experiment.seed,
        metric=data.task.metric,
        n_eval=len(data.scored[split]),
        title=method.title,
        tuning_trials=spent.get(method.name, 0) + spent.get(base, 0),
        used_unlabelled=any(node.unlabelled for node in lineage),
        note=" ".join(dict.fromkeys(notes)),
        family=method.family,
        kind=_kind(entry),
        options=method.stored_options(),
        checkpoints={model.name: model.revision for model in models},
    )


def _kind(entry: Entry) -> RowKind:
    if entry.method.name == "baseline":
        return "baseline"
    if entry.method.fixed_speed:
        return "fixed"
    return "dynamic" if entry.method.dynamic(entry.experiment.setup) else "static"


def score_point(row: Row, method: Method, evaluation: StoredEvaluation, split: Split) -> Point:
    """Evaluate a trained method on a split, then score and count."""
    node, store, experiment = evaluation.node, evaluation.store, evaluation.node.experiment
    outcome = method.evaluate(evaluation)
    if not np.shape(outcome.layers) == np.shape(outcome.flops) == np.shape(outcome.logits)[:1] == (row.n_eval,):
        raise ValueError(f"evaluate must give logits, layers and flops for each of the {row.n_eval} examples.")
    outcome = replace(outcome, logits=in_own_units(outcome.logits, experiment.scale))
    labels, predicted = split.labels, experiment.data.task.kind.predictions(outcome.logits)
    baseline = baseline_costs(experiment.setup, evaluation.inputs)
    speedups = {cost: metrics.speedup(baseline[cost], getattr(outcome, cost)) for cost in baseline}
    jobs = [store.entry(needed.key) for needed in node.lineage()]
    stored = jobs[-1]  # a lineage ends in the job itself
    point = Point(row, split, evaluation, outcome, method.shortfall)
    point.update(
        score=metrics.score(experiment.data.task.metric, labels, predicted),
        predictions=pack(predicted),
        collapsed=metrics.collapsed(labels, predicted),
        train_seconds=sum(job["seconds"] for job in jobs),
        trained_elsewhere=any(job["hardware"] != experiment.device.hardware for job in jobs),
        speedup_layers=speedups["layers"],
        speedup_flops=speedups["flops"],
        mean_layers=float(np.mean(outcome.layers)),
        mean_flops=float(np.mean(outcome.flops)),
        knob_name=evaluation.rule.knob.name if evaluation.rule else None,
        knob=outcome.knob,
        exit_counts=None if outcome.exits is None else np.bincount(outcome.exits).tolist(),
        temperatures=None if outcome.exits is None else evaluation.temperatures(outcome.knob),
        parameters=stored["parameters"],
        size_bytes=stored["bytes"],
        other_width=stored["narrowed"]
        or not set(stored["widths"]) <= {NO_LAYERS, experiment.setup.baseline.shape.width},
        model_key=node.key,
        model_checksum=store.content(node.key),
        status="ok",
    )
    runtime = level_runtime(evaluation.config.runtime, opaque_baseline=experiment.setup.baseline.opaque)
    notes = [row.note, _retry_note(node, jobs)]
    if outcome.exits is not None and evaluation.trace().int8:
        notes.append(_int8_note(runtime))
    if stored.get("drops_tokens") and runtime == "onnx":
        notes.append("It has no ONNX form, and so ran on the packed runtime, unlike the baseline.")
    point.update(note=" ".join(filter(None, notes)))
    if row.match in speedups:
        point.judge()
    return point


def _retry_note(node: Node, entries: list[dict[str, Any]]) -> str:
    """`entries` are the store's, of its lineage."""
    retried = [needed.job.label for needed, entry in zip(node.lineage(), entries, strict=True) if entry.get("retried")]
    if not retried:
        return ""
    where = f"On {node.experiment.data.task.title} at seed {node.experiment.seed}"
    return f"{where}, {' and '.join(retried)} collapsed on the holdout, and was trained once more from another seed."


def _int8_note(runtime: Runtime) -> str:
    if runtime == "reference":
        return f"{IN_FLOATS}, as the reference runtime has no other way: try `bench time --runtime auto`."
    if runtime == "packed" and not has_onednn():
        return f"{IN_FLOATS}, as this torch has no oneDNN: try --runtime onnx."
    return ""


def score_entry(work: Plan, entry: Entry, failures: dict[str, Exception]) -> Iterator[Point | Row]:
    """For each scored split, the entry's point; or its row alone, where it declined or failed."""
    for name, split in entry.experiment.data.scored.items():
        row = empty_row(entry, name, work.config)
        try:
            entry.raise_problem(failures)
            log.info("%s: scoring %s at %gx on %s", entry.experiment.title, entry.method.name, entry.target, name)
            yield score_point(row, entry.method, work.evaluation(entry, name), split)
        except DiskFull:
            raise
        except Exception as error:  # one method's fault must not cost the others' results
            log.debug("", exc_info=True)
            yield without_result(row, *verdict(error))


def curve_of(evaluation: StoredEvaluation, labels: np.ndarray) -> dict[str, Any]:
    """A `Curve`'s figures: at every whole setting, or at thresholds that are evenly spaced in the matched cost."""
    trace, rule, setup = evaluation.trace(), evaluation.rule, evaluation.node.experiment.setup
    if rule is None:
        raise ValueError("A static method has no curve.")
    examples, baseline = np.arange(len(labels)), baseline_costs(setup, evaluation.inputs)
    knobs = rule.knob.whole_settings if rule.knob.mixes else trace.settings(rule)
    costs = trace.layers if evaluation.config.match == "layers" else trace.flops

    @cache
    def saving(knob: float) -> float:
        return -costs[trace.exits(rule, knob), examples].sum()

    if len(knobs) > CURVE_POINTS:
        steps = np.linspace(saving(knobs[0]), saving(knobs[-1]), CURVE_POINTS)
        knobs = [knobs[index] for index in sorted({bisect_left(knobs, step, key=saving) for step in steps})]
    places = [(trace.exits(rule, knob), examples) for knob in knobs]
    figures = {f"speedup_{c}": [metrics.speedup(baseline[c], getattr(trace, c)[at]) for at in places] for c in baseline}
    answers = [trace.kind.predictions(trace.logits[at]) for at in places]
    scores = [metrics.score(setup.task.metric, labels, predicted) for predicted in answers]
    return {
        "knob": knobs,
        "mixed_between": rule.knob.mixes,
        "score": scores,
        "collapsed": [metrics.collapsed(labels, said) for said in answers],
        **figures,
    }


def curves_of(points: list[Point]) -> list[Curve]:
    """One for each split and dynamic method whose targets share a model. The points are of one task and seed."""
    found: dict[tuple[str, str], list[Point]] = {}
    for point in points:
        if point.evaluation.rule and point.outcome.exits is not None and point.row.score is not None:
            found.setdefault((point.row.split, point.row.method), []).append(point)
    return [
        Curve(
            **first.row.model_dump(include={"task", "split", "method", "seed"}),
            **curve_of(first.evaluation, first.split.labels),
        )
        for first, *others in found.values()
        if all(other.row.options == first.row.options for other in others)
    ]
