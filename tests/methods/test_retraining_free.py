from copy import deepcopy

import numpy as np
import pytest
import torch
from pytest import approx

import harness
from harness import Batch, Checkpoint
from methods.narrowing import Budget
from methods.retraining_free import LeastSquares, rearranged, search, tune


@pytest.mark.parametrize(("second_head", "expected"), [(7.0, ([[0, 1]], [[0]])), (4.0, ([[0]], [[0, 1, 2]]))])
def test_the_search_splits_the_budget_for_the_most_importance(second_head, expected):
    of_heads, of_units = torch.tensor([[9, second_head]]), torch.tensor([[8.0, 3, 2, 1]])
    assert search(of_heads, of_units, Budget(total=5, head=2, unit=1)) == expected


def test_every_layer_keeps_a_head_and_a_unit_within_the_budget():
    scores = torch.tensor([[9.0, 8, 7], [0, 0.1, 0]])
    assert search(scores, scores, Budget(total=7, head=2, unit=1)) == ([[0], [1]], [[0, 1], [1]])


def test_rearranging_prunes_members_whose_gradients_cancel():
    gradients = torch.tensor([[1.0, 1.1, -1.2, 5]])  # by importance alone, 0 and 1 go, and their gradients add up
    assert rearranged(gradients, [2, 3]) == [0, 3]


def test_the_scales_solve_damped_least_squares():
    torch.manual_seed(0)
    weight, inputs, missing = torch.randn(3, 4), torch.randn(10, 4), torch.randn(10, 3)
    problem = LeastSquares(weight, size=2)
    for half in (slice(5), slice(5, 10)):
        problem.add(inputs[half], missing[half])
    columns = torch.stack([(inputs[:, group] @ weight[:, group].T).flatten() for group in ([0, 1], [2, 3])], dim=1)
    damped = torch.cat([columns, torch.eye(2)]), torch.cat([missing.flatten(), torch.zeros(2)])[:, None]
    offsets = torch.linalg.lstsq(*damped).solution[:, 0]
    torch.testing.assert_close(problem.scales(), (1 + offsets).repeat_interleave(2))


@pytest.mark.parametrize("name", ["four", "modern"])
@torch.no_grad()
def test_tuning_gives_a_unit_the_work_of_its_pruned_twin(models, name):
    teacher = Checkpoint.find(getattr(models, name)).load(2).eval().encoder
    parts, batch = teacher.parts[1], Batch(harness.load_task("demo").holdout.inputs, np.arange(100))
    for weight in torch.nn.ModuleList(parts.matrices[2]).parameters():
        weight[1] = weight[0]
    parts.contract.weight[:, :2] = torch.linspace(-1, 1, 32)[:, None]
    student = deepcopy(teacher)
    student.narrow(1, range(2), range(1, 64))
    tune(student, teacher, [batch])
    assert student.parts[1].contract.weight[0, 0].item() == approx(-2, abs=0.02)
    torch.testing.assert_close(student(batch), teacher(batch), atol=0.03, rtol=0)


def test_it_meets_its_target_and_takes_no_update(sweep, configure, monkeypatch):
    monkeypatch.delattr(harness.Context, "fit")
    _, row = harness.run(configure(methods=["retraining-free"], match="flops", speedups=[1.5])).rows
    assert row.status == "ok"
