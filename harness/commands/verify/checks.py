"""The contract's checks. Each raises where it does not hold; its docstring is its name."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from harness.commands.verify.interruptions import retrained_with_stops
from harness.deploy.export import export
from harness.deploy.model import load_model
from harness.runtime.choice import Runtime, has_onnx
from harness.runtime.runner import Runner
from harness.runtime.trace import FLOAT32_TOLERANCE
from harness.sweep.config import Config
from harness.sweep.config_layers import load_config
from harness.sweep.evaluation import StoredEvaluation
from harness.sweep.plan import plan
from harness.sweep.run import run
from harness.tasks import demo
from harness.tasks.task import Split
from harness.training.evaluation import Outcome
from harness.training.method import Method
from reports import metrics
from reports.records import Row

ROWS, ROWS_RUN = 100, 20
INT8_TOLERANCE = 0.1


class Breach(Exception):
    """What a method does that the contract forbids."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Breach(otherwise)


@dataclass(frozen=True)
class Trial:
    """One method, run on the demo's rows."""

    method: str
    settings: dict[str, Any]
    folder: Path
    splits: dict[str, Split] = field(default_factory=demo.generate)

    def rows(self, name: str, **changes: Any) -> list[Row]:
        """The method's rows in a run with those changes. None may fail."""
        found = [row for row in run(self._config(name, **changes)).rows if row.method == self.method]
        for row in found:
            require(row.status != "failed", f"it failed at {row.target:g}x: {row.reason}")
        return found

    def _config(self, name: str, **changes: Any) -> Config:
        usual: dict[str, Any] = {"methods": [self.method], "out": self.folder / name}
        return load_config(**self.settings | usual | {"train": self.file("train"), "eval": self.file("dev")} | changes)

    def file(self, split: str, relabel: Callable[[np.ndarray], np.ndarray] = np.copy) -> Path:
        """The first rows of a split of the demo, as a user's file."""
        rows, file = self.splits[split].take(np.arange(ROWS)), self.folder / relabel.__name__ / f"{split}.csv"
        file.parent.mkdir(exist_ok=True)
        with file.open("w", newline="", encoding="utf-8") as stream:
            lines = ((*text, label) for text, label in zip(rows.inputs.texts, relabel(rows.labels), strict=True))
            csv.writer(stream).writerows([("text", "label"), *lines])
        return file

    @cached_property
    def scored(self) -> list[Row]:
        return [row for row in self.rows("run", timing=True) if row.score is not None]

    @cached_property
    def points(self) -> list[tuple[Row, StoredEvaluation, Outcome]]:
        """Of those that have stages to run, one for each model."""
        work, found = plan(self._config("run")), []
        [entries] = work.entries.values()
        for row in {row.model_key: row for row in self.scored if row.exit_counts}.values():
            entry = next(entry for entry in entries if (entry.method.name, entry.target) == (row.method, row.target))
            found.append((row, evaluation := work.evaluation(entry, "dev"), entry.method.evaluate(evaluation)))
        return found


def trains(trial: Trial) -> None:
    """It trains, is scored and is timed"""
    require(trial.scored, "it declines both 2x and 3x on a 12-layer BERT")
    for row, _, _ in trial.points:
        require(row.speedup_latency and row.speedup_throughput, f"it has no time at {row.target:g}x")


def runtimes_agree(trial: Trial) -> None:
    """Every runtime and batch size gives the scored logits and exits"""
    runtimes: list[Runtime] = ["packed", "reference", "onnx"]
    for _, evaluation, outcome in trial.points:
        trace, predictor, rows = evaluation.trace(), evaluation.predictor(), np.arange(ROWS_RUN)
        policy = trace.policy(evaluation.rule, outcome.knob)
        for runtime in runtimes[: 2 + has_onnx()]:
            runner = Runner(predictor, evaluation.node.experiment.device, runtime)
            for size in (1, 7, 32):
                answers, where = runner.run(evaluation.inputs, size, policy, rows=rows), f"on {runtime} at batch {size}"
                trace.confirm(answers, policy, exact=True)
                gap = np.nanmax(np.abs(answers.stage_logits - trace.logits[:, rows]))
                require(
                    gap <= (INT8_TOLERANCE if trace.int8 else FLOAT32_TOLERANCE), f"logits differ by {gap:.2g} {where}"
                )


def costs_are_real(trial: Trial) -> None:
    """The layers that really run are the reported cost"""
    for row, evaluation, outcome in trial.points:
        runner = Runner(evaluation.predictor(), evaluation.node.experiment.device, "reference")
        stages: Any = runner.stages
        sizes: list[int] = []
        for layer in {layer for stage in stages for layer in stage.encoder.layers}:
            layer.register_forward_pre_hook(lambda _, arguments, sizes=sizes: sizes.append(len(arguments[0])))
        runner.run(evaluation.inputs, 32, evaluation.trace().policy(evaluation.rule, outcome.knob))
        ran = sum(sizes) / row.n_eval
        require(np.isclose(ran, row.mean_layers or 0), f"{ran:.3f} layers ran, and {row.mean_layers:.3f} are reported")


def knob_is_sound(trial: Trial) -> None:
    """Its knob spans its measure, and cost falls along it"""
    for _, evaluation, _ in trial.points:
        if rule := evaluation.rule:
            trace, examples = evaluation.trace(), np.arange(len(evaluation.inputs))
            knobs = trace.settings(rule)
            tried = [*knobs[:: max(len(knobs) // 50, 1)], knobs[-1]]
            costs = [trace.flops[trace.exits(rule, knob), examples].sum() for knob in tried]
            require(costs[-1] < costs[0], f"no {rule.knob.name} from {rule.knob.low} to {rule.knob.high} moves an exit")
            require((np.diff(costs) <= 0).all(), f"cost rises somewhere along {rule.knob.name}: check exit_when")


def blind_to_scored_labels(trial: Trial) -> None:
    """Trained again with the scored labels shuffled, it gives the same answers"""

    def answers(rows: list[Row]) -> list[object]:
        return [(row.knob, row.exit_counts, row.mean_flops, row.predictions) for row in rows if row.score is not None]

    shuffled, store = (
        trial.file("dev", np.random.RandomState(0).permutation),
        Path(trial.settings["cache_dir"], "again"),
    )
    first = trial.scored[0]
    same = answers(trial.rows("again", eval=shuffled, cache_dir=store, speedups=[max(first.target, 2)])) == answers(
        [first]
    )
    require(same, "the second run differs. Draw random numbers from torch's generator, or from context.seed")


def resumes(trial: Trial) -> None:
    """Stopped and resumed from checkpoints, it gives the same weights"""
    work = plan(trial._config("run"))
    [entries] = work.entries.values()
    last = next(entry.node for entry in entries if entry.node and entry.node.key == trial.scored[-1].model_key)
    own = (node for node in last.lineage() if node is last or not isinstance(node.job, Method))
    for node in {type(node.job): node for node in own}.values():
        again = retrained_with_stops(node, work.store, trial.folder / "resumed" / node.key)
        require(
            again == work.store.entry(node.key)["files"],
            f"{node.job.label} differs. Keep what the loss carries between updates in a buffer of the model",
        )


def serves_regression(trial: Trial) -> None:
    """It predicts a number, or declines to"""
    file = trial.file("train", np.exp)
    trial.rows("regression", train=file, eval=None, metric="spearman", max_train=16, speedups=[2])


def exports(trial: Trial) -> None:
    """Its export gives the scored predictions"""
    for row, evaluation, outcome in trial.points:
        export(trial.folder / "run", trial.folder / "export", row.method, row.target)
        model = load_model(trial.folder / "export", plugins=trial.settings["plugins"], device="cpu")
        said = [model.labels.index(str(answer.label)) for answer in model.predict(evaluation.inputs.texts)]
        require(said == metrics.predictions(outcome.logits).tolist(), f"they differ at {row.target:g}x")


CHECKS = (
    trains,
    runtimes_agree,
    costs_are_real,
    knob_is_sound,
    blind_to_scored_labels,
    resumes,
    serves_regression,
    exports,
)
