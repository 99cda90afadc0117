from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import harness
from harness import Device, quantise, rounded
from harness.models.int8 import integers
from harness.models.storage import load_predictor, save_predictor
from harness.runtime import linear
from harness.runtime.runner import Runner
from methods.int8 import Int8, balancing_factors, to_int8
from methods.q8bert import RoundedInput


def test_rounding_to_8_bits_and_its_straight_gradient():
    values = torch.tensor([0.5, -1.27, 0.004, 0.333], requires_grad=True)
    assert integers(values, torch.tensor(1.27)).tolist() == [50, -127, 0, 33]
    assert (grid := rounded(values, torch.tensor(1.27))).tolist() == pytest.approx([0.5, -1.27, 0, 0.33])
    assert torch.autograd.grad(grid.sum(), values)[0].tolist() == [1] * 4


def test_an_inputs_limit_starts_at_the_first_batch_and_is_fixed_at_inference():
    hook, linear = RoundedInput(0.9), nn.Linear(1, 1)
    for largest, training in ((2.0, True), (12.0, True), (100.0, False)):
        [given] = hook(linear.train(training), (torch.tensor([largest]),))
    assert (hook.limit.item(), given.item()) == pytest.approx((3, 3))


@given(seed=st.integers(0, 10**6), rows=st.integers(1, 9), fixed=st.booleans())
def test_the_integer_kernel_gives_what_the_rounded_floats_do(seed, rows, fixed):
    torch.manual_seed(seed)
    layers, values = [nn.Linear(24, 8), nn.Linear(24, 5)], torch.randn(rows, 24) * torch.rand(rows, 1) * 4
    values[-1] *= rows == 1  # as the rows that fill up a batch are
    for layer in layers:
        quantise(layer, layer.weight.abs().amax(1, keepdim=True), torch.tensor(3.0) if fixed else None)
    expected = torch.cat([layer(values) for layer in layers], dim=1).detach()
    kernel = linear.product(Device(torch.device("cpu")), *layers)
    assert kernel.weight.dtype == torch.int8
    np.testing.assert_allclose(kernel(values), expected, atol=0.02 if linear.has_int8() else 0.2)
    torch.testing.assert_close(kernel(values[:1]), kernel(values)[:1])


def test_half_of_an_inputs_size_moves_into_the_weights():
    assert balancing_factors(torch.tensor([4.0, 0, 0, 0])).tolist() == [0.5, 2, 2, 2]


@pytest.mark.parametrize("runtime", ["native", "packed", "onnx", "reference"])
def test_one_huge_input_leaves_the_others_their_precision(models, tmp_path, runtime):
    torch.manual_seed(0)
    rows, model = harness.load_task("demo").holdout, harness.Checkpoint.find(models.small).load(2).eval()
    for parts in model.encoder.parts:
        parts.expand.bias.data[0], parts.contract.weight.data[:, 0] = 200, 0
    plain, balanced = deepcopy(model), deepcopy(model)
    for part in plain.encoder.linears:
        to_int8(part)
    context = SimpleNamespace(seed=0, train=rows, passes=lambda _, batches, size: batches)
    Int8().quantise(balanced.encoder, context)
    save_predictor(harness.Predictor([balanced]), tmp_path)
    exact, *rounded = (
        Runner(one, harness.Device(torch.device("cpu")), runtime).run(rows.inputs, 32).logits
        for one in (harness.Predictor([model]), harness.Predictor([plain]), load_predictor(tmp_path))
    )
    without, with_factors = (abs(logits - exact).mean() for logits in rounded)
    assert with_factors < without / 2


def test_q8berts_projections_share_a_limit(trained_model):
    for parts in trained_model("q8bert").encoders[0].parts:
        assert parts.query.input_limit == parts.key.input_limit == parts.value.input_limit > 0


def test_without_onednn_int8_trains_and_an_export_from_elsewhere_answers(configure, models, monkeypatch, tmp_path):
    settings = {"methods": ["int8", "q8bert"], "backbone": models.four, "max_eval": 16, "speedups": [2], "timing": True}
    settings["runtime"] = "packed"
    harness.run(config := configure(**settings))
    harness.export(config.out, tmp_path / "model", "int8")
    texts = ["the film was great", "the meal was awful", "it was not bad"]
    expected = list(harness.load_model(tmp_path / "model").predict(texts))

    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    for library in ("onednn", "mkldnn"):
        monkeypatch.setattr(torch.ops, library, None, raising=False)
    answers = list(harness.load_model(tmp_path / "model").predict(texts))
    assert [answer.label for answer in answers] == [answer.label for answer in expected]
    assert [a.confidence for a in answers] == pytest.approx([a.confidence for a in expected], abs=0.02)
    _, *rows = harness.run(configure(**settings, max_train=32, cache_dir=tmp_path / "store")).rows
    assert [(row.speedup_latency > 0, "no oneDNN" in row.note) for row in rows] == [(True, True)] * 2
