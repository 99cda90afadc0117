"""A whole training of Theseus is that of a plain loop on transformers' BERT, given the same batches and draws."""

from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
import transformers
from torch import nn

import harness
from harness.commands.verify.stand_ins import save_stand_in
from harness.models.to_transformers import plain_model
from harness.tasks import demo
from harness.training.loop import Loop
from methods import theseus

RATE = 1e-3


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    sizes = {"num_hidden_layers": 4, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes)
    words = sorted({word for (text,) in demo.generate()["train"].inputs.texts for word in text.split()})
    return save_stand_in(tmp_path_factory.mktemp("no dropout"), config, words)


@pytest.fixture
def ours(configure, backbone, monkeypatch):
    """The predecessor and the successor as transformers' models, and each update's batch and draws."""
    options = {"theseus": {"epochs": 3, "keep": "last", "learning_rate": RATE, "warmup": 0}}
    work = harness.plan(configure(backbone=backbone, methods=["theseus"], speedups=[2], options=options))
    [[baseline, compressed]] = work.entries.values()
    baseline.node.train(work.store)

    batches, draws, add_gradients, mix = [], [], Loop._add_gradients, theseus.mix
    monkeypatch.setattr(nn.Dropout, "forward", lambda _, values: values)
    monkeypatch.setattr(Loop, "_add_gradients", lambda *given: batches.append(given[1]) or add_gradients(*given))
    monkeypatch.setattr(theseus, "mix", lambda *given: draws.append(given[2]) or mix(*given))
    compressed.node.train(work.store)

    def model(entry):
        return plain_model(work.evaluation(entry, "dev").predictor())

    return SimpleNamespace(predecessor=model(baseline), successor=model(compressed), batches=batches, draws=draws)


def encoded(tokenizer, batch):
    return tokenizer([batch.inputs.texts[row][0] for row in batch.rows], padding=True, return_tensors="pt")


def plain_successor(predecessor, tokenizer, batches, draws):
    model = deepcopy(predecessor).requires_grad_(False)
    modules = model.bert.encoder.layer[:2], model.bert.encoder.layer[2:]
    successors = deepcopy(model.bert.encoder.layer[:2]).requires_grad_(True)
    optimizer = torch.optim.Adam(successors.parameters())
    for step, (batch, replaced) in enumerate(zip(batches, draws, strict=True)):
        if not any(replaced):
            continue
        chosen = ([successors[i]] if drawn else modules[i] for i, drawn in enumerate(replaced))
        model.bert.encoder.layer = nn.ModuleList(layer for layers in chosen for layer in layers)
        model(**encoded(tokenizer, batch), labels=batch.labels).loss.backward()
        nn.utils.clip_grad_norm_(successors.parameters(), 1)
        optimizer.param_groups[0]["lr"] = RATE * (1 - step / len(batches))
        optimizer.step()
        optimizer.zero_grad()
    model.bert.encoder.layer = successors
    return model


def test_the_successor_is_that_of_a_plain_loop(ours, backbone):
    tokenizer = transformers.AutoTokenizer.from_pretrained(backbone)
    theirs = plain_successor(ours.predecessor, tokenizer, ours.batches, ours.draws)
    texts = encoded(tokenizer, ours.batches[0])
    assert len(set(map(tuple, ours.draws))) == 4
    torch.testing.assert_close(ours.successor(**texts).logits, theirs(**texts).logits, atol=1e-5, rtol=0)
