"""What must hold for every registered method."""

import numpy as np
import pytest
import torch

import harness
from harness import Device
from harness.runtime import packed
from harness.runtime.runner import Runner
from harness.tasks import demo

METHODS = list(harness.registered_methods())
POINTS = [
    (method, target)
    for method in METHODS
    for target in (2, 3)
    if (method, target) not in (("baseline", 3), ("bert-small", 3))
]
CPU = Device(torch.device("cpu"))


def row_of(sweep, method, target):
    return next(row for row in sweep.results.rows if row.method == method and row.target in (target, 1))


@pytest.mark.parametrize("runtime", ["packed", "reference", "onnx"])
@pytest.mark.parametrize(("method", "target"), POINTS)
def test_every_runtime_gives_the_traces_logits_and_exits(sweep, monkeypatch, method, target, runtime):
    monkeypatch.setattr(packed, "kernel_rows", int)
    evaluation, rows = sweep.evaluation(method, target), np.arange(70)
    outcome, runner = evaluation.at_target(), Runner(evaluation.predictor(), CPU, runtime)
    policy = evaluation.trace().policy(evaluation.rule, outcome.knob)
    for batch_size in (1, 7, 32):
        answers = runner.run(evaluation.inputs, batch_size, policy, rows=rows)
        assert answers.exits.tolist() == outcome.exits[rows].tolist()
        np.testing.assert_allclose(answers.logits, outcome.logits[rows], atol=1e-4, rtol=0)


@pytest.mark.parametrize("runtime", ["packed", "reference"])
@pytest.mark.parametrize(("method", "target"), POINTS)
def test_the_layers_really_run_are_the_reported_cost(sweep, monkeypatch, method, target, runtime):
    monkeypatch.setattr(packed, "kernel_rows", int)
    evaluation, row = sweep.evaluation(method, target), row_of(sweep, method, target)
    runner, sizes = Runner(evaluation.predictor(), CPU, runtime), []
    for layer in {layer for stage in runner.stages for layer in stage.encoder.layers}:
        if runtime == "packed":
            layer.project = lambda hidden, project=layer.project: sizes.append(len(hidden)) or project(hidden)
        else:
            layer.register_forward_pre_hook(lambda layer, arguments: sizes.append(len(arguments[0])))
    runner.run(evaluation.inputs, 32, evaluation.trace().policy(evaluation.rule, row.knob))
    # A packed layer sees tokens, with no padding among them, and a reference layer sees examples.
    per_example = evaluation.trace().lengths if runtime == "packed" else 1
    layers = evaluation.at_target().layers
    assert sum(sizes) == (layers * per_example).sum()
    assert (layers.mean(), 12 / layers.mean()) == pytest.approx((row.mean_layers, row.speedup_layers))


@pytest.mark.parametrize("match", ["layers", "flops"])
def test_every_method_but_pabee_lands_within_one_percent(sweep, configure, match):
    rows = harness.run(configure(match=match)).rows
    landed = [row for row in rows if row.method != "pabee" and row.status != "declined"]
    assert len(landed) == len(POINTS) - 2
    for row in landed:
        assert row.status == "ok", row
        assert getattr(row, f"speedup_{match}") == pytest.approx(row.target, rel=0.01)


@pytest.mark.parametrize(("method", "target"), POINTS)
def test_every_row_has_all_four_speedups(sweep, method, target):
    row = row_of(sweep, method, target)
    assert min(row.speedup_layers, row.speedup_flops, row.speedup_latency, row.speedup_throughput) > 0
    assert row.speedup_latency_low <= row.speedup_latency <= row.speedup_latency_high
    assert row.speedup_throughput_low <= row.speedup_throughput <= row.speedup_throughput_high
    assert row.latency_p50_ms <= row.latency_p90_ms <= row.latency_p99_ms
    assert (row.n_timed, row.disagreements) == (16, 0)


def test_shuffling_the_scored_labels_changes_no_knob_and_no_cost(sweep, configure, monkeypatch, tmp_path):
    splits = demo.generate()
    np.random.default_rng(0).shuffle(splits["dev"].labels)
    monkeypatch.setattr(demo, "generate", lambda: splits)
    # An empty store, so that training is shown to be blind to the labels too; and the methods in another order.
    shuffled = harness.run(configure(cache_dir=tmp_path, methods=METHODS[::-1])).rows

    def costs(rows):
        return {(r.method, r.target): (r.knob, r.exit_counts, r.mean_layers, r.mean_flops, r.model_key) for r in rows}

    assert costs(shuffled) == costs(sweep.results.rows)
    assert shuffled[0].score != sweep.results.rows[0].score


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bf16"), *(pytest.param("cuda", name, marks=pytest.mark.gpu) for name in ("fp32", "bf16", "fp16"))],
)
def test_every_method_trains_and_runs_in_other_precisions(configure, device, precision):
    config = configure(device=device, precision=precision, timing=True, max_train=32, max_eval=16, speedups=[2])
    assert [(row.method, row.reason) for row in harness.run(config).failed] == []
