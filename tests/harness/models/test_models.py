import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from harness import Batch, Checkpoint, InputError, Inputs, Predictor, Stage
from harness.models.attention import Layout, attend_by_length, attend_padded, attend_unfused
from harness.models.dropout import dropout
from harness.models.storage import load_predictor, save_predictor
from harness.models.tokens import Tokenizer

CPU = torch.device("cpu")
PAIRS = Inputs([("the film was good", "it was not bad , it was great"), ("awful", ""), ("the " * 40, "meal " * 9)])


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


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"model_type": "vit"}, "is a vit, for which transformers has no classifier of texts"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
    ],
)
def test_another_architecture_is_refused(copy, setting, message):
    edit_config(copy, **setting)
    with pytest.raises(InputError, match=message):
        Checkpoint.find(str(copy), 24)


def test_a_model_without_its_tokenizer_is_refused(copy):
    for file in copy.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match=r"vocabulary|Can't load"):
        Checkpoint.find(str(copy), 24)


@pytest.mark.parametrize("model_type", ["bert", "custom"])
def test_a_models_own_code_is_never_run(copy, model_type):
    (copy / "custom.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    edit_config(copy, model_type=model_type, auto_map={"AutoConfig": "custom.Config", "AutoModel": "custom.Model"})
    with pytest.raises(InputError, match="code"):
        Checkpoint.find(str(copy), 24).load(2)
    assert not (copy / "ran").exists()


@given(st.lists(st.integers(0, 30), min_size=1, max_size=2), st.integers(8, 21), st.sampled_from(["left", "right"]))
def test_texts_are_cut_as_the_tokenizers_library_cuts_them(models, lengths, max_length, side):
    backend = tokenizers.Tokenizer.from_file(f"{models.base}/tokenizer.json")
    words = sorted(word for word in backend.get_vocab() if word.isalpha())
    texts = tuple(" ".join(words[start : start + length]) for start, length in zip((0, 9), lengths, strict=False))
    backend.enable_truncation(max_length, direction=side)
    ours, theirs = Tokenizer(backend.to_str(), max_length).encode(Inputs([texts])), backend.encode(*texts)
    assert (ours.ids.tolist(), ours.types.tolist()) == (theirs.ids, theirs.type_ids)
    assert (ours.lengths.tolist(), ours.cut.tolist()) == ([len(theirs)], [bool(theirs.overflowing)])
