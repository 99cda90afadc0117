import numpy as np
import pytest
import torch
from pytest import approx

import harness
from harness import Evidence, task_loss
from methods.deebert import LowEntropy, exits_loss

GOLD = torch.tensor([1])


def entropy(logits):
    return LowEntropy(len(logits)).measure(Evidence(np.array([[logits]], float), np.ones(1), np.zeros(1)))[0]


def test_toy_cross_entropies_and_entropies(toy_logits):
    assert [task_loss(z, GOLD).item() for z in toy_logits] == approx([0.798139, 0.313262, 0.048587, 0.018150], abs=1e-5)
    assert [entropy(z[0].tolist()) for z in toy_logits] == approx([0.688172, 0.582203, 0.190865, 0.090095], abs=1e-5)
    assert entropy([2, 0, -1]) == approx(0.524267, abs=1e-5)


def test_stage_two_sums_the_side_exits(toy_logits):
    assert exits_loss(list(toy_logits[:-1]), GOLD).item() == approx(1.159988, abs=1e-5)


@pytest.mark.parametrize(("threshold", "layer"), [(0.7, 1), (0.6, 2), (0.2, 3), (0.1, 4), (0, 4)])
def test_exits_at_the_first_low_entropy(toy_logits, trace_of, threshold, layer):
    assert trace_of(toy_logits).exits(LowEntropy(2), threshold) + 1 == [layer]


def test_an_entropy_equal_to_the_threshold_does_not_exit(toy_logits, trace_of):
    assert trace_of(toy_logits).exits(LowEntropy(2), entropy([0, 1])) + 1 == [3]


@pytest.mark.parametrize("gap", [90, 110, 1000])
def test_entropy_of_a_certain_answer_is_zero(gap):
    assert entropy([gap, 0]) == approx(0, abs=1e-30)


def test_the_top_of_the_knob_exits_even_on_a_uniform_answer(trace_of):
    rule = LowEntropy(3)
    assert trace_of(np.zeros((4, 1, 3))).exits(rule, rule.knob.high) == [0]


def test_stage_two_leaves_the_baseline_as_it_was(sweep, same_weights):
    [baseline], stages = sweep.predictor("baseline").stages, sweep.predictor("deebert").stages
    assert len(stages) == 12
    assert same_weights(stages[-1].encoder, baseline.encoder)
    assert same_weights(stages[-1].head, baseline.head)


def test_each_side_exit_starts_from_its_own_copy_of_the_pretrained_pooler(sweep, configure):
    config = configure(methods=["deebert"], options={"deebert": {"learning_rate": 1e-12}})
    harness.run(config)
    plan = harness.plan(config)
    stages = plan.evaluation(next(iter(plan.entries.values()))[-1], "dev").predictor().stages
    assert len({id(stage.head.pooler.weight) for stage in stages}) == 12
    pretrained = sweep.pretrained().head.pooler.weight
    assert [torch.allclose(stage.head.pooler.weight, pretrained, atol=1e-6) for stage in stages] == [True] * 11 + [
        False
    ]
