"""The ladder's weights, prices and choice of rungs, on logits that are made to order."""

import numpy as np
import pytest
import torch

import harness
from harness import Device, Evidence, Inputs, TaskKind
from harness.training.costs import seconds_per_text
from harness.training.method import Context
from methods.ladder import NotWorthThePrice, Trial, best_trial, blend_weights, brier_errors

RUNGS = [{"method": "bert-nl", "depth": 2}, {"method": "bert-nl", "depth": 4}, "baseline"]


def witnesses(strengths, rows=4000):
    """Labels, and each witness's exact logits from evidence of its own."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(3, (rows,), generator=generator)
    noise = torch.randn(len(strengths), rows, 3, generator=generator, dtype=torch.float64)
    strengths = torch.tensor(strengths)[:, None, None]
    return strengths * (strengths * torch.eye(3)[labels] + noise), labels


def test_independent_evidence_adds_up_and_overconfidence_and_noise_are_weighed_down():
    logits, labels = witnesses([1.0, 1.5, 1.0])
    logits[1] *= 4
    logits[2] = logits[2].roll(1, 0)
    assert blend_weights(logits, labels) == pytest.approx([1, 0.25, 0], abs=0.08)


def test_on_a_few_rows_the_weights_stay_near_a_plain_mean():
    logits, labels = witnesses([3.0, 3.0], rows=4)
    assert blend_weights(logits, labels) == pytest.approx([0.5, 0.5], abs=0.1)


def test_the_error_is_that_of_the_probabilities():
    logits = torch.tensor([[0.75, 0.25]]).log().double()
    assert brier_errors(logits, torch.tensor([1]), TaskKind.ONE_LABEL) == pytest.approx([2 * 0.75**2])
    several = brier_errors(torch.zeros(1, 3).double(), torch.tensor([[True, False, False]]), TaskKind.SEVERAL_LABELS)
    assert several == pytest.approx([0.75])


def trial(rungs, costs, errors):
    """Of two texts. The first is sure at once, and the second has a doubt of 0.5 until it is right."""
    errors = np.array([[0, error] for error in errors])
    return Trial(rungs, np.eye(len(rungs)), np.array(costs, float), np.minimum(errors, 0.5), errors)


def test_a_price_is_the_next_cost_over_the_share_of_doubt_that_it_settles():
    assert trial((0, 1, 2), [1, 10, 40], [1, 0.75, 0.625]).prices == pytest.approx([1, 8, 1])


def test_a_rung_is_left_out_if_it_adds_cost_alone_and_kept_if_it_settles_things_cheaply():
    budgets, without = np.geomspace(1.1, 200, 16), trial((0, 2), [1, 100], [1, 0])
    useless, useful = (trial((0, 1, 2), [1, 10, 100], [1, error, 0]) for error in (1, 0.2))
    assert best_trial([useless, without], budgets) is without
    assert best_trial([without, useful], budgets) is useful


def test_a_dear_next_rung_takes_more_doubt():
    logits, prices = np.log([[[0.8, 0.2], [0.8, 0.2]]]), np.array([[[1.0], [4.0]]])
    seen = Evidence(logits, np.ones(2), np.zeros(2), prices)
    assert NotWorthThePrice().exits(seen, 0.1).tolist() == [False, True]


def test_rungs_are_ordered_by_the_measured_time(configure, monkeypatch):
    """On a made-up clock, by which two layers are slower than four."""
    seconds = {2: 5.0, 4: 1.0, 12: 30.0}
    monkeypatch.setattr(Context, "seconds_per_text", lambda _, model: seconds[model.stages[0].layer_count])
    config = configure(methods=["ladder"], options={"ladder": {"rungs": RUNGS, "cost": "clock"}}, speedups=[2])
    assert harness.run(config).failed == []
    work = harness.plan(config)
    [[_, entry]] = work.entries.values()
    depths = [stage.layer_count for stage in work.evaluation(entry, "dev").predictor().stages]
    assert depths in ([4, 2], [4, 12], [4, 2, 12])


def test_a_given_baseline_has_the_last_word_alone(configure, fine_tuned):
    options = {"ladder": {"rungs": [{"method": "bert-nl", "depth": 1}, "baseline"]}}
    given = fine_tuned(["negative", "positive"])
    config = configure(baseline=given, backbone=given, methods=["ladder"], options=options, max_train=32, max_eval=32)
    harness.run(config)
    work = harness.plan(config)
    [[_, entry, _]] = work.entries.values()
    assert work.evaluation(entry, "dev").predictor().blend.weights[-1].tolist() == [0, 1]


def test_a_texts_time_is_its_best_and_is_rounded_to_a_step(sweep, monkeypatch):
    times = iter([9.0] * 3 + [1.0, 2.1, 3.1] + [5.0] * 6)
    monkeypatch.setattr(Device, "timed", lambda device, work, rows: (work(rows), next(times)))
    inputs = Inputs(sweep.evaluation("baseline").inputs.texts[:3])
    assert seconds_per_text(sweep.predictor("baseline"), inputs, sweep.plan.device) == 2
