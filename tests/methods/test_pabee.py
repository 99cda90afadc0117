import numpy as np
import pytest
import torch
from pytest import approx

import harness
from harness import Evidence
from methods.pabee import MixedPatience, Patience, weighted_loss

RULE = Patience(depth=6, tolerance=0.1)


def votes(*examples):
    """Logits [layers, examples, 2] with these argmaxes."""
    return np.eye(2)[np.transpose(examples)]


def test_loss_weighs_each_exit_by_its_depth(toy_logits):
    assert weighted_loss(list(toy_logits), torch.tensor([1])).item() == approx(0.164302, abs=1e-5)


def test_the_counter_returns_to_zero_on_a_change_of_mind():
    logits = votes([0, 1, 1, 0, 0, 0])
    assert [RULE.measure(Evidence(logits[:n], np.ones(1), np.zeros(1)))[0] for n in range(1, 7)] == [0, 0, 1, 0, 1, 2]


@pytest.mark.parametrize(("patience", "layer", "answer"), [(1, 3, 1), (2, 6, 0), (0, 7, 1)])
def test_exits_when_the_counter_reaches_the_patience(trace_of, patience, layer, answer):
    trace = trace_of(votes([0, 1, 1, 0, 0, 0, 1]))
    [stage] = trace.exits(RULE, patience)
    assert (stage + 1, trace.logits[stage, 0].argmax()) == (layer, answer)


def test_each_example_of_a_batch_has_its_own_counter(trace_of):
    trace = trace_of(votes([0, 1, 1, 0, 0, 0], [1, 1, 0, 1, 0, 1], [0, 1, 0, 1, 0, 1]))
    assert (trace.exits(RULE, 1) + 1).tolist() == [3, 2, 6]


def test_regression_outputs_agree_within_the_tolerance(trace_of):
    trace = trace_of(np.reshape([2.0, 2.5, 2.55, 2.6, 9.0], (5, 1, 1)))
    [stage] = trace.exits(RULE, 2)
    assert (stage + 1, trace.logits[stage, 0, 0]) == (4, 2.6)


def test_no_tolerance_never_exits(trace_of):
    assert trace_of(np.ones((5, 1, 1))).exits(Patience(5, 0), 1) == [4]


def test_exits_share_the_pooler_and_nothing_is_frozen(sweep):
    stages, pretrained = sweep.predictor("pabee").stages, sweep.pretrained()
    assert len({id(stage.head.pooler.weight) for stage in stages}) == 1
    assert len({id(stage.head.linear.weight) for stage in stages}) == 12
    pairs = zip(stages[0].encoder.parameters(), pretrained.encoder.parameters(), strict=True)
    assert not any(torch.equal(after, before) for after, before in pairs if after.ndim > 1)


@pytest.mark.parametrize(("patience", "counts"), [(2, [10, 0]), (2.3, [7, 3]), (3, [0, 10])])
def test_a_mixed_patience_gives_its_fraction_of_the_inputs_the_higher_one(trace_of, patience, counts):
    trace = trace_of(votes(*[[1] * 6] * 10))
    assert np.bincount(trace.exits(MixedPatience(6, 0.1), patience), minlength=4).tolist() == [0, 0, *counts]


def test_mixing_meets_the_targets_and_the_tables_show_the_pure_neighbours(sweep, configure, trained):
    mixed, pure = (
        configure(methods=["pabee"], speedups=[2.5], options={"pabee": {"mix": one}}) for one in (True, False)
    )
    [_, row], [_, nearest] = harness.run(mixed).rows, harness.run(pure).rows
    assert (row.status, nearest.status, trained) == ("ok", "missed", [])
    with_mixing, without = (" ".join(harness.report([one.run_folder]).split()) for one in (mixed, pure))
    assert f"{nearest.knob:.0f}: {nearest.score:.1f} ({nearest.speedup_layers:.2f}x)" in with_mixing
    assert "accelbench's extension" in with_mixing
    assert "extension" not in without
