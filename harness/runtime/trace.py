"""A trace: every stage's logits and cost for every example. Any knob's answers and cost follow by arithmetic."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import RuntimeMismatch, not_finite
from harness.models.predictor import Predictor
from harness.runtime.exits import Evidence, ExitRule, Policy
from harness.runtime.runner import Answers, Runner
from harness.tasks.task import Inputs
from reports.kinds import TaskKind
from reports.metrics import speedup

FLOAT32_TOLERANCE, USUAL_LOGIT = 1e-4, 10
LOW_PRECISION_TOLERANCE, LOW_PRECISION_SHARE = 0.1, 0.1


@dataclass(frozen=True, kw_only=True)
class Trace:
    """Costs are cumulative: what an example has cost when that stage answers it."""

    logits: np.ndarray
    """[stages, examples, outputs], in float64."""
    layers: np.ndarray
    """[stages, examples]"""
    flops: np.ndarray
    """[stages, examples]"""
    lengths: np.ndarray
    """[examples] in tokens, as the first stage reads them."""
    hashes: np.ndarray
    """[examples]"""
    signals: np.ndarray | None = None
    """[stages, examples, signals]"""
    int8: bool = False
    """Whether the model rounds to 8 bits, so that the last bit of a sum can move its logits visibly."""
    several_labels: bool = False
    """Whether each logit is a label's own yes or no."""

    @classmethod
    def record(
        cls, predictor: Predictor, runner: Runner, inputs: Inputs, batch_size: int, title: str, *, several_labels: bool
    ) -> "Trace":
        answers = runner.run(inputs, batch_size, title=title)
        if not np.isfinite(answers.stage_logits).all():
            raise not_finite(runner.precision)
        stages = predictor.stages
        signals = [None] * len(stages) if answers.stage_signals is None else answers.stage_signals
        return cls(
            logits=answers.stage_logits,
            layers=np.cumsum([np.full(len(inputs), stage.layer_count) for stage in stages], axis=0),
            flops=np.cumsum([one.flops_spent(inputs, said) for one, said in zip(stages, signals, strict=True)], axis=0),
            lengths=stages[0].tokenizer.encode(inputs).lengths,
            hashes=inputs.hashes,
            signals=answers.stage_signals,
            int8=predictor.int8,
            several_labels=several_labels,
        )

    @property
    def arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def save(self, file: Path) -> None:
        np.savez_compressed(file, **self.arrays)

    @classmethod
    def load(cls, file: Path) -> "Trace":
        with np.load(file) as arrays:
            return cls.of(arrays)

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray], prefix: str = "") -> "Trace":
        stored: dict[str, Any] = {f.name: arrays[prefix + f.name] for f in fields(cls) if prefix + f.name in arrays}
        flags: dict[str, Any] = {name: bool(stored[name]) for name in ("int8", "several_labels") if name in stored}
        return cls(**stored | flags)

    def take(self, rows: np.ndarray) -> "Trace":
        by_example = {name: array for name, array in self.arrays.items() if np.ndim(array)}
        return replace(
            self, **{name: array[:, rows] if array.ndim > 1 else array[rows] for name, array in by_example.items()}
        )

    @property
    def kind(self) -> TaskKind:
        return self.evidence.kind

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.logits, self.lengths, self.hashes, self.signals, self.several_labels)

    def exits(self, rule: ExitRule | None, knob: float) -> np.ndarray:
        """[examples] the stage that answers each, from 0."""
        return self.evidence.exits(rule, knob)

    def costs(self, exits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """[2, rows] the layers and FLOPs of rows that those stages answer."""
        return np.array([self.layers[exits, rows], self.flops[exits, rows]])

    def policy(self, rule: ExitRule | None, knob: float | None) -> Policy | None:
        """The rule at a knob, expecting examples to leave as they do here. None for a static model."""
        if rule is None or knob is None:
            return None
        left = np.bincount(self.exits(rule, knob), minlength=len(self.logits))
        arrived = left[::-1].cumsum()[::-1]
        return Policy(rule, knob, tuple((left / np.maximum(arrived, 1)).tolist()), self.several_labels)

    def solve(self, rule: ExitRule, costs: np.ndarray, baseline_costs: np.ndarray, target: float) -> float:
        """The knob whose speed-up is nearest the target. `costs` is this trace's `layers` or `flops`."""
        examples = np.arange(len(self.lengths))

        def reached(knob: float) -> float:
            return speedup(baseline_costs, costs[self.exits(rule, knob), examples])

        settings = self.settings(rule)
        above = bisect_left(settings, target, key=reached)
        return min(settings[max(above - 1, 0) : above + 1], key=lambda knob: abs(reached(knob) - target))

    def settings(self, rule: ExitRule) -> list[float]:
        """The knob's settings that can differ on this trace, slowest first. Thresholds lie midway between values."""
        knob = rule.knob
        if knob.discrete:
            return knob.whole_settings
        measures = [rule.measure(seen) for seen in self.evidence.so_far()]
        # Only a value that beats all of an example's earlier ones can decide its exit.
        records = np.unique((np.minimum if knob.higher_is_faster else np.maximum).accumulate(measures))
        middles = (records[1:] + records[:-1]) / 2
        values = np.array([knob.low, *middles[(knob.low < middles) & (middles < knob.high)], knob.high])
        return values.astype(float).tolist()[:: 1 if knob.higher_is_faster else -1]

    def confirm(self, answers: Answers, policy: Policy | None, exact: bool) -> int:
        """Count the rows on which a real run's prediction or exit is not the trace's.

        Raises:
            RuntimeMismatch: If rounding can't account for them. With `exact`, as when both are in float32, such a
                row's logits must be within 1e-4 of the trace's, which puts it that near a boundary. Otherwise at
                most a tenth of the predictions may differ, where each of several labels that is given counts as one.
        """
        rule, knob = (policy.rule, policy.knob) if policy else (None, 0.0)
        rows, traced, exact = answers.rows, self.logits[:, answers.rows], exact and not self.int8
        real = np.where(np.isnan(answers.stage_logits), traced, answers.stage_logits)
        signals = self.take(rows).signals if answers.stage_signals is None else answers.stage_signals
        seen = Evidence(real, self.lengths[rows], self.hashes[rows], signals, self.several_labels)
        if (answers.exits != seen.exits(rule, knob)).any() or np.isnan(answers.logits).any():
            raise RuntimeMismatch("The real run's exits don't follow from its logits. Is the exit rule pure?")
        exits = self.exits(rule, knob)[rows]
        said, scored = self.kind.predictions(answers.logits), self.kind.predictions(self.logits[exits, rows])
        if self.kind is TaskKind.SCORE:
            scale = max(1, np.abs(traced).max() / USUAL_LOGIT)  # rounding grows with scores, which may be of any size
            changed = np.abs(said - scored) > scale * (FLOAT32_TOLERANCE if exact else LOW_PRECISION_TOLERANCE)
        else:
            scale, changed = 1, self.kind.differ(said, scored)
        differing = changed | (answers.exits != exits)
        if exact and (gap := np.abs(real - traced)[:, differing].max(initial=0)) > scale * FLOAT32_TOLERANCE:
            raise RuntimeMismatch(f"The real run's answers differ, on logits up to {gap:.2g} from the scored ones.")
        predictions = max(len(rows), scored.sum()) if self.several_labels else len(rows)
        if not exact and changed.sum() > np.ceil(LOW_PRECISION_SHARE * predictions):
            raise RuntimeMismatch(
                f"The real run changed {changed.sum()} of {len(rows)} scored predictions. Try --precision fp32."
            )
        return int(differing.sum())
