from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from harness import Checkpoint, Predictor
from harness.models import codebooks
from harness.models.storage import load_predictor, save_predictor
from methods.gobo import Gobo, centroids_of, compress, outliers_of


def gaussian(*sizes):
    torch.manual_seed(0)
    return 0.04 * torch.randn(*sizes)


def test_outliers_are_below_a_log_density_of_minus_four():
    weight = torch.cat([gaussian(100_000), torch.tensor([0.139, -0.145])])  # the border is at 3.55 deviations
    assert outliers_of(weight)[-2:].tolist() == [False, True]


def test_centroids_start_from_equal_bins_and_stop_when_the_absolute_error_does_not_fall():
    assert centroids_of(torch.tensor([0.0, 1, 2, 3, 4, 20]), 2).tolist() == [2, 20]  # from 1 and 9
    assert centroids_of(torch.tensor([0.0, 0, 3, 4, 4, 4]), 2).tolist() == [0, 3.75]  # from 1 and 4
    assert centroids_of(torch.zeros(9), 4).tolist() == [0] * 4


def test_a_matrix_takes_little_over_three_bits_a_weight():
    linear = torch.nn.Linear(512, 512)
    linear.weight.data = before = gaussian(512, 512)
    compress(linear, 3)
    indices, parts = codebooks.encoded(linear)
    assert 8 * sum(one.nbytes for one in (indices, *parts.values())) / 512**2 == approx(3.03, abs=0.02)
    assert (linear.weight - before).std() < 0.2 * 0.04  # the best of 8 levels has 0.186
    assert linear.weight.abs().max() == before.abs().max()


@settings(max_examples=8)
@given(bits=st.integers(1, 7), int8=st.booleans())
def test_what_is_stored_comes_back_exactly_and_is_stored_alike_again(models, tmp_path_factory, bits, int8):
    model, (first, second) = Checkpoint.find(models.small).load(2), map(tmp_path_factory.mktemp, "ab")
    model.encoder.parts[0].query.weight.data[0, 0] = 9
    Gobo(bits=bits, int8=int8).quantise(model.encoder, context=None)
    save_predictor(Predictor([model]), first)
    stored = load_predictor(first)
    assert stored.int8 == int8
    torch.testing.assert_close(list(stored.parameters()), list(model.parameters()), atol=0, rtol=0)
    save_predictor(stored, second)
    assert (first / "weights.safetensors").read_bytes() == (second / "weights.safetensors").read_bytes()


@pytest.mark.parametrize(("device", "int8"), [("cpu", True), ("cuda", False)])
def test_on_a_gpu_the_decoded_weights_run_in_floating_point(sweep, device, int8):
    assert Gobo().for_target(replace(sweep.entry("baseline").experiment.setup, device=device), 2).int8 == int8
