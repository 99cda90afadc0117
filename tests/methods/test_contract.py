"""What must hold for every registered method."""

import shutil
from dataclasses import replace

import pytest
import torch
import transformers

import harness
from harness import Device
from harness.commands.verify.checks import CHECKS
from harness.commands.verify.stand_ins import StandIns
from harness.runtime import packed
from harness.runtime.runner import Runner
from reports.records import TABLE1

METHODS = list(harness.registered_methods())
ALBERTS = ("albert", "albert-pabee")
POINTS = [
    (method, target)
    for method in TABLE1
    for target in (2, 3)
    if (method, target) not in (("baseline", 3), ("bert-small", 3))
]
CPU = Device(torch.device("cpu"))


def row_of(sweep, method, target):
    return next(row for row in sweep.results.rows if row.method == method and row.target in (target, 1))


@pytest.fixture(scope="module")
def shallower(models, tmp_path_factory):
    """The stand-ins with a backbone of six layers, which allows both targets at half the work."""
    folder = shutil.copytree(models.base, tmp_path_factory.mktemp("shallower") / "base")
    transformers.AutoModel.from_pretrained(models.base, num_hidden_layers=6).save_pretrained(folder)
    return replace(models, base=str(folder))


@pytest.mark.parametrize("method", METHODS)
def test_the_public_contract(sweep, models, shallower, monkeypatch, method):
    monkeypatch.setattr(StandIns, "save", lambda _: models if method in (*TABLE1, *ALBERTS) else shallower)
    faults = harness.verify_method(method, cache_dir=sweep.config.cache_dir)
    assert list(faults.values()) == [""] * len(CHECKS), faults


def test_every_method_runs_on_modernbert_and_the_runtimes_agree(configure, models):
    sizes = {"max_train": 16, "max_eval": 8, "speedups": [2]}
    config = configure(methods=["all"], backbone=models.modern, **sizes)
    rows = harness.run(config).rows
    assert {row.method: row.status for row in rows if row.score is None} == {"bert-small": "declined"}
    work = harness.plan(config)
    for entry in (entry for entries in work.entries.values() for entry in entries if entry.node):
        evaluation = work.evaluation(entry, "dev")
        answers = Runner(evaluation.predictor(), CPU, "reference").run(evaluation.inputs, 8)
        tolerance = 0.1 if evaluation.trace().int8 else 1e-4
        assert abs(answers.stage_logits - evaluation.trace().logits).max() < tolerance, entry.method.name


@pytest.mark.parametrize(("method", "target"), POINTS)
def test_the_packed_runtime_projects_the_counted_tokens_and_no_others(sweep, monkeypatch, method, target):
    monkeypatch.setattr(packed, "kernel_rows", int)
    evaluation, row = sweep.evaluation(method, target), row_of(sweep, method, target)
    runner, sizes = Runner(evaluation.predictor(), CPU, "packed"), []
    for layer in {layer for stage in runner.stages for layer in stage.encoder.layers}:
        layer.project = lambda hidden, *more, project=layer.project: sizes.append(len(hidden)) or project(hidden, *more)
    runner.run(evaluation.inputs, 32, evaluation.trace().policy(evaluation.rule, row.knob))
    layers = evaluation.at_target().layers
    assert sum(sizes) == (layers * evaluation.trace().lengths).sum()
    assert (layers.mean(), 12 / layers.mean()) == pytest.approx((row.mean_layers, row.speedup_layers))


@pytest.mark.parametrize("match", ["layers", "flops"])
def test_every_method_lands_within_one_percent(sweep, configure, match):
    rows = [row for row in harness.run(configure(match=match)).rows if row.status != "declined"]
    assert len(rows) == len(POINTS)
    for row in rows:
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


def test_the_order_of_the_methods_changes_no_answer(sweep, configure, tmp_path):
    def answers(rows):
        return {(r.method, r.target): (r.knob, r.predictions, r.mean_flops, r.model_key) for r in rows}

    backwards = harness.run(configure(cache_dir=tmp_path, methods=["pabee", "deebert", "bert-nl"])).rows
    assert answers(backwards).items() < answers(sweep.results.rows).items()
    assert not any(row.collapsed for row in sweep.results.rows)


def test_every_method_trains_and_runs_in_bf16(configure):
    sizes = {"max_train": 16, "max_eval": 8, "timed_rows": 8, "speedups": [2]}
    config = configure(methods=["all"], precision="bf16", **sizes)
    assert [(row.method, row.reason) for row in harness.run(config).failed] == []
