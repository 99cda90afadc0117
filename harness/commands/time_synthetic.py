"""`bench time --synthetic`: the runtimes on BERT-base's shape with random weights. It needs no download and no data."""

import logging
import tempfile
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import BertConfig

from harness.clock.output import time_and_write
from harness.clock.settings import ClockSettings
from harness.clock.stand_ins import random_classifier, random_head, random_texts
from harness.clock.workload import Subject, Workload
from harness.device import Device
from harness.errors import RuntimeMismatch
from harness.models.predictor import Classifier, Predictor
from harness.models.storage import save_predictor
from harness.models.tokens import Tokenizer
from harness.runtime.exits import Evidence, ExitRule, Knob, Policy
from harness.runtime.runner import Runner
from harness.runtime.trace import FLOAT32_TOLERANCE, Trace
from harness.tasks.task import Inputs
from reports.errors import InputError
from reports.timings import Timings

log = logging.getLogger(__name__)
SHAPE: dict[str, int] = {}
"""Changes to `BertConfig`, whose defaults are BERT-base's."""
TARGET, FIRST_MODEL_DEPTH = 2.0, 2
DEFAULTS = {"cpu": {"rows": 64, "seconds": 180}, "cuda": {"rows": 1024, "seconds": 90}}
MAX_ROWS, CHECKED_ROWS = 100_000, 32
ROUNDING_FACTOR = 3
"""In low precision, how many times the reference's own error a runtime's may be."""


class HighRank(ExitRule):
    """Exit when the confidence is above a quantile of that stage's. Random heads share no scale, but their ranks do."""

    knob = Knob(name="quantile", exit_when=">", low=0, high=1)

    def __init__(self, trace: Trace) -> None:
        self.observed = [np.sort(_confidence(logits)) for logits in trace.logits]

    def measure(self, seen: Evidence) -> np.ndarray:
        observed = self.observed[len(seen.logits) - 1]
        # The steps lie midway between observed values, where rounding is least likely to cross them.
        steps = (observed[1:] + observed[:-1]) / 2
        return steps.searchsorted(_confidence(seen.logits[-1])) / len(observed)


def _confidence(logits: np.ndarray) -> np.ndarray:
    return logits.max(-1) - np.logaddexp.reduce(logits, axis=-1)


def time_synthetic(*, out: Path | str | None = None, **settings: Any) -> Timings:
    """Do what `bench time --synthetic` does: time a truncated model, an early exit and a cascade, each at 2x in FLOPs.

    Args:
        out: The folder for the timings. By default, a new one in `runs/synthetic`.
        settings: `ClockSettings`' fields.

    Raises:
        InputError: For a bad setting.
        RuntimeMismatch: If the runtime's logits are not those of `reference`.
    """
    asked = {name: value for name, value in settings.items() if value is not None}
    clock = ClockSettings.parse(asked, "setting").resolved()
    defaults = DEFAULTS[clock.on.where.type]
    clock = clock.model_copy(update={name: value for name, value in defaults.items() if name not in asked})
    if clock.rows > MAX_ROWS:
        raise InputError(f"--synthetic makes at most {MAX_ROWS:,} rows, not {clock.rows:,}. Lower --rows.")
    with tempfile.TemporaryDirectory() as scratch:
        workload = synthetic_workload(clock, Path(scratch), TARGET)
        return time_and_write([workload], clock, Path(out) if out else None, Path("runs", "synthetic"), synthetic=True)


def synthetic_workload(clock: ClockSettings, scratch: Path, target: float) -> Workload:
    """The baseline and three models of that speed-up in FLOPs, checked, and stored in `scratch`."""
    with clock.using_threads(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return _workload(clock, scratch, target)


def _workload(clock: ClockSettings, scratch: Path, target: float) -> Workload:
    inputs, tokenizer = random_texts(clock.rows, BertConfig(**SHAPE).vocab_size)
    subjects: list[Subject] = []
    for (method, title), predictor in _predictors(tokenizer, target).items():
        log.info("Synthetic %s: checking %s against reference", title.lower(), clock.runtime)
        oracle = Runner(predictor, Device(clock.on.where), "reference")
        trace = Trace.record(predictor, oracle, inputs, 8, f"{title}, trace", several_labels=False)
        policy = None
        if len(predictor.stages) > 1:
            rule = HighRank(trace)
            baseline_flops = subjects[0].trace.flops[0]
            policy = trace.policy(rule, trace.solve(rule, trace.flops, baseline_flops, target))
        _check(predictor, inputs, trace, policy, clock)
        folder = scratch / method
        folder.mkdir()
        save_predictor(predictor, folder)
        subjects.append(
            Subject(
                method=method,
                title=title,
                target=target if subjects else 1,
                folder=folder,
                parameters=sum(weight.numel() for weight in predictor.parameters()),
                policy=policy,
                trace=trace,
                traced_precision="fp32",
            )
        )
    return Workload(task="synthetic", split="dev", seed=0, inputs=inputs, ids=np.arange(len(inputs)), subjects=subjects)


def _predictors(tokenizer: Tokenizer, target: float) -> dict[tuple[str, str], Predictor]:
    whole = random_classifier(tokenizer, **SHAPE)
    encoder, depth = whole.encoder, whole.layer_count
    head = partial(random_head, encoder.shape.width)

    def cut(depth: int) -> Classifier:
        shallow = deepcopy(encoder)
        shallow.truncate(depth)
        return Classifier(shallow, head())

    return {
        ("baseline", "Baseline"): Predictor([whole]),
        ("truncated", "Truncated"): Predictor([cut(round(depth / target))]),
        ("early-exit", "Early exit"): Predictor.with_exits(encoder, [head() for _ in range(depth)]),
        ("cascade", "Cascade"): Predictor([cut(FIRST_MODEL_DEPTH), whole]),
    }


def _check(predictor: Predictor, inputs: Inputs, trace: Trace, policy: Policy | None, clock: ClockSettings) -> None:
    """Compare logits, as the predictions of random weights vary too little to show a fault."""
    rows = np.arange(min(len(inputs), CHECKED_ROWS))

    def error(runner: Runner) -> float:
        parts = [runner.run_batch(inputs, batch, policy) for batch in (rows[:1], rows)]
        return max(np.nanmax(np.abs(part.stage_logits - trace.logits[:, part.rows])) for part in parts)

    limits = {Device(clock.on.where): FLOAT32_TOLERANCE}
    if clock.precision != "fp32":
        limits[clock.on] = ROUNDING_FACTOR * error(Runner(predictor, clock.on, "reference"))
    for device, limit in limits.items():
        found = error(Runner(predictor, device, clock.runtime))
        if not found <= limit:
            raise RuntimeMismatch(
                f"In {device.precision}, the logits of {clock.runtime} are up to {found:.2g} from those of reference "
                f"in fp32. The limit is {limit:.2g}."
            )
        log.info("  %s: logits within %.1g", device.precision, found)
