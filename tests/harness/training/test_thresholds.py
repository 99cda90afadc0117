"""The loss, the first biases and the thresholds of several labels."""

import numpy as np
import pytest
import torch
from pytest import approx

from harness import Checkpoint, CustomStage, Device, Head, Inputs, Predictor, Recipe, TaskKind, task_loss
from harness.tasks.task import Split
from harness.training.thresholds import best_offsets, set_thresholds, start_at_priors
from methods.kd import soft_loss

ODDS = torch.tensor([[3, 1 / 4], [1, 1 / 9]]).log()
GOLD = torch.tensor([[True, False], [False, True]])


def test_the_loss_is_summed_over_the_labels():
    assert task_loss(ODDS, GOLD).item() == approx(-np.log([0.75 * 0.8, 0.5 * 0.1]).mean())
    assert task_loss(ODDS[:, :1], GOLD[:, :1]).item() == approx(-np.log([0.75, 0.5]).mean())


def test_a_student_learns_each_labels_probability():
    divergence = 0.75 * np.log(1.5) + 0.25 * np.log(0.5) + 0.2 * np.log(0.4) + 0.8 * np.log(1.6)
    assert soft_loss(torch.zeros(1, 2), ODDS[:1], 1, TaskKind.SEVERAL_LABELS).item() == approx(divergence)


def test_only_a_new_head_starts_at_the_priors():
    new, trained = heads = torch.nn.ModuleList(Head(torch.nn.Linear(2, 2), 2) for _ in range(2))
    trained.linear.bias.data += 1
    start_at_priors(heads, np.arange(9)[:, None] < [2, 0])
    assert new.linear.bias.sigmoid().tolist() == approx([0.25, 0.05])
    assert trained.linear.bias.tolist() == [1, 1]


def shy_logits(rows=(200, 200, 10, 10), shyness=(3, -2, 4, 4)):
    """Each label's rows lie within 0.5 of -shyness + 1.5, and the others as near -shyness - 1.5."""
    labels = np.arange(400)[:, None] < rows
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, labels.shape)
    return 3 * labels - 1.5 + noise - shyness, labels


def test_macro_f1_gives_common_labels_their_own_threshold_and_rare_ones_one_together():
    logits, labels = shy_logits()
    offsets = best_offsets(logits, labels, "macro-f1")
    assert np.array_equal(logits + offsets > 0, labels)
    assert offsets[2] == offsets[3]


def test_micro_f1_has_one_threshold():
    logits, labels = shy_logits(shyness=(3, 3.3, 3, 2.7))
    offsets = best_offsets(logits, labels, "micro-f1")
    assert np.array_equal(logits + offsets > 0, labels)
    assert len(set(offsets)) == 1


@pytest.mark.parametrize("metric", ["micro-f1", "macro-f1"])
def test_thresholds_that_are_set_stay(metric):
    logits, labels = shy_logits()
    assert not best_offsets(logits + best_offsets(logits, labels, metric), labels, metric).any()
    assert not best_offsets(logits, np.zeros_like(labels), metric).any()


class Fixed(CustomStage):
    """Gives its rows of a table, and half of the logits of the stage before it."""

    reads_logits = True

    def __init__(self, tokenizer, table):
        super().__init__(tokenizer, table.shape[1])
        self.table = torch.tensor(table)

    def forward(self, batch, earlier):
        return self.table[batch.rows] + earlier.sum(0) / 2

    def flops(self, inputs):
        return np.ones(len(inputs))

    def shift(self, offsets):
        self.table += offsets


def test_a_stage_that_reads_earlier_logits_gets_its_threshold_after_them(models):
    logits, labels = shy_logits(shyness=4)
    holdout = Split(Inputs([("film",)] * len(labels)), labels, np.arange(len(labels)))
    tokenizer = Checkpoint.find(models.small).tokenizer
    first, second = Fixed(tokenizer, logits), Fixed(tokenizer, np.zeros_like(logits))
    set_thresholds(Predictor([first, second]), holdout, "micro-f1", Device.choose("cpu", "fp32"))
    assert np.array_equal(first.table > 0, labels)
    assert np.array_equal(second.table + first.table / 2 > 0, labels)


def test_epochs_are_added_up_to_the_fewest_updates():
    recipe = Recipe(epochs=3, batch_size=10, min_updates=100)
    assert [recipe.epochs_on(rows) for rows in (95, 250, 10_000)] == [10, 4, 3]
    assert "min_updates" not in Recipe().stored_options()
