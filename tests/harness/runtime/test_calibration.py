"""Temperatures, on made-up logits whose true one is known."""

import numpy as np
import pytest

from harness import TaskKind
from harness.runtime.calibration import temperature, temperatures
from harness.runtime.trace import Trace


def honest(rows, outputs):
    """Logits, and classes that are drawn by them."""
    draw = np.random.default_rng(0)
    logits = 2 * draw.standard_normal((rows, outputs))
    return logits, (logits + draw.gumbel(size=logits.shape)).argmax(-1)


@pytest.mark.parametrize("factor", [0.3, 1, 4])
def test_the_temperature_undoes_a_factor(factor):
    logits, labels = honest(8000, 5)
    assert temperature(factor * logits, labels, TaskKind.ONE_LABEL) == pytest.approx(factor, rel=0.08)
    given = 2 * logits + np.random.default_rng(1).logistic(size=logits.shape) > 0
    assert temperature(2 * factor * logits, given, TaskKind.SEVERAL_LABELS) == pytest.approx(factor, rel=0.08)


def test_rows_that_are_all_right_prove_no_certainty():
    logits = np.tile([3.0, 0], (48, 1))
    found = temperature(logits, np.zeros(48), TaskKind.ONE_LABEL)
    assert TaskKind.ONE_LABEL.confidence(logits[0] / found) == pytest.approx(49 / 50, abs=1e-3)


def test_a_stage_is_fitted_on_the_rows_that_exit_there_unless_they_are_few():
    logits, labels = honest(4000, 3)
    exits = np.repeat([0, 1, 2], [2000, 1990, 10])
    stages = np.array([np.where(exits[:, None] == 0, 3, 1) * logits, logits / 2, 2 * logits])
    trace = Trace(logits=stages, layers=None, flops=None, lengths=None, hashes=None)
    assert temperatures(trace, labels, exits) == pytest.approx([3, 0.5, 2], rel=0.12)
