"""What a model costs on this machine, for a method that chooses among models."""

import numpy as np

from harness.device import Device, undisturbed
from harness.models.predictor import Predictor
from harness.runtime.runner import Runner
from harness.tasks.task import Inputs

ROWS, PASSES = 48, 4
STEPS_PER_DOUBLING = 3
"""A time is rounded to a step of about a quarter, so that noise seldom changes what is chosen by it."""


def seconds_per_text(predictor: Predictor, inputs: Inputs, device: Device) -> float:
    """At batch 1, through all its stages. Each text counts with its best time, as other work only ever adds to it."""
    runner = Runner(predictor, device)
    batches = np.random.RandomState(0).permutation(len(inputs))[:ROWS, None]

    def answer(rows: np.ndarray) -> object:
        return runner.run_batch(inputs, rows, None)

    with undisturbed():
        seconds = [[device.timed(answer, rows)[1] for rows in batches] for _ in range(PASSES)]
    steps = STEPS_PER_DOUBLING * np.log2(np.min(seconds, axis=0).mean())
    return float(2 ** (steps.round() / STEPS_PER_DOUBLING))
