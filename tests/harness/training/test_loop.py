import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from harness import Device, Head, Inputs, Recipe, task_loss
from harness.store import Store
from harness.tasks.task import Split
from harness.training.loop import fit, rate_factor
from harness.training.snapshots import Snapshots


def train(model, loss, judge=None, rows=range(10), lengths=(128,) * 10, **recipe):
    split = Split(Inputs([("",)] * 10), np.arange(10), np.arange(10))
    device = Device(torch.device("cpu"))
    with tempfile.TemporaryDirectory() as folder:
        snapshots = Snapshots(Store(Path(folder)), 300, device)
        settings = {"split": split, "rows": np.array(rows), "device": device, "judge": judge, "snapshots": snapshots}
        fit(model, loss, Recipe(**recipe), lengths=np.array(lengths), title="test", **settings)


def test_the_rate_rises_then_falls_in_lines():
    assert [rate_factor(step, 4, 0) for step in range(4)] == [1, 0.75, 0.5, 0.25]
    assert [rate_factor(step, 5, 0.2) for step in range(5)] == [0.5, 1, 0.75, 0.5, 0.25]
    assert rate_factor(0, 1, 0.1) > 0


def test_regression_takes_the_squared_error():
    assert task_loss(torch.tensor([[1.0], [2.0]]), torch.tensor([2.0, 5.0], dtype=torch.float64)) == 5


def test_each_epoch_shuffles_the_given_rows_and_drops_none():
    torch.manual_seed(0)
    model, batches = nn.Linear(1, 1), []
    train(model, lambda batch: batches.append(batch) or model.weight.sum(), rows=range(3, 10), batch_size=4, epochs=2)
    first, second = (np.concatenate([batch.rows for batch in epoch]).tolist() for epoch in (batches[:2], batches[2:]))
    assert sorted(first) == sorted(second) == list(range(3, 10))
    assert first != second
    assert [(batch.step, batch.steps) for batch in batches] == [(step, 4) for step in range(4)]
    assert all(batch.labels.tolist() == batch.rows.tolist() for batch in batches)
    assert not model.training


@pytest.mark.parametrize("correct", [True, False])
def test_updates_are_adamws_with_clipping_and_no_decay_on_biases(correct):
    model = nn.Linear(1, 1).double()
    nn.init.ones_(model.weight), nn.init.ones_(model.bias)
    recipe = {"learning_rate": 0.1, "weight_decay": 0.5, "batch_size": 2, "epochs": 1, "bias_correction": correct}
    train(model, lambda _: (model.weight**2 + 2 * model.bias**2).sum(), **recipe)

    values, mean, square = np.ones(2), 0, 0
    for step in range(1, 6):
        gradient = np.array([2, 4]) * values
        gradient /= max(1, np.linalg.norm(gradient))
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        m, v = (mean / (1 - 0.9**step), square / (1 - 0.999**step)) if correct else (mean, square)
        values = values - 0.1 * (6 - step) / 5 * (m / (np.sqrt(v) + 1e-8) + [0.5, 0] * values)
    assert [model.weight.item(), model.bias.item()] == pytest.approx(values, abs=1e-5)


def test_new_linear_layers_take_the_head_rate():
    head = Head(nn.Linear(2, 2), 2)
    before = head.pooler.bias.clone()
    recipe = {"learning_rate": 0.01, "head_learning_rate": 0.5, "epochs": 1}
    train(head, lambda _: -head.pooler.bias.sum() - head.linear.bias.sum(), **recipe)
    assert [*(head.pooler.bias - before).tolist(), *head.linear.bias.tolist()] == pytest.approx(
        [0.01, 0.01, 0.5, 0.5], abs=1e-5
    )


@pytest.mark.parametrize(("keep", "epoch"), [("best", 1), ("last", None)])
def test_the_best_epoch_is_kept_on_request(keep, epoch):
    model, seen = nn.Linear(1, 1), []

    def judge():
        seen.append(model.weight.item())
        return [1, 3, 2][len(seen) - 1]

    train(model, lambda _: model.weight.sum(), judge, learning_rate=0.1, epochs=3, keep=keep)
    assert (seen.index(model.weight.item()) if seen else None) == epoch


def test_divergence_is_an_error():
    model = nn.Linear(1, 1)
    with pytest.raises(FloatingPointError, match="learning_rate"):
        train(model, lambda _: model.weight.sum() * math.nan)


def test_embeddings_learn_as_from_dense_gradients_and_are_left_dense():
    table = nn.Embedding(10, 3)
    plain = nn.ParameterList([nn.Parameter(table.weight.detach().clone())])
    for model, look_up in ((table, table), (plain, lambda ids: plain[0][ids])):
        torch.manual_seed(0)
        train(model, lambda batch, f=look_up: f(batch.labels // 2).square().sum(), batch_size=4, learning_rate=0.1)
    torch.testing.assert_close(table.weight, plain[0])
    assert not table.sparse


def test_a_weight_that_a_batch_does_not_reach_stays_put_and_one_reached_twice_gets_the_sum():
    model, seen = nn.ParameterList(nn.Parameter(torch.zeros(1)) for _ in range(2)), []

    def loss(batch):
        seen.append([weight.item() for weight in model])
        return (model[0] - 3 * model[0] + (model[1] if batch.step == 0 else 0)).sum()

    train(model, loss, batch_size=4, epochs=1, learning_rate=0.1, warmup=0, bias_correction=True)
    assert seen[1] == pytest.approx([0.1, -0.1])
    assert seen[2][0] > seen[1][0]
    assert seen[2][1] == seen[1][1]
