"""A sentence encoder that was trained on the mean of its tokens is read by that mean."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import harness
from harness import Batch, Checkpoint, Device, Inputs, Predictor
from harness.models.storage import load_predictor, save_predictor
from harness.models.to_transformers import is_plain
from harness.runtime.onnx_export import TOKENS, save_onnx
from harness.runtime.runner import Runner
from harness.store import Store
from harness.sweep.ledger import Ledger

CPU = Device(torch.device("cpu"))
TEXTS = Inputs([("the film was good",), ("awful",), ("it was not bad , it was great",)])
BATCH = Batch(TEXTS, np.arange(3))


def as_sentence_encoder(model, folder, **pooling):
    shutil.copytree(model, folder, dirs_exist_ok=True)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    modules = [{"path": "", "type": "models.Transformer"}, {"path": "1_Pooling", "type": "models.Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    return str(folder)


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    return as_sentence_encoder(models.four, tmp_path_factory.mktemp("sentences"), pooling_mode_mean_tokens=True)


@pytest.mark.parametrize(
    ("settings", "pooling"),
    [
        ({"pooling_mode": "mean"}, "mean"),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, "first"),
    ],
)
def test_the_pooling_is_the_checkpoints(models, tmp_path, settings, pooling):
    assert Checkpoint.find(as_sentence_encoder(models.small, tmp_path, **settings)).pooling == pooling


def test_a_classifier_of_transformers_reads_the_first_token_whatever_lies_beside_it(fine_tuned, tmp_path):
    folder = as_sentence_encoder(fine_tuned(["a", "b"]), tmp_path, pooling_mode="mean")
    assert Checkpoint.find(folder, fine_tuned=True).pooling == "first"


@torch.no_grad()
def test_every_exit_reads_the_mean_on_every_runtime(folder, tmp_path):
    model = Checkpoint.find(folder, 24).load(3).eval()
    theirs, tokens = transformers.AutoModel.from_pretrained(folder), model.tokenizer.encode(TEXTS)
    alone = (torch.from_numpy(tokens.take(np.array([row])).ids)[None] for row in range(3))
    means = [torch.cat(theirs(ids, output_hidden_states=True).hidden_states[1:]).mean(1) for ids in alone]
    expected = model.head(torch.stack(means, dim=1))  # [layers, examples, outputs]
    torch.testing.assert_close(model.head(model.encoder(BATCH)), expected)
    torch.testing.assert_close(model.head(model.encoder.walk(BATCH).pooled), expected[-1])

    save_predictor(Predictor.with_exits(model.encoder, [model.head] * 4), tmp_path)
    for runtime in ("native", "packed", "reference", "onnx"):
        answers = Runner(load_predictor(tmp_path), CPU, runtime).run(TEXTS, 3)
        np.testing.assert_allclose(answers.stage_logits, expected, atol=1e-5, err_msg=runtime)
    whole = Predictor([model])
    for runtime in ("native", "packed", "onnx", "transformers"):
        np.testing.assert_allclose(Runner(whole, CPU, runtime).run(TEXTS, 3).logits, expected[-1], atol=1e-5)
    save_onnx(whole, tmp_path)
    ids, types, mask = BATCH.tokens(model.tokenizer).padded()
    fed = dict(zip(TOKENS, (ids, mask, types), strict=True))
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, fed)[0], expected[-1], atol=1e-5
    )
    assert not is_plain(whole)  # transformers' BERT classifier would read the first token


def test_the_pooling_is_in_the_keys_and_in_the_table(configure, folder):
    sizes = {"backbone": folder, "methods": ["kd"], "max_train": 16, "max_eval": 16, "speedups": [2]}
    by_mean, by_first = (configure(**sizes, pooling=pooling) for pooling in ("trained", "first"))
    keys = [{node.key for node in harness.plan(config).nodes()} for config in (by_mean, by_first)]
    assert not keys[0] & keys[1]
    assert [row.status for row in harness.run(by_mean).rows] == ["ok", "ok"]
    assert "pooled by the mean" in (by_mean.run_folder / "table.md").read_text()


def test_a_folder_whose_sweep_read_the_first_token_goes_on_so(configure, folder, trained):
    """As one does that began before there was a setting for it."""
    sizes = {"backbone": folder, "methods": ["baseline"], "max_train": 16, "max_eval": 16}
    earlier = configure(**sizes, pooling="first")
    harness.run(earlier)
    for file in (
        Ledger.of(Store.open(earlier.cache_dir), earlier.out).folder / "sweep.json",
        earlier.out / "local.json",
        earlier.out / "results.json",
    ):
        record = json.loads(file.read_text())
        del record["config"]["pooling"]
        file.write_text(json.dumps(record))
    trained.clear()
    for _ in range(2):
        assert harness.run(configure(**sizes, out=earlier.out)).tasks["demo"].conditions.pooling == "first"
    assert trained == []


def test_its_export_is_a_baseline_and_a_backbone_for_another_run(configure, folder, tmp_path):
    sizes = {"max_train": 16, "max_eval": 16, "speedups": [2]}
    first = configure(backbone=folder, methods=["deebert"], **sizes)
    [trained, _] = harness.run(first).rows
    harness.export(first.out, tmp_path / "whole", "baseline")
    again = configure(baseline=str(tmp_path / "whole"), backbone=str(tmp_path / "whole"), methods=["kd"], **sizes)
    given, student = harness.run(again).rows
    assert (given.predictions, given.mean_flops, student.mean_layers) == (trained.predictions, trained.mean_flops, 2)
    logits = [np.load(config.out / row.trace_file)["logits"] for config, row in ((first, trained), (again, given))]
    np.testing.assert_allclose(*logits, atol=1e-6)
    harness.export(first.out, tmp_path / "exits", "deebert")
    with pytest.raises(harness.InputError, match="not one whole encoder"):
        Checkpoint.find(str(tmp_path / "exits"), fine_tuned=True)
