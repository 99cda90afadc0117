import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from harness import Batch, Checkpoint, Device, InputError, Inputs, Predictor, Stage
from harness.models.dropout import dropout
from harness.models.packing import Layout, attend_by_length, attend_padded, attend_unfused
from harness.models.saving import load_predictor, save_predictor
from harness.models.tokens import Tokenizer
from harness.runtime.runner import Runner

CPU = torch.device("cpu")
PAIRS = Inputs([("the film was good", "it was not bad , it was great"), ("awful", ""), ("the " * 40, "meal " * 9)])


def plain_logits(folder, model):
    """Through transformers' own tokenizer and model."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer(*map(list, zip(*PAIRS.texts, strict=True)), padding=True, truncation=True, max_length=24)
    names = ["input_ids", "attention_mask"] + ["token_type_ids"] * model.encoder.family.token_types
    hidden = model.encoder.model(**{name: torch.tensor(encoded[name]) for name in names}).last_hidden_state
    return model.head(hidden[:, 0])


@pytest.mark.parametrize("name", ["four", "distilled"])
def test_training_and_every_runtime_compute_what_transformers_does(models, name):
    folder = getattr(models, name)
    model = Checkpoint.find(folder, 24).load(3).eval()
    torch.manual_seed(0)
    for bias in (weight for weight in model.parameters() if weight.ndim == 1):
        bias.data += 0.2 * torch.randn_like(bias)  # they start at 0 and 1, which would hide a fault
    expected, ours = plain_logits(folder, model), model(Batch(PAIRS, np.arange(3)))
    torch.testing.assert_close(ours, expected, atol=1e-5, rtol=0)
    for runtime in ("packed", "reference", "onnx"):
        logits = Runner(Predictor([model]), Device(CPU), runtime).run(PAIRS, 3).logits
        np.testing.assert_allclose(logits, expected.detach(), atol=1e-5)
    gradients = (torch.autograd.grad(logits.square().sum(), list(model.parameters())) for logits in (ours, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=6), st.booleans())
def test_the_cpus_attention_is_the_gpus(lengths, first_only):
    torch.manual_seed(0)
    layout, (query, key, value) = Layout(np.array(lengths), CPU), torch.randn(3, sum(lengths), 8)
    arguments = (query[layout.first] if first_only else query, key, value, layout, 2, 0.0)
    torch.testing.assert_close(attend_by_length(*arguments), attend_padded(*arguments))
    torch.testing.assert_close(attend_unfused(*arguments), attend_padded(*arguments))


def test_attention_in_training_drops_as_much_as_torchs():
    torch.manual_seed(0)
    layout, parts = Layout(np.array([3, 5] * 3000), CPU), torch.randn(3, 8, 8).repeat(1, 3000, 1)
    ours, theirs = (
        attention(*parts, layout, 2, 0.3).view(3000, -1) for attention in (attend_unfused, attend_by_length)
    )
    torch.testing.assert_close(torch.std_mean(ours, 0), torch.std_mean(theirs, 0), atol=0.06, rtol=0.05)


def test_dropout_drops_its_share_everywhere_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(100_001, 4), 0.1)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([0.1] * 4, abs=0.004)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.9])


def test_dropout_is_on_in_training_alone(models):
    encoder, batch = Checkpoint.find(models.four, 24).load(3).encoder, Batch(PAIRS, np.arange(3))
    assert torch.equal(encoder.eval()(batch), encoder(batch))
    encoder.train().model.embeddings.eval()
    assert not torch.equal(encoder(batch), encoder(batch))


def test_a_tokenizer_saved_with_padding_pads_nothing(models):
    backend = transformers.AutoTokenizer.from_pretrained(models.base).backend_tokenizer
    backend.enable_padding(length=128)
    assert Tokenizer(backend.to_str(), 24).encode(PAIRS).lengths.tolist() == [15, 4, 24]


def test_a_saved_predictor_comes_back_whole(sweep, tmp_path, same_weights):
    predictor = sweep.predictor("cascadebert")
    save_predictor(predictor, tmp_path)
    assert {file.suffix for file in tmp_path.iterdir()} == {".json", ".safetensors"}
    loaded = load_predictor(tmp_path)
    assert same_weights(loaded, predictor)
    assert [e.tokenizer.fingerprint for e in loaded.encoders] == [e.tokenizer.fingerprint for e in predictor.encoders]


@pytest.mark.parametrize("layers", [[(1, 4)], [(0, 1), (2, 4)], [(0, 5)], []])
def test_stages_that_do_not_join_are_refused(models, layers):
    model = Checkpoint.find(models.four, 24).load(2)
    with pytest.raises(ValueError, match=r"[Ss]tage"):
        Predictor(Stage(model.encoder, model.head, *span) for span in layers)


@pytest.fixture
def copy(models, tmp_path):
    return Path(shutil.copytree(models.four, tmp_path / "copy"))


def edit_config(folder, **values):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | values))


def test_a_folder_is_known_by_its_content(models, copy):
    original = Checkpoint.find(models.four, 24).revision
    assert Checkpoint.find(str(copy), 24).revision == original
    with (copy / "model.safetensors").open("r+b") as weights:
        weights.seek(-1, 2)
        weights.write(b"\x01")
    assert Checkpoint.find(str(copy), 24).revision != original


def test_layers_that_a_checkpoint_lacks_are_never_filled_in_at_random(copy):
    edit_config(copy, num_hidden_layers=12)
    with pytest.raises(InputError, match=r"lacks weights such as encoder\.layer\.10"):
        Checkpoint.find(str(copy), 24).load(2)


def test_another_architecture_is_refused(copy):
    edit_config(copy, model_type="electra")
    with pytest.raises(InputError, match="electra"):
        Checkpoint.find(str(copy), 24)


def test_a_model_without_its_tokenizer_is_refused(copy):
    for file in copy.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match=r"vocabulary|Can't load"):
        Checkpoint.find(str(copy), 24)
