"""What sets ModernBERT apart: windows, a gate, and a first layer without a norm."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import Batch, Checkpoint, Classifier, Device, Inputs, Layout, Predictor, attend
from harness.models import attention
from harness.models.flops import Shape, attending_pairs
from harness.models.storage import load_predictor, save_predictor
from harness.models.to_transformers import is_plain, save_plain
from harness.runtime.onnx_export import save_onnx
from harness.runtime.runner import Runner

CPU = Device(torch.device("cpu"))
TEXTS = Inputs([("the film was good " * 5,), ("awful",), ("it was not bad , it was great",)])
BATCH = Batch(TEXTS, np.arange(3))


@pytest.fixture(scope="module", params=["cls", "mean"])
def folder(request, models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modernbert")
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        models.modern, classifier_pooling=request.param
    )
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(models.modern).save_pretrained(folder)
    return str(folder)


def both(folder):
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
    return Checkpoint.find(folder, 32, fine_tuned=True).load_fine_tuned().requires_grad_(False), theirs


def logits_of(theirs, ours):
    ids, _, mask = torch.from_numpy(BATCH.tokens(ours.tokenizer).padded())
    return theirs(input_ids=ids, attention_mask=mask).logits


def assert_gives(model, expected, folder, runtimes=("native", "packed", "reference", "onnx")):
    """In training, and stored: on the runtimes, and as an ONNX file."""
    predictor = Predictor([Classifier(model.encoder, model.head)])
    save_predictor(predictor, folder)
    found = {runtime: Runner(load_predictor(folder), CPU, runtime).run(TEXTS, 3).logits for runtime in runtimes}
    save_onnx(predictor, folder)
    ids, _, mask = BATCH.tokens(model.tokenizer).padded()
    [found["file"]] = onnxruntime.InferenceSession(folder / "model.onnx").run(
        None, {"input_ids": ids, "attention_mask": mask}
    )
    for name, logits in (found | {"training": model(BATCH).detach()}).items():
        np.testing.assert_allclose(logits, expected, atol=2e-5, err_msg=name)
    return predictor


@pytest.mark.parametrize("kept", [[1, 3, 4], [2, 4, 6], [2], [3, 1]])
def test_any_layers_keep_their_norms_windows_and_rotations(folder, kept, tmp_path):
    ours, theirs = both(folder)
    ours.encoder.keep_layers(kept)
    theirs.model.layers = torch.nn.ModuleList(theirs.model.layers[number - 1] for number in kept)
    expected = logits_of(theirs, ours)
    predictor = assert_gives(ours, expected, tmp_path)
    assert is_plain(predictor) == (kept == [1, 3, 4])  # transformers has no norm at place 0, and one everywhere else
    if is_plain(predictor):
        save_plain(predictor, ("a", "b"), tmp_path)
        exported = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
        torch.testing.assert_close(logits_of(exported, ours), expected)


def test_narrowing_cuts_both_halves_of_the_gate(folder, tmp_path):
    ours, theirs = both(folder)
    units = [1, 5, 20]
    ours.encoder.narrow(1, [1], units)
    layer = theirs.model.layers[1]
    layer.attn.Wo.weight[:, :16] = 0
    layer.mlp.Wo.weight[:, [unit not in units for unit in range(layer.mlp.Wo.in_features)]] = 0
    assert_gives(ours, logits_of(theirs, ours), tmp_path)


def test_every_exit_has_the_final_norm(folder):
    ours, theirs = both(folder)
    exits = Predictor.with_exits(ours.encoder, [ours.head] * len(ours.encoder.layers))
    del theirs.model.layers[2:]
    expected = logits_of(theirs, ours)
    torch.testing.assert_close(ours.head(ours.encoder(BATCH)[1]), expected)
    for runtime in ("native", "packed", "reference", "onnx"):
        np.testing.assert_allclose(Runner(exits, CPU, runtime).run(TEXTS, 3).stage_logits[1], expected, atol=2e-5)


def test_training_starts_from_the_pre_trained_head(models, tmp_path):
    torch.manual_seed(0)
    pretrained = transformers.AutoModelForMaskedLM.from_pretrained(models.modern)
    pretrained.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(models.modern).save_pretrained(tmp_path)
    assert torch.equal(Checkpoint.find(str(tmp_path)).load(5).head.pooler.weight, pretrained.head.dense.weight)


@settings(max_examples=25)
@given(st.lists(st.integers(1, 14), min_size=1, max_size=4), st.integers(0, 6), st.booleans())
def test_a_token_sees_just_its_window_in_every_form_of_attention(lengths, window, first_only):
    layout = Layout(np.array(lengths), CPU.where)
    torch.manual_seed(0)
    query, key, value = torch.randn(3, layout.tokens, 4)
    owners, places = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths)), torch.arange(layout.tokens)
    sees = (owners[:, None] == owners) & ((places[:, None] - places).abs() <= window)
    assert attending_pairs(layout.lengths, window).sum() == sees.sum()
    expected = (query @ key.T / 2).masked_fill(~sees, -torch.inf).softmax(-1) @ value
    if first_only:
        query, expected = query[layout.first], expected[layout.first]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(attention, "BLOCK", 4)
        torch.testing.assert_close(attend(query, key, value, layout, 1, window=window), expected)
        torch.testing.assert_close(attention.attend_padded(query, key, value, layout, 1, 0, window), expected)


def test_flops_count_the_gate_and_only_the_pairs_within_a_window():
    shape = Shape(depth=2, width=8, feed_forward=5, heads=2, gated=True, windows=(None, 1))
    by_token = 4 * 8 * 8 + 3 * 8 * 5 + 4 * 8
    by_pair = 2 * 8 + 2 * 2
    assert shape.layer_flops(np.array(4), 0) == 2 * (4 * by_token + 16 * by_pair)
    assert shape.layer_flops(np.array(4), 1) == 2 * (4 * by_token + 10 * by_pair)
    assert Shape.restored(shape.stored()) == shape
