"""A layer is described once, and every back end follows the description."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

from harness import Batch, Checkpoint, Device, Encoder, Inputs, Predictor, factorise
from harness.models import encoder as training
from harness.models.encoder import Embedder
from harness.models.families import FAMILIES
from harness.models.layer import Activate, AddBack, Attention, LayerSteps, Norm
from harness.models.storage import load_predictor, save_predictor
from harness.runtime.onnx_export import TOKENS, save_onnx
from harness.runtime.runner import Runner

TEXTS = Inputs([("the film was good",), ("awful",), ("it was not bad , it was great",)])
BATCH = Batch(TEXTS, np.arange(3))
PRE_NORM = LayerSteps(
    before=(Norm("attention_norm"),),
    attention=Attention("attention_probs_dropout_prob"),
    after=(AddBack("attention_output", None),),
    feed_forward=(Norm("output_norm"), Activate("expand"), AddBack("contract", None)),
)


def pre_norm_logits(model, row):
    """Written out for one example, on transformers' own attention."""
    tokens = Batch(TEXTS, np.array([row])).tokens(model.tokenizer)
    hidden = Embedder(model.encoder)(torch.from_numpy(tokens.ids)[None], torch.from_numpy(tokens.types)[None])
    for layer, parts in zip(model.encoder.layers, model.encoder.parts, strict=True):
        hidden = hidden + parts.attention_output(layer.attention.self(parts.attention_norm(hidden))[0])
        hidden = hidden + parts.contract(layer.intermediate(parts.output_norm(hidden)))
    return model.head(hidden[:, 0])


@torch.no_grad()
def disturbed(name):
    torch.manual_seed(0)
    model = Checkpoint.find(name, 24).load(3).eval()
    for weight in model.parameters():
        weight += 0.2 * torch.randn_like(weight)  # biases start at 0 and norms at 1, which would hide a fault
    return model.requires_grad_(False)


def assert_every_back_end_gives(expected, model, folder, runtimes=("native", "packed", "onnx")):
    found = {"training": model.head(model.encoder(BATCH)[-1]), "walk": model.head(model.encoder.walk(BATCH).pooled)}
    for runtime in runtimes:
        found[runtime] = Runner(Predictor([model]), Device(torch.device("cpu")), runtime).run(TEXTS, 3).logits
    save_onnx(Predictor([model]), folder)
    ids, types, mask = BATCH.tokens(model.tokenizer).padded()
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    fed = dict(zip(TOKENS, (ids, mask, types), strict=True))
    [found["export"]] = session.run(None, {wanted.name: fed[wanted.name] for wanted in session.get_inputs()})
    for back_end, logits in found.items():
        np.testing.assert_allclose(logits.tolist(), expected, atol=2e-5, err_msg=back_end)


def assert_stored_it_gives(expected, model, folder):
    save_predictor(Predictor([model]), folder)
    [stored] = load_predictor(folder).stages
    assert_every_back_end_gives(expected, stored, folder, ("native", "packed", "onnx", "reference"))


def test_another_order_of_steps_needs_only_another_description(models, tmp_path):
    model = disturbed(models.small)
    expected = torch.cat([pre_norm_logits(model, row) for row in range(3)])
    assert not torch.allclose(model(BATCH), expected, atol=0.01)
    model.encoder.family = replace(model.encoder.family, steps=PRE_NORM)
    assert_every_back_end_gives(expected, model, tmp_path)


@pytest.mark.parametrize("name", ["four", "distilled", "modern"])
def test_a_block_that_is_pruned_to_nothing_adds_nothing_and_costs_nothing(models, tmp_path, name):
    model = disturbed(getattr(models, name))
    without_heads, without_units, parts = (1, -1), (1, 2), model.encoder.parts
    silenced = [parts[index].attention_output for index in without_heads] + [parts[i].contract for i in without_units]
    for weight in torch.nn.ModuleList(silenced).parameters():
        weight.zero_()
    expected = model(BATCH)
    model.encoder.narrow(1, [], [])
    model.encoder.narrow(2, range(2), [])
    model.encoder.narrow(-1, [], range(64))
    assert model.encoder.layer_shapes[1].layer_flops(np.array(5)) == 2 * 4 * 5 * 32  # its norms
    assert_stored_it_gives(expected, model, tmp_path)


@pytest.mark.parametrize("name", ["four", "modern"])
def test_a_layer_of_low_rank_is_the_product_of_its_factors(models, tmp_path, name):
    model, factors = disturbed(getattr(models, name)), []
    for linears in (one for parts in model.encoder.parts for one in parts.matrices[1 if parts.gate else 0 :]):
        outputs = [linear.out_features for linear in linears]
        first, second = torch.randn(5, linears[0].in_features) / 4, torch.randn(sum(outputs), 5) / 4
        for linear, rows in zip(linears, (second @ first).split(outputs), strict=True):
            linear.weight.copy_(rows)
        factors.append((linears, first, second))
    expected, flops = model(BATCH), model.flops(TEXTS)
    before = sum(weight.numel() for weight in model.parameters())
    for arguments in factors:
        factorise(*arguments)
    saved = before - sum(weight.numel() for weight in model.parameters())
    assert (flops - model.flops(TEXTS) == 2 * saved * BATCH.tokens(model.tokenizer).lengths).all()
    assert_stored_it_gives(expected, model, tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_layer_drops_out_where_transformers_does_and_at_its_rates(models, monkeypatch, family):
    tokenizer = Checkpoint.find(models.small, 24).tokenizer
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, FAMILIES[family].feed_forward: 8}
    rates = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.2, "dropout": 0.3, "attention_dropout": 0.4}
    rates["mlp_dropout"] = 0.5
    config = transformers.AutoConfig.for_model(family, vocab_size=tokenizer.size, pad_token_id=0, **sizes, **rates)
    encoder = Encoder(transformers.AutoModel.from_config(config, attn_implementation="eager"), tokenizer).train()
    encoder.model.embeddings.eval()
    theirs, ours = [], []

    def their_dropout(values, p, training, inplace=False):
        if training:
            theirs.append(p)
        return values

    monkeypatch.setattr(torch.nn.functional, "dropout", their_dropout)
    monkeypatch.setattr(training, "dropout", lambda values, rate: ours.append(rate) or values)
    monkeypatch.setattr(training, "attend", lambda query, *others: ours.append(others[-2]) or query)
    encoder.model(torch.ones(1, 3, dtype=torch.long))
    encoder(BATCH)
    assert [rate for rate in ours if rate] == theirs != []
