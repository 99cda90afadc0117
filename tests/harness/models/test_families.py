"""Each family against transformers' own classifier and tokenizer."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import harness
from harness import Batch, Checkpoint, Device, Inputs, Predictor
from harness.models.families import FAMILIES
from harness.models.storage import load_predictor, save_predictor
from harness.models.to_transformers import save_plain
from harness.runtime.onnx_export import save_onnx
from harness.runtime.runner import Runner

PAIRS = Inputs(
    [("the film [PAD] was good", "it was not bad , it was great"), ("awful", "a"), ("the " * 40, "meal " * 9)]
)
SIZES = {"num_hidden_layers": 3, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
MODERN = SIZES | {"local_attention": 6, "bos_token_id": 2, "eos_token_id": 3, "cls_token_id": 2, "sep_token_id": 3}
BIASES = {"attention_bias": True, "mlp_bias": True, "norm_bias": True, "classifier_bias": True}
SETTINGS = {
    "bert": SIZES,
    "roberta": SIZES | {"type_vocab_size": 1},
    "xlm-roberta": SIZES | {"type_vocab_size": 1},
    "distilbert": {"n_layers": 3, "dim": 16, "n_heads": 2, "hidden_dim": 24},
    "electra": SIZES | {"embedding_size": 8},
    "electra, unprojected": SIZES | {"embedding_size": 16},
    "albert": SIZES | {"embedding_size": 8},
    "albert, without types": SIZES | {"embedding_size": 16},
    "modernbert": MODERN | {"classifier_pooling": "mean"},
    "modernbert, first token and biases": MODERN | BIASES | {"classifier_activation": "silu"},
}


@pytest.fixture(scope="module", params=SETTINGS)
def folder(request, models, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp("family")
    types = ["token_type_ids"] * (name in ("bert", "electra", "albert"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        models.base, model_input_names=["input_ids", "attention_mask", *types], model_max_length=24
    )
    config = transformers.AutoConfig.for_model(
        name.partition(",")[0], **SETTINGS[name], vocab_size=len(tokenizer), pad_token_id=0, num_labels=3
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    for weight in model.parameters():
        weight.data += 0.2 * torch.randn_like(weight)  # biases start at 0 and norms at 1, which would hide a fault
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def plain(folder, **settings):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, **settings)
    columns = map(list, zip(*PAIRS.texts, strict=True))
    encoded = transformers.AutoTokenizer.from_pretrained(folder)(
        *columns, padding=True, truncation=True, return_tensors="pt"
    )
    return model, encoded


def test_every_family_is_here():
    assert {name.partition(",")[0] for name in SETTINGS} == set(FAMILIES)


@pytest.mark.parametrize("depth", [3, 1])
def test_training_and_every_runtime_compute_what_transformers_does(folder, depth, tmp_path):
    theirs, encoded = plain(folder)
    if theirs.config.model_type == "modernbert":
        del theirs.model.layers[depth:]
    else:
        theirs, _ = plain(folder, num_hidden_layers=depth)
    model = Checkpoint.find(folder, fine_tuned=True).load_fine_tuned()
    model.encoder.truncate(depth)
    save_predictor(Predictor([harness.Classifier(model.encoder, model.head)]), tmp_path)
    expected, ours = theirs(**encoded).logits, model(Batch(PAIRS, np.arange(3)))
    torch.testing.assert_close(ours, expected, atol=1e-5, rtol=0)
    for runtime in ("native", "packed", "reference", "onnx", "transformers"):
        logits = Runner(load_predictor(tmp_path), Device(torch.device("cpu")), runtime).run(PAIRS, 3).logits
        np.testing.assert_allclose(logits, expected.detach(), atol=1e-5, err_msg=runtime)
    ours.square().sum().backward()
    expected.square().sum().backward()
    for weight in model.parameters():
        weight.data = weight.grad
    for name, gradient in model.encoder.family.plain_weights(model.encoder.model).items():
        torch.testing.assert_close(gradient, theirs.base_model.get_parameter(name).grad, atol=1e-5, rtol=1e-4)


def test_an_export_gives_the_same_logits_in_transformers_and_onnx_runtime(folder, tmp_path):
    predictor = Predictor([Checkpoint.find(folder, fine_tuned=True).load_fine_tuned()])
    save_plain(predictor, ("a", "b", "c"), tmp_path)
    save_onnx(predictor, tmp_path)
    (original, inputs), (exported, encoded) = plain(folder), plain(tmp_path)
    expected = original(**inputs).logits.detach()
    torch.testing.assert_close(exported(**encoded).logits, expected)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {k: v.numpy() for k, v in encoded.items()})[0], expected, atol=1e-5)
    assert exported.config.id2label == {0: "a", 1: "b", 2: "c"}


def test_the_products_are_those_that_torch_counts(folder):
    shape, (model, _) = Checkpoint.find(folder).shape, plain(folder, attn_implementation="eager")
    shape = replace(shape, windows=())  # eager attention multiplies every pair
    with FlopCounterMode(display=False) as counter:
        model(torch.ones(1, 9, dtype=torch.long))
    norms_and_softmax = 2 * (2 * 9 * (shape.projected_from or 16) + 3 * (2 * 2 * 9**2 + 4 * 9 * 16))
    assert counter.get_total_flops() == shape.classifier_flops(np.array(9), 3) - norms_and_softmax


def test_each_method_trains_on_it_or_declines(folder, configure):
    config = configure(backbone=folder, methods=["table1"], max_length=24, max_train=16, max_eval=16, speedups=[3])
    rows = harness.run(config).rows
    shared = "albert" in json.loads(Path(folder, "config.json").read_text())["model_type"]
    assert {row.method for row in rows if row.score is None} == {"bert-small", *["theseus"] * shared}
    assert {row.status for row in rows if row.score is None} == {"declined"}


def test_a_backbone_of_one_layer_is_declined(configure, models, tmp_path):
    transformers.AutoModel.from_pretrained(models.four, num_hidden_layers=1).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(models.four).save_pretrained(tmp_path)
    rows = harness.run(configure(backbone=str(tmp_path), methods=["table1"], max_train=16, max_eval=16)).rows
    assert {row.method for row in rows if row.status != "declined"} == {"baseline", "cascadebert"}


def test_roberta_reads_fewer_tokens_than_it_has_positions():
    assert FAMILIES["roberta"].longest(transformers.RobertaConfig(max_position_embeddings=514)) == 512
