from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytest import approx

import harness
from harness import Batch, Checkpoint, Device
from harness.models.storage import load_predictor, save_predictor
from methods import head_pruning, layer_dropping, layerdrop, magnitude_pruning, narrowing


def test_heads_are_ranked_across_layers_at_unit_length():
    scores = [torch.tensor([3.0, 4.0]), torch.tensor([1.0, 0.1])]
    assert [head_pruning.survivors(scores, count) for count in (3, 1)] == [[[0, 1], [0]], [[1], [0]]]
    assert head_pruning.counts_by_round(144, 100, 0.1) == [130, 116, 102, 100]


def test_units_are_kept_in_whole_blocks_but_for_one_layer_and_a_layer_may_keep_none():
    scores = [torch.tensor([1.0, 9, 2, 8]), torch.tensor([3.0, 0, 0, 0]), torch.tensor([5.0, 6, 4, 7]), torch.zeros(0)]
    assert narrowing.best(scores, 5, block=2) == [[1, 3], [], [0, 1, 3], []]
    assert narrowing.best(scores, 99) == [[0, 1, 2, 3]] * 3 + [[]]
    assert narrowing.best(scores, -1) == [[]] * 4
    assert [narrowing.block_of(size) for size in (3072, 512, 64, 4)] == [64, 64, 8, 1]


def test_width_pruning_drops_blocks_to_reach_a_far_target(configure):
    [_, row] = harness.run(configure(methods=["width-pruning"], match="flops", speedups=[15], max_eval=32)).rows
    assert row.speedup_flops == approx(15, rel=0.01)


def test_a_head_or_unit_that_nothing_reads_has_no_importance_and_is_cut_without_effect(models, tmp_path):
    model, rows = Checkpoint.find(models.four).load(2).eval(), harness.load_task("demo").holdout
    model.encoder.parts[1].attention_output.weight.data[:, :16] = model.encoder.parts[2].contract.weight.data[:, 5] = 0
    context = SimpleNamespace(
        seed=0, holdout=rows, device=Device(torch.device("cpu")), passes=lambda _, batches, size: batches
    )
    of_heads, of_units = head_pruning.importance(model, context, 20)
    assert [(torch.stack(scores) == 0).nonzero().tolist() for scores in (of_heads, of_units)] == [[[1, 0]], [[2, 5]]]
    before, flops = model(batch := Batch(rows.inputs, np.arange(5))), model.flops(rows.inputs)
    model.encoder.narrow(1, [1], range(64))
    model.encoder.narrow(2, [0, 1], [unit for unit in range(64) if unit != 5])
    save_predictor(harness.Predictor([model]), tmp_path)
    [cut] = load_predictor(tmp_path).stages
    torch.testing.assert_close(cut.head(cut.encoder(batch)[-1]), before)
    assert cut.encoder.parts[1].query.weight.shape == (16, 32)
    n = model.encoder.tokenizer.encode(rows.inputs).lengths
    assert (flops - cut.flops(rows.inputs) == 2 * (4 * n * 32 * 16 + 2 * n**2 * 16 + 2 * n**2 + 2 * n * 32)).all()


def test_each_row_says_what_it_reaches(sweep, configure):
    names = ["head-pruning", "width-pruning", "magnitude-pruning", "int8", "albert"]
    config = configure(methods=names, match="flops", speedups=[1.5], max_eval=32)
    baseline, heads, width, sparse, int8, albert = harness.run(config).rows
    assert (width.status, width.speedup_layers, width.other_width) == ("ok", 1, True)
    assert 1.2 < heads.speedup_flops < 1.4
    for row in (sparse, int8, albert):
        assert (row.status, "saves bytes" in row.reason or "save bytes" in row.reason) == ("missed", True)
        assert row.size_bytes < 0.6 * baseline.size_bytes
    harness.export(config.out, config.out / "sparse", "magnitude-pruning")
    assert (config.out / "sparse/weights.safetensors").stat().st_size < sparse.size_bytes
    assert "† Magnitude pruning: sparse matrices save bytes, and no time" in (config.out / "table.md").read_text(
        "utf-8"
    )


@pytest.mark.parametrize(
    ("scheme", "layers"),
    [
        ("top", [9, 10, 11, 12]),
        ("bottom", [1, 2, 3, 4]),
        ("odd", [5, 7, 9, 11]),
        ("even", [6, 8, 10, 12]),
        ("symmetric", [5, 6, 7, 8]),
        ("contribution", [1, 2, 11, 12]),
    ],
)
def test_the_schemes_of_layer_dropping(scheme, layers):
    assert layer_dropping.dropped(scheme, 4, 12, np.abs(np.arange(12) - 5.5)) == layers


def test_the_alternate_schemes_stop_at_half():
    assert min(layer_dropping.LayerDropping(scheme="odd").depths(12)) == 6


def test_layerdrop_keeps_evenly_spaced_layers():
    assert [layerdrop.evenly_spaced(depth, 12) for depth in (6, 4)] == [[2, 4, 6, 8, 10, 12], [3, 6, 9, 12]]


def test_density_falls_along_a_cubic():
    method = magnitude_pruning.MagnitudePruning(density=0.1, prune_from=0.2, prune_until=0.6)
    assert [method.kept(progress) for progress in (0.1, 0.4, 0.9)] == approx([1, 0.2125, 0.1])
    assert magnitude_pruning.largest(torch.tensor([[1.0, -5, 3], [0, 2, -4]]), 0.49).tolist() == [[0, 1, 0], [0, 0, 1]]


def test_every_matrix_ends_at_the_density(trained_model):
    [encoder] = trained_model("magnitude-pruning").encoders
    assert {linear.weight.count_nonzero().item() for linear in encoder.linears} == {307, 614}
