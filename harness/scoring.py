"""From an operating point to its row: the only place where a scored label is read."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.config import Config
from harness.evaluation import Evaluation, Outcome, baseline_costs
from harness.method import Method, StaticMethod
from harness.planning import Entry
from reports import metrics
from reports.records import Row

TARGET_TOLERANCE = 0.01


@dataclass(eq=False)
class Point:
    """A scored row, and what it takes to run its predictor again."""

    row: Row
    evaluation: Evaluation
    outcome: Outcome

    def update(self, **values: object) -> None:
        self.row = self.row.model_copy(update=values)

    def save(self, run_folder: Path) -> None:
        """Write each example's id, label, answer and cost, and the whole trace where there is one. No text."""
        split = self.evaluation.node.footing.data.scored[self.row.split]
        arrays = {"ids": split.ids, "labels": split.labels}
        arrays |= {name: values for name, values in vars(self.outcome).items() if values is not None}
        if self.outcome.exits is not None:
            arrays |= {f"trace_{name}": values for name, values in vars(self.evaluation.trace()).items()}
        file = run_folder / self.row.trace_file
        file.parent.mkdir(exist_ok=True)
        np.savez_compressed(file, allow_pickle=False, **arrays)


def empty_row(entry: Entry, split: str, config: Config) -> Row:
    """All that is known of a row before it is scored."""
    method, data = entry.method, entry.footing.data
    # A method that declined has given no rule, so its class has to say which kind it is.
    dynamic = not isinstance(method, StaticMethod) and type(method).exit_rule is not Method.exit_rule
    lineage = entry.node.lineage() if entry.node else []
    return Row(
        task=data.task.name,
        split=split,
        method=method.name,
        target=entry.target,
        match=config.match,
        seed=entry.footing.seed,
        metric=data.task.metric,
        n_eval=len(data.scored[split]),
        title=method.title,
        kind="baseline" if method.name == "baseline" else "dynamic" if dynamic else "static",
        options=method.model_dump(mode="json"),
        checkpoints={model.name: model.revision for node in lineage for model in node.checkpoints.values()},
    )


def without_result(row: Row, status: str, reason: str) -> Row:
    """The row of a method that declined or failed, with the reason and no figures."""
    known = row.model_dump(include={name for name, field in Row.model_fields.items() if field.is_required()})
    return Row(**known | {"status": status, "reason": reason})


def score_point(row: Row, method: Method, evaluation: Evaluation) -> Point:
    """Evaluate a trained method on a split, then score and count."""
    node, store, footing = evaluation.node, evaluation.store, evaluation.node.footing
    outcome = method.evaluate(evaluation)
    if not np.shape(outcome.layers) == np.shape(outcome.flops) == np.shape(outcome.logits)[:1] == (row.n_eval,):
        raise ValueError(f"evaluate must give logits, layers and flops for each of the {row.n_eval} examples.")
    labels, predicted = footing.data.scored[row.split].labels, metrics.predictions(outcome.logits)
    baseline = baseline_costs(footing.setup, evaluation.inputs)
    speedups = {cost: metrics.speedup(baseline[cost], getattr(outcome, cost)) for cost in baseline}
    missed = abs(speedups[row.match] / row.target - 1) > TARGET_TOLERANCE
    jobs = [store.entry(needed.key) for needed in node.lineage()]
    stored = jobs[-1]  # a lineage ends in the job itself
    point = Point(row, evaluation, outcome)
    point.update(
        status="missed" if missed else "ok",
        reason=f"reached {speedups[row.match]:.3f}x in {row.match}" if missed else "",
        score=metrics.score(footing.data.task.metric, labels, predicted),
        collapsed=metrics.collapsed(labels, predicted),
        train_seconds=sum(job["seconds"] for job in jobs),
        trained_elsewhere=any(job["hardware"] != footing.device.hardware for job in jobs),
        speedup_layers=speedups["layers"],
        speedup_flops=speedups["flops"],
        mean_layers=float(np.mean(outcome.layers)),
        mean_flops=float(np.mean(outcome.flops)),
        knob_name=evaluation.rule.knob.name if evaluation.rule else None,
        knob=outcome.knob,
        exit_counts=None if outcome.exits is None else np.bincount(outcome.exits).tolist(),
        parameters=stored["parameters"],
        other_width=set(stored["widths"]) != {footing.setup.backbone.shape.width},
        model_key=node.key,
    )
    return point
