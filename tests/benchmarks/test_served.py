"""A run's models as they are served, from text to label at batch 1, beside a classifier in plain transformers.

BENCH_RUN names the run. The classifier is its given baseline, or else BERT-base. Each model is at the knob of its row,
which was set without labels. The figure is written to `served.svg` in the run's folder.
"""

import os
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from matplotlib import rc_context
from matplotlib.figure import Figure

import harness
from harness import Device
from harness.clock.interleave import Arm, Interleaving
from harness.clock.workload import representative_rows
from harness.deploy.graph import serve
from harness.sweep.stored_run import StoredRun
from reports import metrics

BERT = "google-bert/bert-base-uncased"
TIMED_ROWS, TURN, ROUNDS = 384, 32, 3
"""A turn is long enough that a small model finds its weights in the caches, as it does in service."""


def plain_transformers(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32).eval()

    @torch.inference_mode()
    def label(text):
        return model(**tokenizer(*text, truncation=True, return_tensors="pt")).logits.argmax().item()

    return label


def as_served(run, row, folder):
    """For one text and for all: one graph, or for int8, which that runs slowly, the run's runtime."""
    subject, several_labels = run.subject(row), run.data(row.task).task.several_labels
    if not subject.trace.int8:
        graph = serve(run.predictor(row), subject.policy, several_labels=several_labels)
        return graph.run_one, lambda texts: graph.run(texts, 32)[0].label
    harness.export(run.folder, folder, row.method, row.target)
    model = harness.load_model(folder, batch_size=1)

    def labels(texts):
        return np.array([model.labels.index(answer.label) for answer in model.predict(texts)])

    return lambda text: labels([text]), labels


def draw(points, reference, title, file):
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, along in points.items():
        axes.plot(*zip(*sorted(along), strict=True), marker="o", label=name)
    axes.set(xscale="log", xlim=(1, max(1000, 1.3 * axes.get_xlim()[1])), ylabel=title)
    axes.set_xlabel(f"Measured speed-up over {reference} in transformers, from text to label")
    axes.xaxis.set_major_formatter("{x:,.0f}x")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower left")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(file, metadata={"Date": None})


@pytest.mark.skipif("BENCH_RUN" not in os.environ, reason="BENCH_RUN names no run")
def test_score_against_speedup(benchmark, figure, tmp_path):
    run = StoredRun(os.environ["BENCH_RUN"], None, None)
    rows = list({(row.model_key, row.knob): row for row in run.column(None, None, None) if row.exit_counts}.values())
    data = run.data(rows[0].task)
    split, subjects = data.scored[rows[0].split], [run.subject(row) for row in rows]
    texts = split.inputs.texts
    for_one, for_all = zip(*(as_served(run, row, tmp_path / str(at)) for at, row in enumerate(rows)), strict=True)

    def one_by_one(answer, turn):
        return [answer(texts[row]) for row in turn]

    timed = np.random.default_rng(0).permutation(representative_rows(subjects, TIMED_ROWS))
    turns, reference = np.array_split(timed, len(timed) // TURN), run.config.baseline or BERT
    answers = [plain_transformers(reference), *for_one]
    arms = [Arm(partial(one_by_one, answer), turns) for answer in answers]
    interleaving = Interleaving(arms, Device(torch.device("cpu")), "from text to label")
    interleaving.run_round(warm_up=True)
    benchmark.pedantic(interleaving.run_round, rounds=ROUNDS)

    figure(f"{reference}: ms a text", 1000 * arms[0].seconds_per_example)
    points = {}
    for row, labels, arm in zip(rows, for_all, arms[1:], strict=True):
        score, ratio = metrics.score(data.task.metric, split.labels, labels(texts)), interleaving.speedup(arm)
        assert score == pytest.approx(row.score, abs=0.5)
        detail = f"at {ratio.value:.1f}x [{ratio.low:.1f}, {ratio.high:.1f}]; {1000 * arm.seconds_per_example:.3f} ms"
        figure(f"{row.title}, {row.target:g}x row: score", score, detail)
        points.setdefault(row.title, []).append((ratio.value, score))
    name = "BERT-base" if reference == BERT else "the baseline"
    draw(points, name, f"{data.task.metric.capitalize()}, %", run.folder / "served.svg")
