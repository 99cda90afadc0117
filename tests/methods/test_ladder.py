"""The ladder's weights, prices and choice of rungs, on logits that are made to order."""

import numpy as np
import pytest
import torch

import harness
from harness import Device, Evidence, Inputs, TaskKind
from harness.training.costs import seconds_per_text
from harness.training.method import Context
from methods.ladder import NotWorthThePrice, Trial, best_trial, blend_weights, brier_errors, likely_answers, trials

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


def test_on_a_few_rows_each_rung_weighs_about_twice_the_one_before():
    logits, labels = witnesses([3.0, 3.0, 3.0], rows=4)
    assert blend_weights(logits, labels) == pytest.approx(np.array([1, 2, 4]) / 7, abs=0.05)


def test_the_error_is_that_of_the_probabilities():
    logits = torch.tensor([[0.75, 0.25]]).log().double()
    assert brier_errors(logits, torch.tensor([[0, 1]]), TaskKind.ONE_LABEL) == pytest.approx([2 * 0.75**2])
    either = brier_errors(logits, torch.tensor([[0.5, 0.5]]), TaskKind.ONE_LABEL)
    assert either == pytest.approx([0.75**2 + 0.25**2])
    several = brier_errors(torch.zeros(1, 3).double(), torch.tensor([[1, 0, 0]]), TaskKind.SEVERAL_LABELS)
    assert several == pytest.approx([0.75])


@pytest.mark.parametrize(("rows", "expected"), [(100, [0.75, 0.25]), (900, [0.95, 0.05])])
def test_the_consensus_counts_for_less_the_more_labels_there_are(rows, expected):
    undecided = torch.zeros(rows, 2).double()
    one = likely_answers(torch.zeros(rows, dtype=torch.long), undecided, TaskKind.ONE_LABEL)
    several = likely_answers(torch.tensor([[True, False]] * rows), undecided, TaskKind.SEVERAL_LABELS)
    assert one[0].tolist() == several[0].tolist() == pytest.approx(expected)


def chosen(logits, labels):
    costs = np.array([1.0, 8.0, 64.0])
    tried = list(trials(logits, labels, TaskKind.ONE_LABEL, costs, [False] * 3))
    return best_trial(tried, np.geomspace(1, costs.sum(), 17)[1:])


def test_no_small_holdout_drops_the_best_rung_or_lets_the_worst_outweigh_it():
    logits, labels = witnesses([1.0, 1.2, 1.4], rows=20 * 12)
    for rows in torch.arange(len(labels)).split(12):
        best = chosen(logits[:, rows], labels[rows])
        assert best.rungs[-1] == 2
        assert best.rungs[0] != 0 or best.weights[-1, 0] < best.weights[-1, -1]


@pytest.mark.parametrize(("rows", "last"), [(30, 2), (1000, 1)])
def test_only_a_large_holdout_drops_the_dearest_rung(rows, last):
    logits, labels = witnesses([1.0, 1.5, 1.5], rows)
    logits[2] = logits[2].roll(1, 0)
    assert chosen(logits, labels).rungs[-1] == last


def test_its_size_is_estimated_as_that_of_all_its_rungs(configure):
    config = configure(methods=["ladder"], options={"ladder": {"rungs": RUNGS}}, speedups=[2])
    [(experiment, [_, entry])] = harness.plan(config).entries.items()
    sizes = [experiment.setup.backbone.weight_bytes(depth) for depth in (2, 4, 12)]
    assert entry.method.disk_bytes(experiment.setup) == sum(sizes)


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
