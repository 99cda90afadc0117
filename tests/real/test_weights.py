"""Each family on its real weights and tokenizer, against transformers. The models are downloaded."""

import csv
import os

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import harness
from harness import Checkpoint, Classifier, Device, Inputs, Predictor
from harness.models.storage import load_predictor, save_predictor
from harness.models.to_transformers import is_plain, save_plain
from harness.runtime.onnx_export import save_onnx
from harness.runtime.runner import Runner

PAIRS = [
    ("My card was charged twice, in Zürich!", "Please refund €20 <pad> today."),
    ("ok", "thanks"),
    ("The app crashes when I open it. " * 9, "It began after the update. " * 4),
]


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "albert/albert-base-v2",
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.large),
    ],
)
@torch.no_grad()
def test_both_runtimes_give_transformers_logits(name):
    torch.manual_seed(0)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    checkpoint = Checkpoint.find(name, 48)
    ours = checkpoint.load(2).eval()
    for part, path in zip((ours.head.pooler, ours.head.linear), ours.encoder.family.head, strict=True):
        part.load_state_dict(theirs.get_submodule(path).state_dict())
    tokenizer, columns = transformers.AutoTokenizer.from_pretrained(name), map(list, zip(*PAIRS, strict=True))
    fed = {"return_token_type_ids": ours.encoder.family.token_types, "return_tensors": "pt"}
    expected = theirs(**tokenizer(*columns, padding=True, truncation=True, max_length=48, **fed)).logits
    assert expected.std(0).min() > 1e-3
    for runtime in ("native", "packed", "reference"):
        logits = Runner(Predictor([ours]), Device(torch.device("cpu")), runtime).run(Inputs(PAIRS), 3).logits
        np.testing.assert_allclose(logits, expected, atol=2e-5, rtol=0, err_msg=runtime)


@pytest.mark.large
@pytest.mark.parametrize("kept", [range(1, 23), [1, 2, 3, 4, 8, 22], [2, 4, 9]], ids=["whole", "cut", "first gone"])
@torch.no_grad()
def test_modernbert_gives_transformers_logits_past_its_window_cut_exported_and_reloaded(kept, tmp_path):
    name, texts = "answerdotai/ModernBERT-base", [PAIRS[0][0], "ok", PAIRS[2][0] * 5, (PAIRS[0][1] + PAIRS[2][1]) * 5]
    torch.manual_seed(0)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    ours = Checkpoint.find(name, 512).load(2).eval()
    ours.head.linear.load_state_dict(theirs.classifier.state_dict())
    ours.encoder.keep_layers(kept)
    theirs.model.layers = torch.nn.ModuleList(theirs.model.layers[number - 1] for number in kept)
    encoded = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    expected, predictor = theirs(**encoded).logits, Predictor([Classifier(ours.encoder, ours.head)])
    assert encoded["input_ids"].shape[1] > 2 * theirs.config.local_attention
    assert expected.std(0).min() > 1e-2

    save_predictor(predictor, tmp_path)
    inputs, found = Inputs([(text,) for text in texts]), {}
    for runtime in ("native", "packed", "reference", "onnx"):
        found[runtime] = Runner(load_predictor(tmp_path), Device(torch.device("cpu")), runtime).run(inputs, 4).logits
    save_onnx(predictor, tmp_path)
    fed = {key: encoded[key].numpy() for key in ("input_ids", "attention_mask")}
    [found["ONNX file"]] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, fed)
    if is_plain(predictor):
        save_plain(predictor, ("a", "b"), tmp_path)
        exported = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
        found["export"] = exported(**encoded).logits.numpy()
    gaps = {way: float(np.abs(logits - expected.numpy()).max()) for way, logits in found.items()}
    print(gaps)
    assert max(gaps.values()) < 1e-4, gaps


@pytest.mark.large
def test_bench_eval_of_bart_gives_the_pipelines_label_on_every_row(tmp_path):
    name = "facebook/bart-large-mnli"
    pairs = [*PAIRS, *harness.load_task("mnli", os.environ.get("BENCH_DATA_DIR")).scored["matched"].inputs.texts[:97]]
    pipeline = transformers.pipeline("text-classification", name, device="cpu")
    labels = [pipeline({"text": text, "text_pair": other})["label"] for text, other in pairs]
    assert len(set(labels)) == 3
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        rows = ((*pair, label) for pair, label in zip(pairs, labels, strict=True))
        csv.writer(file).writerows([("premise", "hypothesis", "label"), *rows])
    model = harness.load_model(name, device="cpu", precision="fp32")
    results = harness.evaluate_model(
        model, tmp_path / "rows.csv", out=tmp_path / "run", text=["premise", "hypothesis"], timing=False
    )
    assert (results.rows[0].score, results.rows[0].n_eval) == (100, 100)
