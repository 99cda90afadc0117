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
from harness.training.loop import Loop
from harness.training.snapshots import Snapshots
from harness.training.stopping import Stopping, rate_factor


def train(model, loss, judge=None, rows=range(10), lengths=(128,) * 10, rates=None, **recipe):
    split = Split(Inputs([("",)] * 10), np.arange(10), np.arange(10))
    device = Device(torch.device("cpu"))
    data = {"split": split, "rows": np.array(rows), "lengths": np.array(lengths)}
    loop = Loop(model, loss, Recipe(**recipe), **data, rates=rates, device=device)
    with tempfile.TemporaryDirectory() as folder:
        loop.fit(judge, "test", Snapshots(Store(Path(folder)), 300, device))


def test_the_rate_rises_then_falls_in_lines():
    assert [rate_factor(step, 4, 0) for step in range(4)] == [1, 0.75, 0.5, 0.25]
    assert [rate_factor(step, 5, 0.2) for step in range(5)] == [0.5, 1, 0.75, 0.5, 0.25]
    assert rate_factor(0, 1, 0.1) > 0


def test_a_weight_with_a_rate_of_its_own_is_not_scheduled_decayed_or_clipped():
    model = nn.ParameterList([torch.ones(1, 1), torch.ones(1, 1)])
    usual, gate = model

    def loss(batch):
        return (10**batch.step * usual + gate).sum()

    train(model, loss, rates={gate: 0.1}, batch_size=2, epochs=1, warmup=0.5, weight_decay=1)
    assert gate.item() == pytest.approx(1 - 5 * 0.1)


@pytest.mark.parametrize(("full_rate_updates", "share"), [(0, 1), (5, 0.5), (20, 1), (80, 1)])
def test_a_long_training_has_a_lower_rate(full_rate_updates, share):
    model = nn.ParameterList([torch.zeros(1)])
    recipe = {"learning_rate": 0.1, "rate_falls": False, "full_rate_updates": full_rate_updates}
    train(model, lambda _: model[0].sum(), batch_size=1, epochs=2, **recipe)
    assert model[0].item() == pytest.approx(-20 * 0.1 * share)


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


def test_each_score_of_the_holdout_is_logged_in_detail(caplog):
    model, scores = nn.Linear(1, 1), iter([81.26, 79])
    with caplog.at_level("DEBUG", "harness.training.loop"):
        train(model, lambda _: model.weight.sum(), lambda: next(scores), batch_size=4, epochs=2, keep="best")
    assert [(record.levelname, record.message.strip()) for record in caplog.records] == [
        ("DEBUG", "test: the holdout scores 81.3 after 1.0 epochs."),
        ("DEBUG", "test: the holdout scores 79.0 after 2.0 epochs."),
    ]


def test_a_stalled_training_anneals_stops_and_keeps_its_best():
    model, seen, modes = nn.Linear(1, 1), [], []

    def judge():
        seen.append(model.weight.item())
        return [1, 3, 2, 3, 2][len(seen) - 1]

    def loss(batch):
        modes.append(model.training)
        return model.weight.sum()

    train(model, loss, judge, learning_rate=0.1, epochs=100, batch_size=2, patience=2, rate_falls=False)
    assert modes == [True] * 25
    assert not model.training
    assert -np.diff(seen) == pytest.approx([0.5, 0.5, 0.5, 0.1 + 0.08 + 0.06 + 0.04 + 0.02], abs=1e-4)
    assert model.weight.item() == seen[3]


@pytest.mark.parametrize(
    ("per_epoch", "recipe", "checks"),
    [
        (1001, {"epochs": 2}, [334, 668, 1001, 1335, 1669, 2002]),
        (2, {"epochs": 6, "min_updates": 9}, [10, 12]),
        (2, {"epochs": 4, "warmup": 0.6}, [6, 8]),
    ],
)
def test_long_epochs_are_checked_in_parts_and_the_first_updates_never(per_epoch, recipe, checks):
    stopping = Stopping(Recipe(patience=1, **recipe), per_epoch)
    assert [done for done in range(1, stopping.limit + 1) if stopping.check_is_due(done)] == checks


@pytest.mark.parametrize(("last", "kept"), [(89.7, True), (89.5, False)])
def test_the_annealed_end_is_kept_unless_an_earlier_check_leads_by_more_than_noise(last, kept):
    stopping = Stopping(Recipe(patience=2, epochs=3), per_epoch=1)
    assert [stopping.note(score, done) for done, score in enumerate([90, 89.9, last], 1)] == [True, False, kept]


def test_a_patient_training_ends_alike_wherever_it_is_interrupted(tmp_path):
    split, device = Split(Inputs([("",)] * 10), np.arange(10), np.arange(10)), Device(torch.device("cpu"))
    recipe = Recipe(learning_rate=0.1, epochs=20, batch_size=4, patience=2)

    def attempt(folder, stop=None):
        torch.manual_seed(0)
        model, steps = nn.Linear(1, 1), []

        def loss(batch):
            if batch.step == stop:
                raise KeyboardInterrupt
            steps.append(batch.step)
            return model.weight.sum()

        loop = Loop(model, loss, recipe, split=split, rows=np.arange(10), lengths=np.ones(10), device=device)
        loop.fit(lambda: -abs(model.weight.item() + 0.6), "", Snapshots(Store(tmp_path / folder), 0, device))
        return model.weight.item(), steps

    weight, steps = attempt("whole")
    assert len(steps) == 15
    for stop in (10, 13):
        with pytest.raises(KeyboardInterrupt):
            attempt(str(stop), stop)
        assert attempt(str(stop)) == (weight, steps[stop:])


def test_divergence_is_an_error():
    model = nn.Linear(1, 1)
    with pytest.raises(FloatingPointError, match="learning_rate"):
        train(model, lambda _: model.weight.sum() * math.nan)


@pytest.mark.parametrize("lengths", [(128,) * 10, (500,) * 10], ids=["whole", "in parts"])
@pytest.mark.parametrize("words", [10, 32, 100], ids=["stepped whole", "gathered at first", "gathered"])
@pytest.mark.parametrize("tied_at", [None, 0, 2])
@pytest.mark.parametrize("bias_correction", [True, False])
def test_embeddings_learn_as_from_dense_gradients_and_are_left_dense(lengths, words, tied_at, bias_correction):
    torch.manual_seed(0)
    table = nn.Embedding(words, 3)
    plain = nn.ParameterList([nn.Parameter(table.weight.detach().clone())])
    for model, weight, look_up in ((table, table.weight, table), (plain, plain[0], lambda ids: plain[0][ids])):

        def loss(batch, weight=weight, look_up=look_up):
            return look_up(batch.labels // 2).square().sum() + (weight.sum() if batch.step == tied_at else 0)

        torch.manual_seed(0)
        recipe = {"batch_size": 4, "learning_rate": 0.1, "weight_decay": 0.3, "bias_correction": bias_correction}
        train(model, loss, lengths=lengths, **recipe)
    torch.testing.assert_close(table.weight, plain[0])
    assert not table.sparse


def test_a_sparse_gradient_that_is_not_by_rows_trains_too():
    model = nn.ParameterList([nn.Parameter(torch.zeros(2, 2))])
    second = torch.tensor([[1]])
    train(model, lambda _: model[0].gather(1, second, sparse_grad=True).sum(), learning_rate=0.1, epochs=1)
    torch.testing.assert_close(model[0], torch.tensor([[0, -0.1], [0, 0]]))


@pytest.mark.parametrize("stop", range(1, 8))
def test_embeddings_go_on_from_a_snapshot_to_the_same_bits(stop):
    split, device = Split(Inputs([("",)] * 10), np.arange(10), np.arange(10)), Device(torch.device("cpu"))
    recipe = Recipe(learning_rate=0.1, weight_decay=0.3, batch_size=2, epochs=2)

    def run(steps, state=None):
        torch.manual_seed(0)
        table = nn.Embedding(50, 5)
        rows = {"split": split, "rows": np.arange(10), "lengths": np.ones(10)}
        loop = Loop(table, lambda batch: table(batch.labels).sin().sum(), recipe, device=device, **rows)
        assert state is None or loop.restore(state)
        for step in range(loop.done, steps):
            loop.update(step)
        return loop.state()

    assert torch.equal(run(10, run(stop))[0]["weight:weight"], run(10)[0]["weight:weight"])


def test_a_weight_that_a_batch_does_not_reach_stays_put_and_one_reached_twice_gets_the_sum():
    model, seen = nn.ParameterList(nn.Parameter(torch.zeros(1)) for _ in range(2)), []

    def loss(batch):
        seen.append([weight.item() for weight in model])
        return (model[0] - 3 * model[0] + (model[1] if batch.step == 0 else 0)).sum()

    train(model, loss, batch_size=4, epochs=1, learning_rate=0.1, warmup=0, bias_correction=True)
    assert seen[1] == pytest.approx([0.1, -0.1])
    assert seen[2][0] > seen[1][0]
    assert seen[2][1] == seen[1][1]
