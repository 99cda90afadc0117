from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import harness
from harness import Batch, Checkpoint, Device, Layout, Predictor, SievedClassifier, token_ranks
from harness.models.sieve import attention_received
from harness.runtime.runner import Runner
from methods import ltp, power_bert, token_pruning

CPU = Device(torch.device("cpu"))
INPUTS = harness.load_task("demo").holdout.take(np.arange(12)).inputs
BATCH = Batch(INPUTS, np.arange(12))


def layout_of(*lengths):
    return Layout(np.array(lengths), CPU.where)


def sieved(name, own_query=True):
    torch.manual_seed(0)
    model = Checkpoint.find(name).load(2).eval().requires_grad_(False)
    for parts in model.encoder.parts:
        parts.query.weight *= 8  # so that no two scores are within rounding
    return SievedClassifier.of(model, own_query=own_query).eval(), model


@pytest.mark.parametrize(("own_query", "expected"), [(True, [0.625, 1.375, 1]), (False, [0.25, 0.625, 0])])
def test_a_score_is_averaged_over_heads_and_summed_over_queries(own_query, expected):
    # Two heads of size 1, on texts of 2 tokens and 1. The first head pays (1/4, 3/4) and then (0, 1); the other halves.
    query = torch.tensor([[np.log(3), 0], [99, 0], [5, 5]], dtype=torch.float32)
    key = torch.tensor([[0.0, 0], [1, 0], [5, 5]])
    assert attention_received(query, key, layout_of(2, 1), 1, None, own_query).tolist() == approx(expected)


def test_the_first_token_leads_whatever_its_score_and_ties_go_to_the_earlier():
    scores = torch.tensor([0.0, 0.2, 0.7, 0.2, 0.1, 0.9])
    assert token_ranks(scores, layout_of(4, 2)).tolist() == [0, 2, 1, 3, 0, 1]


def test_dropping_nothing_changes_neither_logits_nor_flops(models):
    model, whole = sieved(models.four)
    torch.testing.assert_close(model.logits(BATCH), whole(BATCH))
    assert model.flops(INPUTS).tolist() == whole.flops(INPUTS).tolist()


def test_dropping_is_masking_in_transformers_own_layers(models):
    model, whole = sieved(models.four, own_query=False)
    model.counts = torch.tensor([6, 4, 4, 2])
    whole.encoder.model.set_attn_implementation("eager")
    for row, logits in enumerate(model.logits(BATCH)):
        hidden = whole.encoder.embed(Batch(INPUTS, np.array([row])))[0][None]
        left = torch.ones(hidden.shape[1], dtype=torch.bool)
        for layer, count in zip(whole.encoder.layers, model.counts, strict=True):
            mask = torch.where(left, 0, -torch.inf)[None, None, None]
            paid = layer.attention.self(hidden, attention_mask=mask)[1][0].mean(0).fill_diagonal_(0)
            scores = paid[left].sum(0).masked_fill(~left, -1).index_fill(0, torch.tensor(0), 99)
            left = left & (scores.argsort(descending=True).argsort() < count)
            hidden = layer(hidden, attention_mask=mask)
        torch.testing.assert_close(logits, whole.head(hidden[:, 0])[0])


@settings(max_examples=12)
@given(st.sampled_from(["four", "modern"]), st.booleans(), st.integers(1, 12), st.sampled_from([0, 0.03, 0.08, 2]))
def test_every_runtime_drops_the_same_tokens(models, name, own_query, count, threshold):
    model, _ = sieved(getattr(models, name), own_query)
    model.counts[1:], model.thresholds[:] = count, threshold
    expected = model(BATCH)
    for runtime, size in (("native", 1), ("native", 12), ("packed", 5)):
        answers = Runner(Predictor([model]), CPU, runtime).run(INPUTS, size)
        assert answers.stage_signals[0].tolist() == expected[:, 2:].tolist()
        np.testing.assert_allclose(answers.logits, expected[:, :2], atol=1e-5)


@pytest.mark.parametrize(("pooling", "at_the_top", "charged"), [("mean", 2, 2), ("first", 1, 3)])
def test_flops_are_those_of_the_tokens_that_ran(models, pooling, at_the_top, charged):
    model, _ = sieved(models.small)
    model.counts, rows = torch.tensor([3, 2]), []
    for parts in model.encoder.parts:
        for linear in (parts.key, parts.expand):
            linear.register_forward_hook(lambda _, given, output: rows.append(len(output)))
    model.encoder.pooling = pooling
    [flops] = model.flops(harness.Inputs([("the film was very good",)]))
    assert rows == [7, 3, 3, at_the_top]
    d, f, heads = 16, 32, 2
    attention = sum(4 * n * d * d + 2 * n * n * d + 2 * heads * n * n + 2 * n * d for n in (7, 3))
    feed_forward = sum(2 * n * d * f + 2 * n * d for n in (3, charged))
    assert flops == 2 * (2 * 7 * d + attention + feed_forward + d * d + d * 2)


def test_a_soft_mean_is_over_the_tokens_that_are_present(models):
    model, _ = sieved(models.modern)
    hidden = torch.randn(3, 32)
    with_one_absent = model.read(hidden, layout_of(3), presence=torch.tensor([1.0, 0, 1]))
    torch.testing.assert_close(with_one_absent, model.read(hidden[[0, 2]], layout_of(2), torch.ones(2)))


def test_power_berts_mass_and_counts():
    retention = torch.tensor([[1, 1, 0.9], [1, 1, 1], [0.5, 0.2, 0]])
    assert power_bert.mass_loss(retention).item() == approx(2.9 + 2 * 3 + 3 * 0.7)
    assert power_bert.counts_of(retention.sum(1)).tolist() == [2, 2, 1]
    assert power_bert.scaled_counts(retention, scale=3).tolist() == [9, 9, 2]


def test_ltps_thresholds_and_masks():
    assert ltp.first_thresholds(4).tolist() == approx([0, 0.0025, 0.005, 0.0075])
    mask = ltp.soft_mask(torch.tensor([0, 0.012, 0.009]), torch.tensor(0.01), 1e-3, layout_of(3))
    assert mask.tolist() == approx([1, 0.880797, 0.268941], abs=1e-5)
    masks = torch.tensor([[1, 0.9, 0.1, 1], [1, 0.2, 0.9, 1]])
    assert ltp.kept_by(masks, np.array([3, 1])).tolist() == [[2, 1], [1, 1]]


def test_the_penalty_follows_the_gap_to_the_ramp():
    method, halfway = ltp.Ltp(share=0.5, penalty=0.1), SimpleNamespace(step=30, steps=100)
    assert [method.penalty_at(share, halfway) for share in (0.75, 0.79)] == approx([0.1, 0.1 * np.e])


def test_the_matched_rows_have_the_lengths_that_are_asked_for():
    lengths = np.array([3, 20, 3, 9, 21, 3, 10, 50])
    assert lengths[token_pruning.rows_like(lengths, [9, 20], 4)].tolist() == [9, 10, 20, 21]


def test_both_come_near_a_target_in_flops_with_all_their_layers(configure):
    _, *rows = harness.run(configure(methods=["power-bert", "ltp"], match="flops", speedups=[2])).rows
    assert [row.speedup_flops for row in rows] == approx([2, 2], rel=0.05)
    assert [row.speedup_layers for row in rows] == [1, 1]
