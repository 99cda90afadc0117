"""A checkpoint gives transformers' answers, or is refused with the cause."""

import json
import re
import shutil
import string
import sys
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tokenizers.processors import TemplateProcessing

import harness
from harness import Checkpoint, InputError, Inputs
from harness.models.storage import load_predictor, save_predictor
from harness.models.to_transformers import save_plain
from harness.models.tokens import Tokenizer
from harness.runtime.runner import Runner

LETTERS = string.ascii_lowercase
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *LETTERS, *(f"##{c}" for c in LETTERS), *"[]東", "##京"]
SIZES = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "num_hidden_layers": 2}
TEXTS = ["the Café [SEP] was good", "東京 <s> voucher", "", "@you see http://a.b the end", "it was not bad " * 9]
QUERY = "bert.encoder.layer.0.attention.self.query"


def save_model(folder, family="bert", **config):
    torch.manual_seed(0)
    usual = {"vocab_size": 64, "id2label": {0: "praise", 1: "refunds"}, "initializer_range": 0.5}
    config = transformers.AutoConfig.for_model(family, **SIZES | usual | config)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)


def save_tokenizer(folder, added=(), **options):
    vocabulary = {token: number for number, token in enumerate(VOCABULARY)}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, model_max_length=32, **options)
    tokenizer.add_tokens(list(added))
    tokenizer.save_pretrained(folder)


def save_python_tokenizer(folder, kind, files, **options):
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": kind, "model_max_length": 32} | options)
    )
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def japanese(folder, **options):
    save_python_tokenizer(folder, "BertJapaneseTokenizer", {"vocab.txt": VOCABULARY}, **options)


def bertweet(folder, kind="BertweetTokenizer", **options):
    save_model(folder, "roberta", type_vocab_size=1)
    pieces = [*LETTERS, *(f"{c}@@" for c in LETTERS), "th@@", "the"]
    files = {"vocab.txt": [f"{piece} 1" for piece in pieces], "bpe.codes": ["t h 9", "th e</w> 8"]}
    save_python_tokenizer(folder, kind, files, **options)


def edit(file, **values):
    file.write_text(json.dumps(json.loads(file.read_text("utf-8")) | values))


def configured(**values):
    return lambda folder: edit(folder / "config.json", **values)


def rewritten(change):
    def build(folder):
        weights = {key: weight.clone() for key, weight in load_file(folder / "model.safetensors").items()}
        save_file(change(weights), folder / "model.safetensors", {"format": "pt"})

    return build


def with_weights(*keys, value=1.0, shape=(8,)):
    return rewritten(lambda weights: weights | {key: torch.full(shape, value) for key in keys})


def with_file(name):
    return lambda folder: (folder / name).write_text("{}")


def retokenized(change):
    """Of a tokenizer that transformers takes from `tokenizer.json` as it stands."""

    def build(folder):
        library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        change(library)
        library.save(str(folder / "tokenizer.json"))
        edit(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
        edit(folder / "tokenizer_config.json", model_input_names=["input_ids", "token_type_ids", "attention_mask"])

    return build


def templated(single, pair=None, first=2):
    template = TemplateProcessing(single, pair, [("[CLS]", first)])
    return retokenized(lambda library: setattr(library, "post_processor", template))


def both(*builders):
    return lambda folder: [build(folder) for build in builders]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Makes a sound classifier, and changes it."""
    sound = tmp_path_factory.mktemp("sound")
    save_model(sound)
    save_tokenizer(sound)

    def build(change):
        folder = shutil.copytree(sound, tmp_path_factory.mktemp("case") / "model")
        change(folder)
        return folder

    return build


@torch.no_grad()
def assert_answers_as_transformers(model, folder):
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for text, answer in zip(TEXTS, model.predict(TEXTS), strict=True):
        shares = theirs(**tokenizer(text, truncation=True, return_tensors="pt"))[0][0].softmax(0)
        assert answer.label == theirs.config.id2label[int(shares.argmax())]
        assert answer.confidence == pytest.approx(float(shares.max()), abs=1e-5)


def token_rows(tokenizer, rows):
    tokens = tokenizer.encode(Inputs(rows))
    return [part.tolist() for part in np.split(tokens.ids, tokens.starts[1:])]


TOKENIZERS = {
    "splits special tokens": lambda folder: save_tokenizer(folder, split_special_tokens=True),
    "keeps case": lambda folder: edit(folder / "tokenizer_config.json", do_lower_case=False),
    "added tokens": lambda folder: save_tokenizer(folder, ["voucher"], truncation_side="left", padding_side="left"),
    "pads with a letter": configured(pad_token_id=VOCABULARY.index("a")),
    "japanese": japanese,
    "japanese, with settings": lambda folder: japanese(
        folder,
        do_lower_case=True,
        subword_tokenizer_type="character",
        truncation_side="left",
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
    ),
    "bertweet": bertweet,
    "bertweet, with an added token": both(
        bertweet, lambda folder: (folder / "added_tokens.json").write_text('{"<mask>": 58, "voucher": 59}')
    ),
    "bertweet, named in config.json": both(
        bertweet,
        configured(tokenizer_class="BertweetTokenizer"),
        lambda folder: (folder / "tokenizer_config.json").unlink(),
    ),
    "phobert": lambda folder: bertweet(folder, "PhobertTokenizer"),
}


@pytest.mark.parametrize("case", TOKENIZERS)
def test_the_tokens_are_transformers_in_a_copy_in_the_store_and_in_an_export(built, case, tmp_path):
    folder = built(TOKENIZERS[case])
    model, theirs = harness.load_model(folder), transformers.AutoTokenizer.from_pretrained(folder)
    assert_answers_as_transformers(model, folder)
    save_predictor(deepcopy(model.predictor), tmp_path)
    shutil.rmtree(folder)
    stored = load_predictor(tmp_path)
    save_plain(stored, model.labels, tmp_path / "plain")
    expected = theirs(TEXTS, truncation=True)["input_ids"]
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "plain")(TEXTS, truncation=True).input_ids == expected
    for predictor in (deepcopy(model.predictor), stored, harness.load_model(tmp_path / "plain").predictor):
        assert token_rows(predictor.encoders[0].tokenizer, [(text,) for text in TEXTS]) == expected
    assert stored.encoders[0].tokenizer.fingerprint == model.predictor.encoders[0].tokenizer.fingerprint


@pytest.fixture(scope="module", params=["splits special tokens", "japanese, with settings", "bertweet"])
def pair(request, built):
    folder = built(TOKENIZERS[request.param])
    return Checkpoint.find(str(folder), 12).tokenizer, transformers.AutoTokenizer.from_pretrained(folder)


PIECES = st.lists(st.sampled_from(["the", "a", "B", " ", "\n", "[SEP]", "</s>", "東京", "é", "😀"]), max_size=14)


@settings(max_examples=25)
@given(st.lists(st.lists(PIECES.map("".join), min_size=1, max_size=2).map(tuple), min_size=1, max_size=3))
def test_any_texts_and_pairs_are_read_and_cut_as_by_transformers(pair, rows):
    ours, theirs = pair
    tokens = ours.encode(Inputs(rows))
    for number, row in enumerate(rows):
        columns, one = [[text] for text in row], tokens.take(np.array([number]))
        expected = theirs(*columns, truncation=True, max_length=12, return_token_type_ids=True)
        assert ([one.ids.tolist()], [one.types.tolist()]) == (expected.input_ids, expected.token_type_ids)
        assert one.cut.item() == (theirs(*columns).input_ids != expected.input_ids)


def test_a_fingerprint_follows_the_tokens_and_not_the_folder(built):
    def fingerprint(change, length=32):
        return Checkpoint.find(str(built(change)), length).tokenizer.fingerprint

    merges = both(bertweet, lambda folder: (folder / "bpe.codes").write_text("t h 9\n"))
    splitting = TOKENIZERS["splits special tokens"]
    known = [fingerprint(change) for change in (bertweet, merges, splitting, save_tokenizer)]
    assert len({*known, fingerprint(bertweet, 16)}) == 5
    assert fingerprint(lambda folder: bertweet(folder, name_or_path="/home/me", merges_file="/home/me/x")) == known[0]


@pytest.mark.parametrize("change", [japanese, bertweet])
def test_a_python_tokenizer_is_trained_with_and_exported(built, change, configure, tmp_path):
    folder = built(change)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    rows = {"max_length": 32, "max_train": 16, "max_eval": 16}
    config = configure(backbone=str(folder), methods=["deebert"], speedups=[1.5], cache_dir=tmp_path / "store", **rows)
    assert not harness.run(config).failed
    layouts = [harness.export(config.out, tmp_path / method, method).layout for method in ("baseline", "deebert")]
    assert layouts == ["transformers", "stages"]
    shutil.rmtree(folder)
    shutil.rmtree(tmp_path / "store")
    assert_answers_as_transformers(harness.load_model(tmp_path / "baseline"), tmp_path / "baseline")
    for method in ("baseline", "deebert"):
        model = harness.load_model(tmp_path / method)
        assert [answer.cut for answer in model.predict(TEXTS[2:5:2])] == [False, True]
        tokens = token_rows(model.predictor.encoders[0].tokenizer, [(text,) for text in TEXTS])
        assert tokens == theirs(TEXTS, truncation=True).input_ids
        assert {file.suffix for file in (tmp_path / method).iterdir()} <= {
            ".json",
            ".safetensors",
            ".md",
            ".txt",
            ".codes",
        }


@pytest.mark.parametrize(
    ("change", "library"),
    [
        (lambda folder: japanese(folder, word_tokenizer_type="mecab"), "fugashi"),
        (lambda folder: bertweet(folder, normalization=True), "emoji"),
        (
            both(lambda folder: japanese(folder, subword_tokenizer_type="sentencepiece"), with_file("spiece.model")),
            "sentencepiece",
        ),
    ],
)
def test_a_library_that_a_tokenizer_lacks_is_named(built, change, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.setattr("transformers.models.bert_japanese.tokenization_bert_japanese.spm", None)
    with pytest.raises(InputError, match=f"needs a library that is not installed.* install {library}"):
        harness.load_model(built(change))


def test_tweets_are_normalised_as_by_transformers(built, monkeypatch):
    monkeypatch.setitem(sys.modules, "emoji", SimpleNamespace(demojize=lambda text: text.replace("東", "east")))
    folder = built(lambda folder: bertweet(folder, normalization=True))
    assert_answers_as_transformers(harness.load_model(folder), folder)


def test_a_stored_tokenizer_names_no_file_outside_its_folder():
    with pytest.raises(ValueError, match="should match pattern"):
        Tokenizer(json.dumps({"tokenizer_config": {}, "files": {"../vocab.txt": ""}}), 16)


def test_tokens_that_differ_from_transformers_are_refused(built, monkeypatch):
    folder, encode = built(save_tokenizer), transformers.BertTokenizer._encode_plus

    def without_mentions(self, text, **options):
        return encode(self, text=[re.sub(r"@\w+|The", "", one) for one in text], **options)

    monkeypatch.setattr(transformers.BertTokenizer, "_encode_plus", without_mentions)
    with pytest.raises(InputError, match="can't reproduce the tokens that transformers' BertTokenizer gives"):
        Checkpoint.find(str(folder))


def test_a_text_without_tokens_does_not_get_the_next_ones_answer(built):
    model = harness.load_model(built(templated("$A", "$A $B:1")))
    with pytest.raises(InputError, match="The text ' ' has no tokens"):
        list(model.predict(["good", " ", "bad"]))


NO_MODEL = {
    r"an adapter's weights, but no adapter_config\.json": with_file("adapter_model.bin"),
    r"query\.lora_A.*merge_and_unload": with_weights(f"{QUERY}.lora_A.default.weight"),
    r"no place for: .*output\.adapters\.down": with_weights("bert.encoder.layer.1.output.adapters.down.bias"),
    r"no place for: .*embeddings\.extra": with_weights("bert.embeddings.extra.weight"),
    r"is quantised": configured(quantization_config={"quant_method": "eetq"}),
    r"heads pruned \(pruned_heads = \{'0': \[1\]\}": configured(pruned_heads={"0": [1]}),
    r"query\.bias has the shape \[4\], where that calls for \[8\]": with_weights(f"{QUERY}.bias", shape=(4,)),
    r"these weights hold NaN: .*pooler\.dense\.bias": with_weights("bert.pooler.dense.bias", value=torch.nan),
    r"these weights hold infinite values: .*query\.bias": with_weights(f"{QUERY}.bias", value=-torch.inf),
    r"beyond the model's 64 embeddings: 'voucher'\.": lambda folder: save_tokenizer(folder, [*"123", "voucher"]),
    r"beyond the model's 58 embeddings: '<mask>'": both(bertweet, configured(vocab_size=58)),
    r"adds the token 101 to a text": templated("[CLS] $A", "[CLS] $A $B", first=101),
    r"token type 2, and the model has 2 types": templated("[CLS] $A", "[CLS] $A $B:2"),
    r"fails on an ordinary text.*UNK": retokenized(lambda library: setattr(library.model, "unk_token", "<none>")),
    r"tokenizer .* code of its own": lambda folder: edit(folder / "tokenizer_config.json", auto_map=["own.Own", None]),
    r"no pad_token_id": both(bertweet, configured(pad_token_id=None)),
    r"bad value in its config\.json: .*hidden_size": configured(hidden_size="8"),
}
NO_CLASSIFIER = {
    r"no place for: hidden\.bias, hidden\.weight": with_weights("hidden.weight", "hidden.bias"),
    r"no place for: bert\.encoder\.layer\.1\..* and 10 more": configured(num_hidden_layers=1),
    r"regression with 2 outputs \(praise, refunds\)": configured(problem_type="regression"),
    r"the problem_type 'multilabel'": configured(problem_type="multilabel"),
    r"no place for: pooler\.dense\.bias": both(bertweet, with_weights("pooler.dense.bias")),
    r"no name for its output 1": configured(id2label={0: "praise", 1: None}),
    r"numbers its labels 1, 2 ": configured(id2label={1: "praise", 2: "refunds"}),
    r"numbers its labels 0, 2 ": configured(id2label={0: "praise", 2: "refunds"}),
    r"classifier\.bias has the shape \[2\], where that calls for \[3\]": configured(id2label=dict(enumerate("abc"))),
    r"even in fp32": with_weights("bert.embeddings.LayerNorm.weight", value=1e30),
    r"differ from transformers' by": both(
        lambda folder: save_model(folder, hidden_act="prelu"),
        with_weights("bert.encoder.layer.0.intermediate.intermediate_act_fn.weight", value=-1.0, shape=(1,)),
    ),
}


@pytest.mark.parametrize("cause", NO_MODEL)
def test_what_is_no_sound_model_is_refused_with_the_cause(built, cause):
    folder = built(NO_MODEL[cause])
    with pytest.raises(InputError, match=cause):
        harness.load_model(folder)
    with pytest.raises(InputError, match=cause):
        Checkpoint.find(str(folder)).load(2)


@pytest.mark.parametrize("cause", NO_CLASSIFIER)
def test_what_is_no_sound_classifier_is_refused_with_the_cause_and_is_still_a_backbone(built, cause):
    folder = built(NO_CLASSIFIER[cause])
    with pytest.raises(InputError, match=cause):
        harness.load_model(folder)
    assert Checkpoint.find(str(folder)).load(5).head.linear.out_features == 5


def test_each_command_refuses_before_any_training(built, bench, configure, tickets, trained):
    folder = built(with_weights("hidden.bias"))
    data = ["--eval", tickets.eval, "--text", "body", "--label", "queue"]
    run = ["run", "--config", configure.file, "--task", "tickets", "--methods", "bert-nl", "--train", tickets.train]
    for words in (
        ["predict", folder, tickets.eval, "--text", "body"],
        ["eval", folder, *data],
        [*run, "--baseline", folder, *data],
    ):
        result = bench(*words)
        assert (result.exit_code, "hidden.bias" in result.stderr) == (2, True)
    assert not trained


HARMLESS = {
    "pre-training's heads": with_weights("cls.predictions.bias", "cls.seq_relationship.bias"),
    "RoBERTa's unread pooler": both(bertweet, with_weights("roberta.pooler.dense.bias", "lm_head.bias")),
    "saved buffers": with_weights("bert.embeddings.position_ids", "bert.embeddings.token_type_ids"),
    "fp16": rewritten(lambda weights: {key: weight.half() for key, weight in weights.items()}),
    "bf16": both(
        rewritten(lambda weights: {key: weight.bfloat16() for key, weight in weights.items()}),
        configured(dtype="bfloat16"),
    ),
    "no heads pruned": configured(pruned_heads={}),
    "labels out of order": configured(id2label={1: "praise", 0: "refunds"}),
    "one name twice": configured(id2label={0: "praise", 1: "praise"}),
    "one token type": lambda folder: save_model(folder, type_vocab_size=1),
    "tuples for outputs": configured(return_dict=False),
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_is_harmless_gives_transformers_answers(built, case):
    folder = built(HARMLESS[case])
    model = harness.load_model(folder)
    assert_answers_as_transformers(model, folder)
    plain = Runner(model.predictor, model.device, "transformers").run(Inputs([(text,) for text in TEXTS]), 32)
    assert [model.labels[at] for at in plain.logits.argmax(1)] == [answer.label for answer in model.predict(TEXTS)]


def test_a_tokenizer_without_a_usable_length_is_given_one(built):
    folder = built(lambda folder: edit(folder / "tokenizer_config.json", model_max_length=-1))
    with pytest.raises(InputError, match=r"model_max_length = -1\. Give --max-length"):
        harness.load_model(folder)
    assert [answer.cut for answer in harness.load_model(folder, max_length=8).predict(["ab", "abcdefg"])] == [
        False,
        True,
    ]
