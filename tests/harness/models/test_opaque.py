"""Classifiers of architectures that have no adapter, and LoRA adapters, against transformers' pipeline."""

import csv
import json
import shutil
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import harness
from harness import Batch, Checkpoint, Device, InputError, Inputs, Predictor
from harness.models.storage import load_predictor, save_predictor
from harness.models.to_transformers import save_plain
from harness.runtime.runner import Runner
from harness.tasks import demo

TEXTS = [*(text for (text,) in demo.generate()["dev"].inputs.texts[:12]), "good [SEP] bad", "awful", "it was " * 30]
INPUTS = Inputs([(text,) for text in TEXTS])
SIZES = {"num_hidden_layers": 2, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
NARROW = {"embedding_size": 8, "intra_bottleneck_size": 8, "true_hidden_size": 8, "num_feedforward_networks": 1}
ENDS = {"bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 3}
SETTINGS = {
    "deberta-v2": SIZES | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
    "mpnet": SIZES | {"max_position_embeddings": 26},
    "mobilebert": SIZES | NARROW,
    "gpt2": {"n_layer": 2, "n_embd": 16, "n_head": 2, "pad_token_id": None},
    "bart": {"encoder_layers": 1, "decoder_layers": 1, "d_model": 16, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    | ENDS,
    "bert": SIZES | {"is_decoder": True},
}
LABELS = {"id2label": {0: "positive", 1: "negative"}}


def save(family, models, folder, kind=transformers.AutoModelForSequenceClassification):
    types = ["token_type_ids"] if family == "mobilebert" else []
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        models.base, model_input_names=["input_ids", "attention_mask", *types], model_max_length=24
    )
    settings = {"vocab_size": len(tokenizer), "pad_token_id": 0} | LABELS | SETTINGS[family]
    torch.manual_seed(0)
    model = kind.from_config(transformers.AutoConfig.for_model(family, **settings))
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module", params=SETTINGS)
def folder(request, models, tmp_path_factory):
    return save(request.param, models, tmp_path_factory.mktemp(request.param))


def piped(model, **more):
    """[texts, labels] the logits of one text at a time, in the order of LABELS."""
    pipeline = transformers.pipeline("text-classification", model, device="cpu", **more)
    said = pipeline(TEXTS, top_k=None, function_to_apply="none", truncation=True)
    return np.array([[one["score"] for one in sorted(scores, key=lambda one: one["label"])][::-1] for scores in said])


def test_it_gives_the_pipelines_logits_in_batches_stored_and_exported(folder, tmp_path):
    expected, model = piped(folder), Checkpoint.find(folder, fine_tuned=True).load_fine_tuned()
    assert model.settings["pads"] == (model.model.config.model_type != "mobilebert")
    model.reorder([1, 0])
    save_predictor(Predictor([model]), tmp_path)
    stored = load_predictor(tmp_path)
    logits = Runner(stored, Device(torch.device("cpu"))).run(INPUTS, 8).logits
    np.testing.assert_allclose(logits[:, ::-1], expected, rtol=1e-4, atol=1e-5)
    save_plain(stored, ("negative", "positive"), tmp_path / "plain")
    np.testing.assert_allclose(piped(str(tmp_path / "plain")), expected, rtol=1e-4, atol=1e-5)


def test_its_flops_are_those_that_torch_counts_at_another_length(folder):
    checkpoint = Checkpoint.find(folder, fine_tuned=True)
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder, attn_implementation="eager")
    with FlopCounterMode(display=False) as counter:
        theirs(torch.tensor([[2, *[7] * 22, 3]]))
    assert checkpoint.shape.classifier_flops(np.array(24), 2) == counter.get_total_flops()
    assert (checkpoint.load_fine_tuned().flops(INPUTS)[-1], checkpoint.shape.depth) == (counter.get_total_flops(), 2)


def test_bench_eval_gives_the_pipelines_label_on_every_row(folder, tmp_path):
    labels = [LABELS["id2label"][output] for output in piped(folder).argmax(1)]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *zip(TEXTS, labels, strict=True)])
    results = harness.evaluate_model(
        harness.load_model(folder), tmp_path / "rows.csv", out=tmp_path / "run", timing=False
    )
    assert results.rows[0].score == 100
    assert "torch's counter" in (tmp_path / "run/table.md").read_text()


def test_it_is_fine_tuned_whole_for_another_task_and_comes_back_from_the_store(folder, tmp_path):
    model = Checkpoint.find(folder, 8).load(3).train()
    model(Batch(INPUTS, np.arange(5))).square().sum().backward()
    assert model.model.get_input_embeddings().weight.grad.any()
    assert {len(weight) for weight in model.new_weights} == {3}
    save_predictor(Predictor([model.eval()]), tmp_path)
    batch = Batch(INPUTS, np.arange(len(TEXTS)))
    torch.testing.assert_close(load_predictor(tmp_path).stages[0](batch), model(batch))


def test_a_sentence_encoder_is_read_by_its_mean(models, tmp_path):
    folder = save("mpnet", models, tmp_path, transformers.AutoModel)
    (tmp_path / "modules.json").write_text(json.dumps([{"path": "pool", "type": "models.Pooling"}]))
    (tmp_path / "pool").mkdir()
    (tmp_path / "pool/config.json").write_text(json.dumps({"pooling_mode_mean_tokens": True}))
    model, theirs = Checkpoint.find(folder).load(2), transformers.AutoModel.from_pretrained(folder)
    save_predictor(Predictor([model]), tmp_path / "pool")
    ids = torch.from_numpy(Batch(INPUTS, np.array([13])).tokens(model.tokenizer).ids)
    expected = model.linear(theirs(ids[None]).last_hidden_state[0].mean(0))
    torch.testing.assert_close(load_predictor(tmp_path / "pool").stages[0](Batch(INPUTS, np.arange(15)))[13], expected)


def save_adapter(base, folder, **settings):
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base, **LABELS)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, **{"task_type": "SEQ_CLS"} | settings))
    for weight in adapted.parameters():
        weight.data += weight.requires_grad * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted.eval()


@pytest.mark.parametrize("base", ["four", "gpt2"])
def test_an_adapter_gives_what_it_gives_on_its_base(models, tmp_path, base):
    base = save("gpt2", models, tmp_path / "base", transformers.AutoModel) if base == "gpt2" else models.four
    adapted = save_adapter(base, tmp_path / "adapter")
    checkpoint = Checkpoint.find(str(tmp_path / "adapter"), 24, fine_tuned=True)
    model, batch = checkpoint.load_fine_tuned(), Batch(INPUTS, np.arange(1))
    ids = torch.from_numpy(batch.tokens(model.tokenizer).ids)
    torch.testing.assert_close(model(batch), adapted(input_ids=ids[None]).logits, rtol=1e-4, atol=1e-4)
    assert checkpoint.opaque == (base != models.four)  # on a family that has an adapter, every method can use it
    assert checkpoint.load(3).outputs == 3


def test_an_adapters_revision_covers_its_base(models, tmp_path):
    shutil.copytree(models.small, tmp_path / "base")
    save_adapter(tmp_path / "base", tmp_path / "adapter")
    before = Checkpoint.find(str(tmp_path / "adapter"), fine_tuned=True).revision
    (tmp_path / "base/notes.txt").write_text("changed")
    assert Checkpoint.find(str(tmp_path / "adapter"), fine_tuned=True).revision != before


def test_an_adapter_that_lost_part_of_its_head_is_refused(models, tmp_path):
    base = save("deberta-v2", models, tmp_path / "base", transformers.AutoModel)
    save_adapter(base, tmp_path / "adapter")  # peft saves no pooler, which was random, unless it is told to
    with pytest.raises(InputError, match=r"lacks weights such as pooler\.dense"):
        harness.load_model(tmp_path / "adapter")


def test_an_adapter_that_cannot_be_applied_says_why(models, tmp_path, monkeypatch):
    save_adapter(models.small, tmp_path, task_type="FEATURE_EXTRACTION")
    with pytest.raises(InputError, match="not LoRA with the task_type SEQ_CLS"):
        harness.load_model(tmp_path)
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(InputError, match=r'pip install "\.\[lora\]"'):
        harness.load_model(tmp_path)


@pytest.fixture(scope="module")
def foreign(models, tmp_path_factory):
    return save("deberta-v2", models, tmp_path_factory.mktemp("foreign"))


RUN = {"max_train": 32, "max_eval": 48, "speedups": [2], "max_length": 24}


def test_as_the_backbone_too_it_leaves_only_the_methods_that_take_it_whole(configure, foreign):
    [entries] = harness.plan(configure(baseline=foreign, backbone=foreign, methods=["all"], **RUN)).entries.values()
    planned = {entry.method.name for entry in entries if entry.node}
    assert planned == {
        "baseline",
        "cascadebert",
        "relay",
        "albert",
        "albert-pabee",
        "ngram",
        "static",
        "ladder",
        "int8-ladder",
    }
    reasons = {entry.method.name: entry.problem for entry in entries if entry.problem}
    assert all(isinstance(reason, harness.Declined) for reason in reasons.values())
    assert {name for name, reason in reasons.items() if "runs only whole" not in str(reason)} == {
        "bert-small",
        "right-tool",
    }


def test_it_teaches_a_small_backbone_and_ends_a_cascade_on_a_level_clock(configure, foreign, models, tmp_path):
    options = {"cascadebert": {"small_model": foreign, "margin_weight": 0}}
    methods = ["kd", "student", "relay", "cascadebert", "deebert"]
    config = configure(baseline=foreign, backbone=models.small, methods=methods, options=options, timing=True, **RUN)
    rows = {row.method: row for row in harness.run(config).rows}
    assert {name for name, row in rows.items() if not row.speedup_latency} == {"deebert"}
    assert ["torch's counter" in rows[name].note for name in ("cascadebert", "kd")] == [True, False]
    assert rows["baseline"].speedup_flops == rows["baseline"].speedup_layers == 1
    assert harness.read_timings(config.run_folder).settings["runtime"] == "reference"
    assert "every row is timed on transformers' layers" in (config.run_folder / "table.md").read_text()

    quick = {"methods": ["kd"], "batch_sizes": [1], "memory": False, "control": False}
    timings = harness.time_run(config.run_folder, runtime="packed", **quick)
    assert "include that runtime's own gain" in harness.render_timings(timings)

    assert harness.export(config.run_folder, tmp_path / "kd", "kd").runtime == "native"
    harness.export(config.run_folder, tmp_path / "relay", "relay")
    assert len(list(harness.load_model(tmp_path / "relay").predict(TEXTS))) == len(TEXTS)
    found = harness.recommend(config.run_folder, max_drop=50)
    assert any("include that runtime's own gain" in note for note in found.notes)
