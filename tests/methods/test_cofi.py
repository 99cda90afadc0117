import math

import numpy as np
import pytest
import torch
from pytest import approx

import harness
from harness import Batch, Checkpoint, Predictor, Shape
from harness.models.storage import load_predictor, save_predictor
from methods import cofi, gates
from methods.narrowing import Budget

BATCH = Batch(harness.load_task("demo").holdout.inputs, np.arange(5))
SHAPE = Shape(depth=2, width=8, feed_forward=4, heads=2)
OPEN, CLOSED = 30.0, -30.0


def parameters(**closed):
    """All open, but for those at the given indices."""
    a = gates.first_parameters(SHAPE).each(lambda part: torch.full(part.shape, OPEN))
    for name, index in closed.items():
        getattr(a, name)[index] = CLOSED
    return a


def test_a_gates_draw_chance_and_settled_value():
    drawn = gates.drawn(torch.zeros(4), torch.tensor([0.1, 0.5, 0.7, 0.9]))
    assert drawn.tolist() == approx([0, 0.5, 1.2 / (1 + (3 / 7) ** 1.5) - 0.1, 1], abs=1e-6)
    assert gates.chance_open(torch.tensor(0.0)).item() == approx(1 / (1 + 11 ** (-2 / 3)))
    assert gates.settled(torch.tensor(1.0)).item() == approx(1 / (1 + math.exp(-1.2)))


def test_the_chance_of_being_open_is_that_of_the_draws():
    torch.manual_seed(0)
    a = torch.tensor(-1.5)
    assert (gates.drawn(a, torch.rand(40_000)) > 0).float().mean().item() == approx(
        gates.chance_open(a).item(), abs=0.01
    )


def test_a_weight_counts_as_the_product_of_its_gates():
    a = parameters(heads=(0, 0), attention=1, units=(1, 0), hidden=slice(2))
    assert gates.expected_share(a, SHAPE).item() == approx(6 * (1 * 16 + 7 * 2) / (8 * (4 * 16 + 8 * 2)))


def test_each_teachers_layer_takes_the_closest_below_the_last_match():
    assert [cofi.teacher_layers(depth) for depth in (12, 6, 2)] == [[3, 6, 9, 12], [2, 3, 5, 6], [1, 2]]
    teacher, student = torch.tensor([[0.0], [9], [5]]), torch.tensor([[1.0], [7], [6], [9]])
    assert cofi.layer_loss(list(teacher), list(student)).item() == (6 - 5) ** 2 + (7 - 9) ** 2 + (1 - 0) ** 2
    assert cofi.layer_loss(list(teacher), list(student[3:])).item() == (9 - 5) ** 2


def test_the_multipliers_ascend_while_the_gates_descend():
    gap, multipliers = torch.tensor(-0.5, requires_grad=True), torch.tensor([2.0, 3.0], requires_grad=True)
    loss = cofi.lagrangian(gap, multipliers)
    loss.backward()
    assert (loss.item(), gap.grad.item(), multipliers.grad.tolist()) == (-0.25, -1, [0.5, -0.25])


def test_gates_that_are_over_the_budget_close_from_the_lowest():
    a = parameters(units=slice(2))._replace(heads=torch.tensor([[4.0, -1], [3, 4]]))
    assert cofi.open_heads(cofi.within(a, Budget(total=30, head=10, unit=1), 2), 2) == [[0], [0, 1]]


@pytest.mark.parametrize("name", ["four", "distilled", "modern"])
@torch.no_grad()
def test_the_model_that_is_cut_and_stored_is_the_gated_one(models, tmp_path, name):
    torch.manual_seed(0)
    model = Checkpoint.find(getattr(models, name)).load(2).eval()
    for weight in model.parameters():
        weight += 0.2 * torch.randn_like(weight)
    z, dimensions = (
        gates.first_parameters(model.encoder.shape).each(lambda a: 0.5 + torch.rand_like(a) / 2),
        [*range(0, 32, 2)],
    )
    z.heads[:, 0] = z.units[:, :40] = z.attention[1] = z.feed_forward[2] = z.hidden[1::2] = 0
    with gates.gated(model, z):
        expected = model(BATCH)
    gates.fold(model, z)
    for index in range(model.layer_count):
        model.encoder.narrow(index, [1] * (index != 1), range(40, 64) if index != 2 else [])
    model.keep_dimensions(dimensions)
    save_predictor(Predictor([model]), tmp_path)
    [stored] = load_predictor(tmp_path).stages
    torch.testing.assert_close(stored.head(stored.encoder(BATCH)[-1]), expected, atol=1e-4, rtol=0)


def test_it_meets_near_and_far_targets_in_flops(configure):
    _, *rows = harness.run(
        configure(methods=["cofi"], match="flops", speedups=[2, 10], max_train=64, max_eval=100)
    ).rows
    assert [row.speedup_flops for row in rows] == approx([2, 10], rel=0.02)
