"""From a trained model to its operating point on one split. Nothing here can see a scored label."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.device import has_int8
from harness.digest import digest
from harness.models.predictor import Predictor
from harness.models.storage import load_predictor
from harness.runtime.calibration import FEWEST_ROWS, temperatures
from harness.runtime.choice import libraries
from harness.runtime.exits import ExitRule
from harness.runtime.runner import RUNTIME_VERSION, Runner
from harness.runtime.trace import Trace
from harness.store import Store
from harness.sweep.config import Config
from harness.sweep.graph import Node
from harness.sweep.stopwatch import Stopwatch
from harness.tasks.task import Inputs
from harness.training.evaluation import Evaluation, Outcome
from harness.training.method import Setup

TRACE_FILE = "trace.npz"


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredEvaluation(Evaluation):
    """Of a model in the store, where its traces are kept too."""

    node: Node
    config: Config
    store: Store
    clean: Inputs | None = None
    """Where `inputs` are noisy copies, the originals."""

    def predictor(self) -> Predictor:
        return load_predictor(self.store.sound_folder(self.node.key))

    def runner(self) -> Runner:
        return Runner(self.predictor(), self.node.experiment.device, self.config.runtime)

    @property
    def calibration_inputs(self) -> Inputs:
        """The inputs on which the knob is matched to the target."""
        if self.rule is not None and self.config.calibrate == "holdout":
            return self.node.experiment.data.holdout.inputs
        return self.clean or self.inputs

    @property
    def has_temperatures(self) -> bool:
        """A given baseline may have seen the holdout. What it taught would then seem more often right than it is."""
        data = self.node.experiment.data
        may_have_seen = self.config.baseline and self.node.uses_baseline
        return not data.task.regression and len(data.holdout) >= FEWEST_ROWS and not may_have_seen

    def temperatures(self, knob: float | None) -> list[float] | None:
        """For each stage, from the holdout's exits at that knob."""
        if not self.has_temperatures:
            return None
        holdout = self.node.experiment.data.holdout
        trace = self.trace(holdout.inputs)
        return temperatures(trace, holdout.labels, trace.exits(self.rule, knob or 0.0))

    @property
    def weights_key(self) -> str:
        return digest([self.node.key, self.store.content(self.node.key)])

    def trace_key(self, inputs: Inputs) -> str:
        return digest([self.weights_key, self.setting_key(inputs)])

    def setting_key(self, inputs: Inputs) -> str:
        """Of all that a trace depends on and that is known before training."""
        runtime = [self.config.runtime, RUNTIME_VERSION, self.config.eval_batch_size, has_int8()]
        return digest([self.node.key, inputs.fingerprint, runtime, libraries(self.config.runtime)])

    def trace(self, inputs: Inputs | None = None) -> Trace:
        traced = self.inputs if inputs is None else inputs
        title = f"{self.node.title}, trace"

        def make(folder: Path) -> dict[str, Any]:
            size, several = self.config.eval_batch_size, self.node.experiment.setup.task.several_labels
            trace = Trace.record(self.predictor(), self.runner(), traced, size, title, several_labels=several)
            trace.save(folder / TRACE_FILE)
            return {"title": title, "model": self.node.key}

        return Trace.load(self.store.ensure(self.trace_key(traced), make) / TRACE_FILE)

    def at_target(self) -> Outcome:
        trace = self.trace()
        knob = self._knob(self.rule) if self.rule else None
        exits = trace.exits(self.rule, knob or 0.0)
        at = exits, np.arange(len(exits))
        return Outcome(logits=trace.logits[at], layers=trace.layers[at], flops=trace.flops[at], knob=knob, exits=exits)

    def _knob(self, rule: ExitRule) -> float:
        inputs, match, experiment = self.calibration_inputs, self.config.match, self.node.experiment
        trace = self.trace(inputs)
        if not self.config.on_the_clock:
            return trace.solve(
                rule, getattr(trace, match), baseline_costs(experiment.setup, inputs)[match], self.target
            )
        watch = Stopwatch(experiment.setup.baseline, experiment.setup.backbone, inputs, experiment.device, self.config)
        options = [node.job.stored_options() for node in self.node.lineage()]
        return watch.knob([self.weights_key, options], self.predictor, trace, rule, self.target)


def baseline_costs(setup: Setup, inputs: Inputs) -> dict[str, np.ndarray]:
    """[examples] the `layers` and `flops` of the baseline."""
    shape, lengths = setup.baseline.shape, setup.baseline.tokenizer.encode(inputs).lengths
    return {"layers": np.full(len(inputs), shape.depth), "flops": shape.classifier_flops(lengths, setup.task.outputs)}
