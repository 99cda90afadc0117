import pytest
import torch
from pytest import approx

import harness
from harness import TaskKind
from methods.pkd import Pkd, distillation_loss, patient_loss, teacher_layers

LOGITS, TEACHER_LOGITS = torch.tensor([[1.0, 0.0]]), torch.tensor([[3.0, -1.0]])
STATES, TEACHER_STATES = torch.tensor([[[3.0, 4.0]], [[1.0, 0.0]]]), torch.tensor([[[4.0, 3.0]], [[0.0, 2.0]]])


@pytest.mark.parametrize(
    ("layer_map", "depth", "layers"),
    [
        ("skip", 6, [2, 4, 6, 8, 10]),
        ("skip", 4, [3, 6, 9]),
        ("skip", 5, [2, 4, 7, 9]),
        ("last", 6, [7, 8, 9, 10, 11]),
        ("last", 4, [9, 10, 11]),
        ("last", 3, [10, 11]),
        ("skip", 1, []),
    ],
)
def test_layer_maps(layer_map, depth, layers):
    assert teacher_layers(layer_map, depth, 12) == layers


def test_distillation_is_scaled_by_temperature_squared_over_classes():
    value = distillation_loss(LOGITS, TEACHER_LOGITS, 5, TaskKind.ONE_LABEL).item()
    assert (value, value * 2 / 25) == approx((0.512786, 0.041023), abs=1e-5)


def test_distillation_in_regression_is_the_squared_error():
    assert distillation_loss(torch.tensor([[1.0], [2.0]]), torch.tensor([[3.0], [2.0]]), 5, TaskKind.SCORE) == 2


@pytest.mark.parametrize(("normalise", "value"), [(True, 0.52), (False, 1.75)])
def test_patient_loss_averages_over_coordinates_too(normalise, value):
    assert patient_loss(STATES, TEACHER_STATES, normalise).item() == approx(value, abs=1e-5)


def test_a_student_of_one_layer_has_no_patient_loss():
    assert patient_loss(STATES[:0], TEACHER_STATES[:0], True) == 0


def test_the_whole_loss():
    method = Pkd(temperature=5, alpha=0.7, beta=10, normalise=True)
    loss = method.loss(LOGITS, STATES, TEACHER_LOGITS, TEACHER_STATES, torch.tensor([0]))
    assert loss.item() == approx(5.652929, abs=1e-5)


def test_the_authors_weights_for_the_task_apply_unless_set(sweep):
    setup = sweep.entry("pkd").experiment.setup
    rte = harness.Setup(**vars(setup) | {"task": harness.TASKS["rte"]})
    method = Pkd(alpha=0.5).for_target(rte, 2)
    assert (method.temperature, method.alpha, method.beta, method.normalise) == (10, 0.5, 500, True)


@pytest.mark.parametrize(("layer_map", "followed"), [("skip", [3, 6, 9]), ("last", [9, 10, 11])])
def test_the_student_starts_pretrained_and_follows_the_baselines_layers(
    sweep, configure, monkeypatch, layer_map, followed
):
    seen, loss, forward = {}, Pkd.loss, harness.Encoder.forward

    def spy_forward(encoder, batch):
        seen.setdefault("first", (batch, encoder.layers[3].output.dense.weight.clone()))
        return forward(encoder, batch)

    def spy_loss(method, *values):
        seen.setdefault("loss", values)
        return loss(method, *values)

    monkeypatch.setattr(harness.Encoder, "forward", spy_forward)
    monkeypatch.setattr(Pkd, "loss", spy_loss)
    harness.run(configure(methods=["pkd"], speedups=[3], options={"pkd": {"layer_map": layer_map, "beta": 7}}))

    (batch, start), (_, _, teacher_logits, teacher_states, _) = seen["first"], seen["loss"]
    assert torch.equal(start, sweep.pretrained().encoder.layers[3].output.dense.weight)
    [baseline] = sweep.predictor("baseline").stages
    states = forward(baseline.encoder, batch)
    assert torch.allclose(teacher_states, states[[layer - 1 for layer in followed]], atol=1e-4)
    assert torch.allclose(teacher_logits, baseline.head(states[-1]), atol=1e-4)
