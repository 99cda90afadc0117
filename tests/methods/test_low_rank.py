import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import harness
from harness import Shape
from methods.low_rank import factors, ranks_for

BERT_BASE = Shape(depth=12, width=768, feed_forward=3072, heads=12)


def test_the_factors_keep_what_the_inputs_use_and_not_what_is_largest():
    first, second = factors(torch.diag(torch.tensor([3.0, 1])), torch.diag(torch.tensor([1.0, 100])), rank=1)
    torch.testing.assert_close(second @ first, torch.diag(torch.tensor([0.0, 1])))


def test_no_factors_of_that_rank_give_less_error_on_the_inputs():
    torch.manual_seed(0)
    weight, inputs = torch.randn(7, 5), torch.randn(40, 5) * torch.arange(1, 6)
    first, second = factors(weight, inputs.T @ inputs, rank=2)
    least = torch.linalg.svdvals(inputs @ weight.T)[2:].square().sum()  # by Eckart and Young
    assert (inputs @ (weight - second @ first).T).square().sum().item() == approx(least.item(), rel=1e-3)


def test_a_rank_that_saves_nothing_leaves_the_matrix_whole():
    assert [ranks_for([(768, 3072)], share, 64) for share in (0.5, 0.99, 1.01)] == [[307], [608], [0]]


@given(st.floats(0.2, 0.9))
def test_ranks_are_the_kernels_multiples_and_keep_the_share(share):
    sizes = BERT_BASE.matrices * 12
    ranks = ranks_for(sizes, share, 64)
    kept = sum(rank * (m + n) or m * n for rank, (m, n) in zip(ranks, sizes, strict=True))
    assert kept / sum(m * n for m, n in sizes) == approx(share, rel=0.002)
    assert not any(rank % 64 for rank in ranks[:-1])


def test_it_meets_its_targets_and_is_smaller_and_takes_int8(configure):
    compose = {"thin-int8": {"method": "int8", "of": "low-rank"}}
    config = configure(methods=["low-rank", "thin-int8"], compose=compose, match="flops", speedups=[2], max_eval=100)
    baseline, thin, in_int8 = harness.run(config).rows
    assert (thin.status, in_int8.status, thin.other_width) == ("ok", "ok", True)
    assert in_int8.size_bytes < thin.size_bytes < 0.7 * baseline.size_bytes
    assert in_int8.score == approx(thin.score, abs=3)
