import numpy as np
import pytest
import torch
from pytest import approx

import harness
from harness import Evidence, TaskKind, task_loss
from harness.models.storage import load_predictor
from harness.runtime.runner import Runner
from harness.training.method import Context
from methods import cascadebert
from methods.cascadebert import CascadeBert, Confident, hard_rows, margin_loss, mean_error
from reports.metrics import speedup

LABELS, HARD = torch.tensor([0, 1, 1]), torch.tensor([False, False, True])
SMALL, LARGE = torch.tensor([[2, 0], [0, 0.5], [1, 0]]), torch.tensor([[3.0, 0], [0, 2], [0, 1]])


def test_confidence_is_the_top_probability():
    confidence = Confident().measure(Evidence(SMALL.double().numpy()[None], np.ones(3), np.zeros(3)))
    assert confidence == approx([0.880797, 0.622459, 0.731059], abs=1e-5)


def test_margin_loss_wants_more_confidence_on_easy_examples():
    assert margin_loss(SMALL[[0, 2]], HARD[[0, 2]], 0.3, TaskKind.ONE_LABEL).item() == approx(0.150262, abs=1e-5)
    assert margin_loss(SMALL[1:], HARD[1:], 0.3, TaskKind.ONE_LABEL).item() == approx(0.408599, abs=1e-5)
    assert margin_loss(SMALL, HARD, 0.3, TaskKind.ONE_LABEL).item() == approx(0.279430, abs=1e-5)
    assert margin_loss(SMALL[[0, 2]], HARD[[0, 2]], 0.1, TaskKind.ONE_LABEL) == 0


@pytest.mark.parametrize("hard", [False, True])
def test_margin_loss_needs_both_kinds(hard):
    assert margin_loss(SMALL, torch.full((3,), hard), 0.3, TaskKind.ONE_LABEL) == 0


def test_the_whole_loss():
    assert (task_loss(SMALL, LABELS).item(), task_loss(LARGE, LABELS).item()) == approx((0.638089, 0.162926), abs=1e-5)
    total = CascadeBert(margin=0.3, margin_weight=0.5).loss(SMALL, LABELS, HARD) + task_loss(LARGE, LABELS)
    assert total.item() == approx(0.940730, abs=1e-5)


@pytest.mark.parametrize(
    ("tau", "answers", "costs", "ratio"), [(0.7, [0, 1, 0], [2, 14, 2], 2.0), (0.8, [0, 1, 1], [2, 14, 14], 1.2)]
)
def test_the_first_confident_model_answers_and_all_that_ran_are_charged(trace_of, tau, answers, costs, ratio):
    trace = trace_of(torch.stack([SMALL, LARGE]), [2, 12])
    at = trace.exits(Confident(), tau), np.arange(3)
    assert (trace.logits[at].argmax(-1).tolist(), trace.layers[at].tolist()) == (answers, costs)
    assert speedup(np.full(3, 12), trace.layers[at]) == approx(ratio)


def test_a_confidence_equal_to_the_threshold_is_passed_on(trace_of):
    assert trace_of(np.zeros((2, 1, 2))).exits(Confident(), 0.5) == [1]


@pytest.mark.parametrize(
    ("passed_on", "ratio"),
    [(31, 4.121212), (59, 3.212598), (87, 2.632258), (124, 2.125), (136, 2), (68, 3), (0, 6), (408, 12 / 14)],
)
def test_the_authors_mrpc_speedups_are_met_by_passing_on_the_least_confident(trace_of, passed_on, ratio):
    logits = np.zeros((2, 408, 2))
    logits[0, :, 0] = np.linspace(0.1, 5, 408)
    trace = trace_of(logits, [2, 12])
    exits = trace.exits(Confident(), trace.solve(Confident(), trace.layers, np.full(408, 12), ratio))
    assert exits.tolist() == [1] * passed_on + [0] * (408 - passed_on)
    assert speedup(np.full(408, 12), trace.layers[exits, np.arange(408)]) == approx(ratio, abs=1e-5)


def test_a_row_is_easy_only_if_every_repeat_gets_it_right():
    wrong = torch.tensor([[0, 0, 1], [0, 1, 1], [0, 0, 1]], dtype=torch.bool)
    assert hard_rows(list(wrong)).tolist() == [False, True, True]


def test_difficulty_comes_from_held_out_rows_in_the_same_folds_for_every_repeat(sweep, configure, monkeypatch):
    fitted, predicted, given, fit, predict = [], [], [], Context.fit, Context.predict

    def spy_fit(context, model, recipe, loss=None, *, rows=None, **more):
        fitted.append(rows)
        fit(context, model, recipe, loss, rows=rows, **more)

    def spy_predict(context, model, inputs, rows):
        predicted.append((rows, predict(context, model, inputs, rows)))
        return predicted[-1][1]

    monkeypatch.setattr(Context, "fit", spy_fit)
    monkeypatch.setattr(Context, "predict", spy_predict)
    monkeypatch.setattr(cascadebert, "margin_loss", lambda *values: given.append(values[1]) or margin_loss(*values))
    options = {"cascadebert": {"folds": 3, "margin_trials": [1]}}
    assert not harness.run(configure(methods=["cascadebert"], options=options)).failed

    held_out = [set(rows) for rows, _ in predicted]
    assert held_out[:3] == held_out[3:]
    assert sorted(row for fold in held_out[:3] for row in fold) == list(range(256))
    assert [set(range(256)) - set(rows) for rows in fitted[:6]] == held_out
    assert not torch.equal(predicted[0][1], predicted[3][1])
    labels = sweep.entry("baseline").experiment.data.train.labels
    missed = {row for rows, logits in predicted for row in rows[logits.argmax(-1).numpy() != labels[rows]]}
    assert torch.cat(given).sum() == len(missed)


def test_each_model_has_its_own_depth_and_the_last_is_the_baseline(sweep, same_weights):
    small, large = sweep.predictor("cascadebert").stages
    assert (len(small.encoder.layers), len(large.encoder.layers)) == (2, 12)
    assert same_weights(large, sweep.predictor("baseline"))


def test_a_chain_of_three_charges_every_model_that_ran(sweep, configure, models, trained, monkeypatch):
    def confident(job, context):
        """A tiny model learns too little to be more confident than the one before it."""
        model = context.pretrained("model")
        model.head.linear.bias.data[0] = 3
        return harness.Predictor([model])

    monkeypatch.setattr(harness.FineTune, "train", confident)
    options = {"cascadebert": {"middle_models": [models.four], "margin_weight": 0}}
    config = configure(methods=["cascadebert"], speedups=[3], timing=True, options=options)
    _, row = harness.run(config).rows
    assert trained == [f"fine-tune {models.four}", "cascadebert"]
    assert (row.status, row.exit_counts, row.mean_layers, row.disagreements) == ("ok", [150, 150], 4, 0)
    with np.load(config.out / row.trace_file) as arrays:
        assert arrays["trace_layers"][:, 0].tolist() == [2, 6, 18]


def test_a_middle_model_is_fine_tuned_with_the_baselines_recipe_and_learns(configure, models):
    options = {"baseline": {"epochs": 12, "learning_rate": 1e-2}, "cascadebert": {"middle_models": [models.small]}}
    plan = harness.plan(configure(methods=["cascadebert"], options=options))
    entry = next(iter(plan.entries.values()))[-1]
    middle = entry.node.inputs[f"middle {models.small}"]
    middle.train(plan.store)
    split = entry.experiment.data.holdout
    runner = Runner(load_predictor(plan.store.folder(middle.key)), entry.experiment.device)
    assert middle.job.epochs == 12
    assert np.mean(runner.run(split.inputs, 32).logits.argmax(-1) == split.labels) > 0.7


def test_a_cascades_error_is_averaged_over_every_number_passed_on():
    small_is_wrong, large_is_wrong = np.array([True, False, False]), np.array([False, False, True])
    assert mean_error(np.array([0.5, 0.6, 0.9]), small_is_wrong, large_is_wrong) == approx((1 + 0 + 0 + 1) / 4 / 3)
    assert mean_error(np.array([0.9, 0.6, 0.5]), small_is_wrong, large_is_wrong) == approx((1 + 2 + 2 + 1) / 4 / 3)


def test_the_holdout_turns_down_a_margin_loss_that_ruins_the_first_model(sweep, configure, same_weights):
    def first_model(**options):
        config = configure(methods=["cascadebert"], speedups=[2], max_eval=8, options={"cascadebert": options})
        assert not harness.run(config).failed
        plan = harness.plan(config)
        return plan.evaluation(next(iter(plan.entries.values()))[-1], "dev").predictor().stages[0]

    assert same_weights(first_model(margin_weight=1000, margin_trials=[1, 0]), first_model(margin_trials=[0]))
