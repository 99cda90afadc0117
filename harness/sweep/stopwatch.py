"""Targets on the clock: the measurements that depths, widths and knobs are solved from. A run times the result."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from harness.clock.interleave import Arm, Interleaving, on_steady_paths, run_rounds
from harness.device import Device
from harness.digest import digest
from harness.models.checkpoint import Checkpoint
from harness.models.flops import CountedShape, Shape
from harness.models.int8 import quantise
from harness.models.opaque import CompleteModel
from harness.models.predictor import Predictor
from harness.runtime.choice import Runtime, level_runtime, libraries
from harness.runtime.exits import Evidence, ExitRule, Knob, Policy
from harness.runtime.runner import RUNTIME_VERSION, Runner
from harness.runtime.trace import Trace
from harness.store import Store
from harness.sweep.config import Config
from harness.tasks.task import Inputs

log = logging.getLogger(__name__)
BUDGET_SHARE = 0.1
"""Of `timing_seconds`, for each measurement."""


class AtStage(ExitRule):
    """Every example leaves at one stage, counted from 1."""

    knob = Knob(name="stage", exit_when=">=", low=1, high=np.inf, discrete=True)

    def measure(self, seen: Evidence) -> np.ndarray:
        return np.full(len(seen.lengths), len(seen.logits))


@dataclass(frozen=True, eq=False)
class Stopwatch:
    """Times models against the baseline on some inputs. Findings are stored, so a repeated run solves alike."""

    baseline: Checkpoint
    backbone: Checkpoint
    inputs: Inputs
    device: Device
    config: Config

    @property
    def runtime(self) -> Runtime:
        return level_runtime(self.config.runtime, opaque_baseline=self.baseline.opaque)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.sort(np.random.RandomState(0).permutation(len(self.inputs))[: self.config.timed_rows])

    def of_shape(self, shape: Shape) -> float:
        """The speed-up of the backbone or the baseline, cut to a shape. Which weights are kept doesn't matter."""
        if isinstance(shape, CountedShape):
            return self._of_opaque(self.baseline if shape == self.baseline.shape else self.backbone)
        source = self.backbone if _can_be_cut(self.backbone.shape, shape) else self.baseline

        def measure() -> float:
            model = source.load(2, shape.depth)
            for index in range(1 if shape.shared else shape.depth):
                model.encoder.narrow(index, range(shape.heads), range(shape.feed_forward))
            for linear in model.encoder.linears if shape.int8 else ():
                quantise(linear, linear.weight.abs().max())
            return 1 / self._shares(self._runner(model), [None], f"{shape.depth} layers of {shape.heads} heads")[0]

        what = shape.stored()
        if source != self.baseline:
            what["cut from"] = source.revision
        if source.tokenizer.max_length != self.baseline.tokenizer.max_length:
            what["max_length"] = source.tokenizer.max_length
        return self._stored(what, measure)

    def _of_opaque(self, source: Checkpoint) -> float:
        """It can only be whole."""
        return self._stored(source.revision, lambda: 1 / self._shares(self._runner(source.load(2)), [None], "whole")[0])

    def knob(
        self, model: object, predictor: Callable[[], Predictor], trace: Trace, rule: ExitRule, target: float
    ) -> float:
        """Solved on the time to each stage, and then once more, corrected by a timing at that knob.

        Args:
            model: JSON data that tells the model and its rule from others.
        """
        stages, examples = range(1, len(trace.logits) + 1), np.arange(len(trace.lengths))
        whole = self.baseline.shape.classifier_flops(self.baseline.tokenizer.encode(self.inputs).lengths, 2)

        def runner() -> Runner:
            return Runner(predictor(), self.device, self.runtime)

        def to_each_stage() -> list[float]:
            forced = [Policy(AtStage(), last, tuple(float(stage == last) for stage in stages)) for last in stages]
            return np.maximum.accumulate(self._shares(runner(), forced, "to each stage")).tolist()

        def solve() -> float:
            costs = np.outer(self._stored(model, to_each_stage), whole)
            first = trace.solve(rule, costs, whole, target)
            expected = costs[trace.exits(rule, first), examples][self.rows].sum() / whole[self.rows].sum()
            [measured] = self._shares(runner(), [trace.policy(rule, first)], f"a knob for {target:g}x")
            return trace.solve(rule, costs * measured / expected, whole, target)

        return self._stored([model, target], solve)

    def _runner(self, model: CompleteModel) -> Runner:
        return Runner(Predictor([model]), self.device, self.runtime)

    def _shares(self, runner: Runner, policies: Sequence[Policy | None], title: str) -> list[float]:
        """The time under each policy, as a share of the baseline's."""
        whole = self._runner(self.baseline.load(2))
        measure = partial(self._time, whole, runner, policies, title)
        interleaving = on_steady_paths(measure, [whole], [whole, runner])
        for arm in interleaving.arms:
            if arm.error:
                raise arm.error
        return [1 / interleaving.speedup(arm).value for arm in interleaving.arms[1:]]

    def _time(self, whole: Runner, runner: Runner, policies: Sequence[Policy | None], title: str) -> Interleaving:
        batches = whole.batches(
            self.inputs, self.rows, 1 if self.config.match == "latency" else self.config.eval_batch_size
        )
        runs = [(whole, None), *((runner, policy) for policy in policies)]
        arms = [Arm(partial(one.run_batch, self.inputs, policy=policy), batches) for one, policy in runs]
        interleaving = Interleaving(arms, self.device, f"matching: {title}")
        run_rounds([interleaving], BUDGET_SHARE * self.config.timing_seconds)
        return interleaving

    def _stored(self, what: object, measure: Callable[[], Any]) -> Any:
        config, store = self.config, Store.open(self.config.cache_dir)
        runtime: list[object] = [self.runtime, RUNTIME_VERSION, libraries(self.runtime)]
        if self.device.where.type == "cuda":
            runtime.append("graphs")  # no time of the eager path holds for them
        work = [self.baseline.revision, self.baseline.tokenizer.max_length, self.inputs.fingerprint]
        if "mean" in (self.baseline.pooling, self.backbone.pooling):
            work += [self.baseline.pooling, self.backbone.pooling]
        machine = [self.device.hardware, self.device.precision, config.match, config.eval_batch_size]
        key = digest(["stopwatch", what, runtime, work, machine, config.timed_rows, config.timing_seconds])
        store.ensure(key, lambda _: {"title": "a measurement for --match", "value": measure()})
        return store.entry(key)["value"]


def _can_be_cut(whole: Shape, part: Shape) -> bool:
    if isinstance(whole, CountedShape):
        return False
    alike = (whole.width, whole.projected_from, whole.shared) == (
        part.width,
        part.projected_from,
        part.shared,
    ) and whole.gated == part.gated
    return alike and whole.depth >= part.depth and whole.heads >= part.heads and whole.feed_forward >= part.feed_forward
