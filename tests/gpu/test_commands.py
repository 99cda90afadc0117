"""Every method through `run`, `time`, `export` and `predict` on a GPU."""

import csv
import io
from pathlib import Path

import pytest
import torch

import harness
from harness.commands.verify.interruptions import retrained_with_stops
from harness.models.storage import load_predictor
from harness.runtime.capture import Recorder
from harness.store import Store
from reports.vectors import unpack

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_every_method_is_trained_timed_exported_and_served(tiny, cuda, bench, request, precision):
    device, pretend = str(cuda(precision).where), "pretend_gpu" in request.fixturenames
    config = tiny(methods=["all"], device=device, precision=precision, timing=True)
    rows = harness.run(config).rows
    unscored = {row.method: row.reason for row in rows if row.score is None}
    assert unscored == dict.fromkeys(["int8", "int8-ladder", "q8bert"], "the int8 kernels run on a CPU")
    scored = [row for row in rows if row.score is not None]
    assert len(scored) == len(harness.registered_methods()) - len(unscored)
    eager = {"ngram", "static", "ladder", "power-bert", "ltp"}  # only encoders of fixed shapes are captured
    paths = {row.method: "eager" if row.method in eager else "graphs" for row in scored}
    assert {row.method: row.gpu_path for row in scored} == paths
    assert "timed as CUDA graphs" in (config.out / "table.md").read_text("utf-8")

    quick = {"batch_sizes": [], "rows": 2, "memory": False, "energy": False}
    timings = harness.time_run(config.out, device=device, **quick)
    assert not timings.failed
    assert {model.method: model.gpu_path for model in timings.models} == paths | {"baseline-again": "graphs"}

    if pretend:  # before any export is loaded, which is checked against transformers on the CPU
        assert not request.getfixturevalue("pretend_gpu").counts["embedding on the host"], "a model was left on the CPU"

    data = harness.load_task("demo", max_eval=config.max_eval)
    Path("texts.csv").write_text("\n".join(["text", *(f'"{text}"' for (text,) in data.scored["dev"].inputs.texts)]))
    for row in scored:
        harness.export(config.out, "model", row.method)
        captures = Recorder.captures
        result = bench("predict", "model", "texts.csv", "--device", device, "--text", "text")
        captured = paths[row.method] == "graphs"
        assert (result.exit_code, "eager" in result.stderr) == (0, not captured), row.method
        assert (Recorder.captures > captures) == captured, f"{row.method} was not served on the GPU"
        said = [data.task.labels.index(line["label"]) for line in csv.DictReader(io.StringIO(result.stdout))]
        changed = (said != unpack(row.predictions, row.n_eval)).sum()
        assert changed <= (0 if pretend else 2), row.method  # a real GPU rounds by the size of the batch


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_gpu_resumes_with_its_dropout_draws_and_its_optimiser(tiny, cuda, tmp_path, precision):
    work = harness.plan(
        tiny(methods=["baseline"], device=str(cuda(precision).where), precision=precision, max_train=80)
    )
    [node] = work.nodes()
    node.train(work.store)
    retrained_with_stops(node, work.store, tmp_path)
    whole, resumed = (load_predictor(store.folder(node.key)) for store in (work.store, Store(tmp_path)))
    gaps = [(a - b).abs().flatten() for a, b in zip(whole.parameters(), resumed.parameters(), strict=True)]
    assert torch.cat(gaps).mean() < 1e-5  # an update moves a weight by up to 1e-3


def test_gpu_workers_train_and_time_every_seed(tiny):
    devices = ",".join(f"cuda:{index % torch.cuda.device_count()}" for index in range(2))
    rows = harness.run(tiny(methods=["bert-nl"], device=devices, precision="auto", seeds=[0, 1], timing=True)).rows
    assert [(row.status, row.gpu_path) for row in rows] == [("ok", "graphs")] * 4


def test_a_gpus_run_is_recommended_from_and_its_export_is_scored(tiny, tickets, tmp_path):
    config = tiny(methods=["deebert"], device="cuda", precision="fp32", max_train=256, max_eval=64, **tickets.settings)
    harness.run(config)
    recommendation = harness.recommend(config.out, max_drop=50, export=tmp_path / "model")
    assert any("as CUDA graphs" in note for note in recommendation.notes)
    quick = {"max_eval": 16, "timed_rows": 4, "timing_seconds": 0}
    [row] = harness.evaluate_model(
        harness.load_model(tmp_path / "model"), tickets.eval, out=tmp_path / "e", **quick
    ).rows
    assert (row.status, row.gpu_path) == ("ok", "graphs")


def test_targets_are_matched_on_a_gpus_clock(tiny):
    rows = harness.run(tiny(methods=["bert-nl", "deebert"], device="cuda", match="latency", timing=True)).rows
    assert [(row.score is None, row.gpu_path) for row in rows] == [(False, "graphs")] * 3
