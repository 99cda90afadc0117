"""The contract's checks. Each raises where it does not hold, and says why; its docstring is its name."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from harness.commands.verify.interruptions import retrained_with_stops
from harness.commands.verify.trial import Breach, Point, Trial, entry_for
from harness.deploy.export import export
from harness.deploy.model import load_model
from harness.errors import RuntimeMismatch
from harness.models.predictor import CustomStage
from harness.runtime.choice import Runtime, runs_on
from harness.runtime.runner import Runner
from harness.runtime.trace import FLOAT32_TOLERANCE
from harness.training.method import Method
from harness.training.thresholds import best_offsets
from reports.records import Row

ROWS_RUN, KNOBS_TRIED = 20, 50
INT8_TOLERANCE = 0.1
UNSEEDED = "Draw random numbers from torch's generator, or from context.seed"


def trains(trial: Trial) -> None:
    """It trains, is scored and is timed"""
    if not trial.scored:
        reasons = "; ".join(dict.fromkeys(row.reason for row in trial.rows))
        raise Breach(f"it declines both 2x and 3x on the tiny backbone: {reasons}")
    for row, _, _ in trial.points:
        if not (row.speedup_latency and row.speedup_throughput):
            raise Breach(f"it has no time at {row.target:g}x")


def runtimes_agree(trial: Trial) -> None:
    """Every runtime and batch size gives the scored logits and exits"""
    runtimes: list[Runtime] = ["packed", "reference", "onnx"]
    if runs_on("native", "cpu"):
        runtimes.append("native")
    for point in trial.points:
        for runtime in runtimes:
            try:
                _compare_with_trace(point, runtime)
            except Breach:
                raise
            except Exception as error:  # a plugin is anybody's code
                raise Breach(f"it can't run on {runtime}: {trial.explain(error)}") from error


def _compare_with_trace(point: Point, runtime: Runtime) -> None:
    evaluation, policy, rows = point.evaluation, point.policy, np.arange(ROWS_RUN)
    trace = evaluation.trace()
    tolerance = INT8_TOLERANCE if trace.int8 else FLOAT32_TOLERANCE
    runner = Runner(evaluation.predictor(), evaluation.node.experiment.device, runtime)
    for size in (1, 7, 32):
        where = f"on {runtime} at batch {size}"
        answers = runner.run(evaluation.inputs, size, policy, rows=rows)
        gap = np.nanmax(np.abs(answers.stage_logits - trace.logits[:, rows]))
        if not gap <= tolerance:
            raise Breach(
                f"logits differ by {gap:.2g} {where}. An example's logits may not depend on the others in its batch, "
                "on padding, or on random numbers"
            )
        try:
            trace.confirm(answers, policy, exact=True)
        except RuntimeMismatch as error:
            raise Breach(f"{where}: {error} It may not look at other examples, or keep state") from error


def costs_are_real(trial: Trial) -> None:
    """The layers that really run are the reported cost"""
    for point in trial.points:
        ran, reported = _layers_run(point) / point.row.n_eval, point.row.mean_layers or 0
        if not np.isclose(ran, reported):
            raise Breach(
                f"{ran:.3f} layers ran for each example, and {reported:.3f} are reported. "
                "An `evaluate` that gives exits must give the layers of those exits"
            )


def _layers_run(point: Point) -> int:
    """For all the examples together, counted as they are called."""
    evaluation = point.evaluation
    runner = Runner(evaluation.predictor(), evaluation.node.experiment.device, "reference")
    stages: Any = runner.stages
    batch_sizes: list[int] = []
    for layer in {layer for stage in stages if hasattr(stage, "encoder") for layer in stage.encoder.layers}:
        layer.register_forward_pre_hook(lambda _, arguments: batch_sizes.append(len(arguments[0])))
    exits = runner.run(evaluation.inputs, 32, point.policy).exits
    # A custom stage's layers can't be seen from outside, so it is taken at its word.
    stated = [stage.layer_count if isinstance(stage, CustomStage) else 0 for stage in evaluation.predictor().stages]
    return sum(batch_sizes) + int(np.cumsum(stated)[exits].sum())


def knob_is_sound(trial: Trial) -> None:
    """Its knob spans its measure, and cost falls along it"""
    for _, evaluation, _ in trial.points:
        rule = evaluation.rule
        if rule is None:
            continue
        trace, examples, name = evaluation.trace(), np.arange(len(evaluation.inputs)), rule.knob.name
        settings = trace.settings(rule)
        step = max(len(settings) // KNOBS_TRIED, 1)
        tried = [*settings[::step], settings[-1]]
        costs = {knob: trace.flops[trace.exits(rule, knob), examples].sum() for knob in tried}
        for slower, faster in pairwise(tried):
            if costs[faster] > costs[slower]:
                raise Breach(f"cost rises as {name} goes from {slower:.4g} to {faster:.4g}. Check the knob's exit_when")
        if not costs[tried[-1]] < costs[tried[0]]:
            raise Breach(
                f"no {name} from {rule.knob.low} to {rule.knob.high} moves an exit. "
                "The knob's low and high must span the values that `measure` gives"
            )


def blind_to_scored_labels(trial: Trial) -> None:
    """Trained again with the scored labels shuffled, it gives the same answers"""
    first = trial.scored[0]
    speedups = [max(first.target, 2)]  # the baseline's own target is none that can be asked for
    shuffled = trial.file("dev", "again", np.random.RandomState(0).permutation(trial.labels("dev")))
    again = trial.run("again", eval=shuffled, cache_dir=Path(trial.settings["cache_dir"], "again"), speedups=speedups)
    if _answers(again) == _answers([first]):
        return
    unshuffled = trial.run("unshuffled", cache_dir=trial.folder / "unshuffled-store", speedups=speedups)
    if _answers(unshuffled) == _answers([first]):
        raise Breach("its answers change with the scored labels, so it reads them. Choose by context.holdout alone")
    raise Breach(f"a second run differs even with the same labels. {UNSEEDED}")


def _answers(rows: list[Row]) -> list[object]:
    return [(row.knob, row.exit_counts, row.mean_flops, row.predictions) for row in rows if row.score is not None]


def resumes(trial: Trial) -> None:
    """Stopped and resumed from checkpoints, it gives the same weights"""
    store, row = trial.plan.store, trial.scored[-1]
    last = entry_for(trial.plan, row).node
    if last is None:
        raise Breach(f"it is scored at {row.target:g}x, but declines that target when it is planned again")
    # Other methods that it needs answer for themselves. Of its own jobs, one of each kind will do.
    own = [node for node in last.lineage() if node is last or not isinstance(node.job, Method)]
    for node in {type(node.job): node for node in own}.values():
        stored = store.entry(node.key)["files"]
        if retrained_with_stops(node, store, trial.folder / "resumed" / node.key) == stored:
            continue
        if retrained_with_stops(node, store, trial.folder / "unbroken" / node.key, after=None) != stored:
            raise Breach(f"{node.job.label} differs even when it is trained again without a stop. {UNSEEDED}")
        raise Breach(f"{node.job.label} differs. Keep what the loss carries between updates in a buffer of the model")


def serves_regression(trial: Trial) -> None:
    """It predicts a number, or declines to"""
    file = trial.file("train", "regression", np.exp(trial.labels("train")))
    try:
        trial.run("regression", train=file, eval=None, metric="spearman", max_train=16, speedups=[2])
    except Breach as breach:
        raise Breach(f"{breach}. If it needs classes, give its class `regression = False`") from breach


def serves_several_labels(trial: Trial) -> None:
    """It gives a text several labels, or doesn't declare that it can"""
    if not trial.method.several_labels:
        return
    several = trial.with_several_labels()
    try:
        knob_is_sound(several)
        _thresholds_are_set(several)
    except Breach as breach:
        raise Breach(f"{breach}. If it needs one label a text, take `several_labels = True` off its class") from breach


def _thresholds_are_set(trial: Trial) -> None:
    for _, evaluation, _ in trial.points:
        data = evaluation.node.experiment.data
        last_logits = evaluation.trace(data.holdout.inputs).logits[-1]
        if best_offsets(last_logits, data.holdout.labels, data.task.metric).any():
            raise Breach("its logits don't follow `shift`, which by default adds to the bias of a head's `linear`")


def exports(trial: Trial) -> None:
    """Its export gives the scored predictions"""
    for row, evaluation, outcome in trial.points:
        manifest = export(trial.folder / "run", trial.folder / "export", row.method, row.target)
        # In int8 a graph rounds otherwise than the runtime that scored.
        graphs = ["onnx"] if manifest.graph and not evaluation.trace().int8 else []
        for runtime in (manifest.runtime, *graphs):
            model = load_model(
                trial.folder / "export", plugins=trial.settings["plugins"], device="cpu", runtime=runtime
            )
            said = [answer.label for answer in model.predict(evaluation.inputs.texts)]
            scored = map(model.named, model.kind.predictions(outcome.logits))
            differing = sum(ours != theirs for ours, theirs in zip(said, scored, strict=True))
            if differing:
                raise Breach(
                    f"{differing} of {len(said)} differ at {row.target:g}x. An export runs the stages and the rule "
                    "alone, and its rule is made again from the options and `setup`"
                )


CHECKS = (
    trains,
    runtimes_agree,
    costs_are_real,
    knob_is_sound,
    blind_to_scored_labels,
    resumes,
    serves_regression,
    serves_several_labels,
    exports,
)
