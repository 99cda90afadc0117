"""`ngram` against scikit-learn's TF-IDF with logistic regression: accuracy, and texts a second from text to label."""

import os
import time
from statistics import median

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline, make_union

import harness
from harness.deploy.graph import serve
from harness.runtime.runner import Runner

BATCH_SIZE, ROUNDS = 256, 7
pytestmark = pytest.mark.skipif(
    not {"BENCH_TRAIN", "BENCH_EVAL"} <= os.environ.keys(),
    reason="BENCH_TRAIN and BENCH_EVAL name no files of texts with one label each",
)


def tf_idf(texts, labels):
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    return make_pipeline(make_union(words, characters), LogisticRegression(C=20, max_iter=200)).fit(texts, labels)


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def test_ngram_is_as_accurate_as_tf_idf_and_as_fast_in_batches(benchmark, figure, tmp_path):
    files = {"train": os.environ["BENCH_TRAIN"], "eval": os.environ["BENCH_EVAL"]}
    work = harness.plan(harness.load_config(methods=["ngram"], device="cpu", cache_dir=tmp_path, **files))
    [(_, entry)] = work.entries.values()
    train, scored = entry.experiment.data.train, entry.experiment.data.scored["dev"]
    _, our_seconds = timed(lambda: entry.node.train(work.store))
    theirs, their_seconds = timed(lambda: tf_idf([text for (text,) in train.inputs.texts], train.labels))
    figure("ngram, seconds of training", our_seconds, f"TF-IDF {their_seconds:.1f}")

    predictor, texts = work.evaluation(entry, "dev").predictor(), [text for (text,) in scored.inputs.texts]
    runner, served = Runner(predictor, work.device), serve(predictor, None)
    batches = [texts[start : start + BATCH_SIZE] for start in range(0, len(texts), BATCH_SIZE)]

    def in_torch(batch):
        return runner.run(harness.Inputs([(text,) for text in batch]), BATCH_SIZE).logits.argmax(1)

    arms = {"TF-IDF": theirs.predict, "torch": in_torch, "ONNX": lambda batch: served.answer(batch)[0].argmax(1)}

    def one_round():
        return {name: timed(lambda arm=arm: np.concatenate(list(map(arm, batches)))) for name, arm in arms.items()}

    rounds = benchmark.pedantic(lambda: [one_round() for _ in range(ROUNDS)], rounds=1)
    accuracy = {name: 100 * np.mean(said == scored.labels) for name, (said, _) in rounds[0].items()}
    rates = {name: len(texts) / median(one[name][1] for one in rounds) for name in arms}
    for name in ("torch", "ONNX"):
        figure(f"ngram in {name}, accuracy", accuracy[name], f"TF-IDF {accuracy['TF-IDF']:.2f}")
        detail = f"{rates[name]:,.0f} over {rates['TF-IDF']:,.0f}"
        figure(f"ngram in {name}, texts a second over TF-IDF's", rates[name] / rates["TF-IDF"], detail)
    assert min(accuracy["torch"], accuracy["ONNX"]) >= accuracy["TF-IDF"] - 1
    assert min(rates["torch"], rates["ONNX"]) >= rates["TF-IDF"]
