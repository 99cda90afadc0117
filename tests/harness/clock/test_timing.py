"""The clock within a sweep."""

from types import SimpleNamespace

import numpy as np
import pytest

import harness
from harness.clock import workload
from harness.runtime.runner import Runner


def test_the_timed_rows_cost_what_the_split_does():
    draw = np.random.default_rng(1)
    layers = [np.full(1000, 12), *(2 + 12 * (draw.random(1000) < share) for share in (1 / 3, 1 / 6))]
    lengths = draw.integers(10, 80, 1000)
    members = [SimpleNamespace(costs=np.array([count, count * lengths])) for count in layers]
    rows = workload.representative_rows(members, 128)
    assert len(set(rows)) == 128
    for member in members:
        assert member.costs[:, rows].mean(1) == pytest.approx(member.costs.mean(1), rel=0.02)
    assert workload.representative_rows(members, 5000).tolist() == list(range(1000))


def test_reported_times_come_from_the_raw_samples(sweep):
    models = harness.read_timings(sweep.config.out).models
    rows = {(row.method, row.target): row for row in sweep.results.rows}
    assert len(models) == sum(row.score is not None for row in rows.values())
    base_single, base_batched = models[0].passes
    for model in models:
        row, (single, batched) = rows[model.method, model.target], model.passes
        assert (single.ids, batched.ids) == (base_single.ids, base_batched.ids)
        assert np.shape(single.seconds) == (2, 16)
        assert row.latency_ms == pytest.approx(1000 * np.mean(single.seconds))
        assert row.latency_p99_ms == pytest.approx(1000 * np.max(single.seconds))
        assert row.throughput_per_s == pytest.approx(2 * 16 / np.sum(batched.seconds))
        assert row.speedup_latency == pytest.approx(np.sum(base_single.seconds) / np.sum(single.seconds))
        assert row.speedup_throughput == pytest.approx(np.sum(base_batched.seconds) / np.sum(batched.seconds))


def test_models_that_do_not_fit_together_are_each_timed_beside_the_baseline(sweep, configure, monkeypatch):
    monkeypatch.setattr(workload, "GROUP_BYTES", 1)
    config = configure(methods=["bert-nl", "deebert"], timing=True)
    assert all(row.speedup_latency for row in harness.run(config).rows)
    groups = [(model.heat, model.method) for model in harness.read_timings(config.out).models]
    expected = [["baseline", "bert-nl"], ["baseline", "bert-nl"], ["baseline", "deebert", "deebert"]]
    assert groups == [(heat, method) for heat, methods in enumerate(expected) for method in methods]


def test_a_sweep_runs_on_onnx_with_the_same_scores(sweep, configure):
    results = harness.run(configure(methods=["deebert", "cascadebert"], speedups=[2], runtime="onnx", timing=True))
    packed = {(row.method, row.target): row for row in sweep.results.rows}
    for row in results.rows:
        same = packed[row.method, row.target]
        assert (row.score, row.exit_counts, row.n_timed) == (same.score, same.exit_counts, 16)
    assert "onnxruntime" in results.provenance.versions


@pytest.mark.parametrize("timing", [True, False])
def test_a_real_run_that_disagrees_with_the_trace_fails_its_row(sweep, configure, monkeypatch, timing):
    run_batch = Runner.run_batch
    monkeypatch.setattr(Runner, "run_batch", lambda *arguments: run_batch(*arguments[:-1], None))
    baseline, row = harness.run(configure(methods=["deebert"], speedups=[2], timing=timing)).rows
    assert (baseline.status, row.status, row.score, row.speedup_layers) == ("ok", "failed", None, None)
    assert "RuntimeMismatch" in row.reason


def test_a_fault_on_the_clock_costs_only_that_methods_rows(sweep, configure, monkeypatch):
    run_batch = Runner.run_batch

    def short_of_memory(runner, inputs, rows, policy):
        if policy and len(rows) > 1:
            raise MemoryError
        return run_batch(runner, inputs, rows, policy)

    monkeypatch.setattr(Runner, "run_batch", short_of_memory)
    _, pabee, bert_nl = harness.run(configure(methods=["pabee", "bert-nl"], speedups=[2], timing=True)).rows
    assert (pabee.status, pabee.reason[:13], bert_nl.n_timed) == ("failed", "Out of memory", 16)


def test_a_baseline_that_fails_on_the_clock_leaves_the_others_their_scores(sweep, configure, monkeypatch):
    run_batch = Runner.run_batch

    def faulty(runner, inputs, rows, policy):
        return run_batch(runner, inputs, rows, policy) if policy else 1 / 0

    monkeypatch.setattr(Runner, "run_batch", faulty)
    baseline, row = harness.run(configure(methods=["deebert"], speedups=[2], timing=True)).rows
    assert (baseline.status, row.status, row.speedup_latency, row.disagreements) == ("failed", "ok", None, 0)
