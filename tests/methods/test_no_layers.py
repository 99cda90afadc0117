"""`ngram` and `static`: their features, their ONNX forms, and their one row."""

import json
import math

import numpy as np
import onnxruntime
import pytest
import tokenizers
import torch
from matplotlib.figure import Figure
from onnx import TensorProto
from tokenizers import models as vocabularies
from tokenizers import pre_tokenizers, processors

import harness
from harness import Batch, Inputs, Ngrams, Sides, Tokenizer
from harness.models import ngrams
from harness.models.spelling import spellings
from harness.models.tokens import Tokens
from harness.runtime.onnx_graph import Graph, Output
from harness.training.thresholds import best_offsets
from methods.ngram import Features, Regression
from methods.static import StaticStage, Tuning
from reports.figures import mean_curve, run_figures
from reports.merge import merge
from reports.metrics import pooled_speedup
from reports.records import Curve

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "my", "card", "cards", "car", "lost", "a", "b", "?", "##d", "##s", "卡"]
TEXTS = [("my card",), ("lost my cardss a b?",), ("",), ("卡 卡 cards",), ("cars",), ("card card card",)]
PAIRS = [("my card", "lost card"), ("a", ""), ("cardss b a ?", "卡 a"), ("my", "my")]


def word_pieces(*, types=True, special=True):
    library = tokenizers.Tokenizer(vocabularies.WordPiece({p: n for n, p in enumerate(PIECES)}, unk_token="[UNK]"))
    library.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    if special:
        library.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return Tokenizer(library.to_str(), 32, types=types)


def whole(texts):
    return Batch(Inputs(texts), np.arange(len(texts)))


def random_regression(tokenizer, texts):
    model = Regression(Features(tokenizer, Inputs(texts), 10_000), torch.randn(3), gain=2, dropout=0.5)
    model.weight.data.normal_()
    model.bias.data.normal_()
    return model.eval(), model.folded(10_000)


def random_tuning(tokenizer, texts):
    separator = Sides.of(tokenizer).separator if len(texts[0]) == 2 else None
    stage = StaticStage(tokenizer, 3, pieces=len(PIECES), size=4, units=8, separator=separator)
    stage.vectors.data.normal_()
    model = Tuning(stage, torch.tensor([4, 5]), dropout=0.5).eval()
    model.changes.data[1:].normal_()
    return model


def in_onnx(stage, batch):
    graph, names = Graph(), ("ids", "types", "real")
    outputs = {"logits": Output(stage.to_onnx(graph, *names), ["B", 3])}
    model = graph.finish(dict.fromkeys(names, (TensorProto.INT64, ["B", "S"])), outputs, *names)
    ids, types, mask = batch.tokens(stage.tokenizer).padded()
    feed = dict(zip(names, (np.where(mask, ids, 5), types, mask), strict=True))  # any id may pad
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


CASES = {
    "texts": (word_pieces(), TEXTS),
    "pairs": (word_pieces(), PAIRS),
    "pairs without types": (word_pieces(types=False), PAIRS),
    "no special tokens": (word_pieces(special=False), PAIRS),
}


@pytest.mark.parametrize("method", ["ngram", "static"])
@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_the_trained_model_the_stage_and_its_graph_agree_alone_and_in_a_batch(method, case):
    torch.manual_seed(0)
    tokenizer, texts = CASES[case]
    if method == "ngram":
        model, stage = random_regression(tokenizer, texts[:2])  # so that the others have unseen features
        expected = model(whole(texts)).numpy()
    else:
        model = random_tuning(tokenizer, texts)
        expected, stage = model(whole(texts)).numpy(), model.folded()
    assert len(np.unique(expected, axis=0)) == len(texts)
    for run in (lambda batch: stage(batch).numpy(), lambda batch: in_onnx(stage, batch)):
        assert run(whole(texts)) == pytest.approx(expected, abs=1e-4)
        assert run(whole(texts[-1:])) == pytest.approx(expected[-1:], abs=1e-4)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["Card", "##s", "?"], [" card", "s", " ?"]),
        (["▁Card", "s", "?", "卡"], [" card", "s", " ?", "卡"]),
        (["ĠCard", "s", "Ġa", "##"], [" card", "s", " a", " ##"]),
        (["card", "s"], [" card", " s"]),
    ],
)
def test_each_kind_of_vocabulary_is_spelled_with_a_space_at_a_words_start(pieces, expected):
    library = tokenizers.Tokenizer(vocabularies.WordLevel({p: n for n, p in enumerate(pieces)}, unk_token=pieces[0]))
    assert spellings(Tokenizer(library.to_str(), 8)) == expected


def test_an_ngram_has_one_slot_whether_it_lies_within_a_piece_or_across_two():
    tokenizer = word_pieces()
    features = Ngrams.of(tokenizer, 2**22, pairs=False)
    inner, counts = features.within_pieces(tokenizer)
    of_cards = np.split(inner, counts.cumsum())[PIECES.index("cards")]
    assert len(set(of_cards)) == 5 + 4 + 3 + 2
    tokens = Tokens(np.array([5, 13]), np.zeros(2, int), np.array([2]), np.array([False]))
    card_s = features(tokens)[0][1, ngrams.CHARACTERS]
    assert np.isin(card_s, of_cards).tolist() == [after == 1 for _, after in ngrams.CROSSINGS]  # "rds" and "ards"


def test_a_word_of_several_pieces_has_one_slot_wherever_it_stands():
    tokenizer = word_pieces()
    features = Ngrams.of(tokenizer, 2**22, pairs=False)

    def words(text):
        slots = features(whole([(text,)]).tokens(tokenizer))[0][:, ngrams.WORD]
        return slots[slots > 0][1:-1].tolist()

    assert words("cars my cardss") == [*words("cars"), *words("my"), *words("cardss")]
    assert len({*words("cars car cardss cards")}) == 4


@pytest.mark.parametrize("types", [True, False])
def test_a_token_of_a_pair_knows_its_side_and_whether_the_other_has_it(types):
    tokens = whole([("my card", "lost card"), ("lost", "my")]).tokens(word_pieces(types=types))
    assert ngrams._states(tokens, 3, len(PIECES)).tolist() == [1, 1, 2, 2, 3, 4, 4, 1, 1, 2, 3, 4]


def test_the_rarest_features_are_left_out():
    common = len(Features(word_pieces(), Inputs([("my card",)]), most=1000).values) - 1
    features = Features(word_pieces(), Inputs([("my card",)] * 3 + [("lost",)]), most=common)
    own = features.index[features.ngrams.buckets :]
    assert len(features.values) == 1 + common
    assert own[PIECES.index("lost")] == 0 < own[PIECES.index("card")]


@pytest.fixture(scope="module")
def run(configure, models):
    compose = {"floor": {"method": "cascade"}}
    options = {"floor": {"stages": ["ngram", "static"]}}
    sizes = {"backbone": models.small, "max_train": 128, "max_eval": 64, "timed_rows": 4}
    config = configure(
        methods=["no-layers", "floor"], compose=compose, options=options, match="layers", timing=True, **sizes
    )
    return config, harness.run(config)


@pytest.mark.parametrize("method", ["ngram", "static"])
def test_one_row_that_learns_by_its_own_recipe_and_misses_nothing(run, method):
    config, results = run
    [row] = (row for row in results.rows if row.method == method)
    assert (row.kind, row.status, row.match, row.other_width) == ("fixed", "ok", "flops", False)
    assert (row.mean_layers, row.speedup_layers) == (0, math.inf)
    assert row.options["epochs"] > config.training["epochs"]
    assert row.score > 70


def test_an_infinite_speedup_is_stored_as_json_and_shown(run):
    config, results = run
    json.loads((config.out / "results.json").read_text(), parse_constant=pytest.fail)
    assert harness.read_results(config.out) == results
    table = (config.out / "table.md").read_text("utf-8")
    assert "N-grams runs no layer, so its speed-up is in FLOPs." in table
    assert "One speed" in table
    assert "(∞)" in table
    assert "inf" not in table.split("Preset")[0]
    assert harness.read_timings(config.out).models[-1].speedup_layers == math.inf
    assert "∞" in harness.render_timings(harness.read_timings(config.out))


def test_the_gate_compares_it(run):
    verdict = harness.check(run[0].out, run[0].out)
    assert verdict.passed
    assert {finding.kind for finding in verdict.findings if finding.line == "N-grams"} >= {"score", "flops", "latency"}


def test_it_is_timed_again_recommended_and_exported_without_a_target(run, tmp_path):
    out = run[0].out
    timings = harness.time_run(out, methods=["ngram"], batch_sizes=[], rows=2, memory=False, energy=False, seconds=0)
    assert [model.speedup_layers for model in timings.models if model.method == "ngram"] == [math.inf]
    candidates = harness.recommend(out, max_drop=50, methods=["ngram"]).candidates
    assert {candidate.name for candidate in candidates if candidate.method == "ngram"} == {"N-grams"}
    harness.export(out, tmp_path / "model", "ngram", onnx=True)
    assert harness.load_model(tmp_path / "model").manifest.method == "ngram"


def test_runs_with_other_targets_merge_to_one_row_and_are_drawn(run):
    _, results = run
    other = results.model_copy(update={"config": results.config | {"speedups": [5], "figures": True}})
    merged = merge({"one": other, "two": other.model_copy()})
    assert [row.target for row in merged.rows if row.method == "ngram"] == [1]
    for picture in run_figures(merged):
        figure = Figure()
        picture.draw(figure.subplots())
        assert np.isfinite(figure.axes[0].get_xlim()).all()


def test_a_threshold_far_from_zero_is_found_at_once():
    logits = np.repeat([[30.0], [13], [6]], 10, axis=0)
    labels = logits > 20
    offsets = best_offsets(logits, labels, "micro-f1")
    assert (logits + offsets > 0).tolist() == labels.tolist()


def test_seeds_and_curves_may_be_infinite():
    assert (pooled_speedup([math.inf, math.inf]), pooled_speedup([2, math.inf])) == (math.inf, 4)
    points = {"knob": [0, 1], "score": [90, 80], "collapsed": [False] * 2, "speedup_flops": [1, 99]}
    curve = Curve(task="demo", split="dev", method="m", seed=0, speedup_layers=[1, math.inf], **points)
    assert mean_curve([Curve.model_validate_json(curve.model_dump_json())], "layers") == [(1, 90), (math.inf, 80)]
