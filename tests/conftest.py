"""Tiny random models in place of pre-trained ones, and one sweep of Table 1's methods that many tests read."""

import csv
import gc
import os
from pathlib import Path
from types import SimpleNamespace

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"
os.environ.pop("BENCH_CACHE_DIR", None)
# The product must not see the variable, and pytest's workers must still learn its value.
os.environ.setdefault("BENCH_TESTS_GLUE", os.environ.pop("BENCH_DATA_DIR", "") or "no GLUE here")
GLUE_DIR = Path(os.environ["BENCH_TESTS_GLUE"]).resolve()

import numpy as np
import pytest
import tomli_w
import torch
import transformers
from hypothesis import settings
from typer.testing import CliRunner

import harness
from harness.cli import app
from harness.clock import interleave
from harness.commands.verify.stand_ins import StandIns
from harness.sweep.graph import Node
from harness.tasks import demo
from harness.training import plugins

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # tiny models only lose by threads
interleave.MATMUL_SHAPES = (32, 64), (64, 64)  # the real yardstick dwarfs tiny models


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks the libraries' objects, at a fifth of a second apiece
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("glue") and not GLUE_DIR.is_dir():
        pytest.skip("BENCH_DATA_DIR names no folder")


@pytest.fixture(scope="session")
def glue_dir():
    return GLUE_DIR


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return StandIns.save(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def configure(models, tmp_path_factory):
    """Makes the configuration of a tiny run. All share one store, unless given another."""
    root = tmp_path_factory.mktemp("runs")
    file = root / "bench.toml"
    file.write_text(tomli_w.dumps(models.settings() | {"methods": ["table1"], "tasks": ["demo"], "cache_dir": "store"}))

    def make(**settings):
        return harness.load_config(file, **{"out": tmp_path_factory.mktemp("out")} | settings)

    make.file = file
    return make


@pytest.fixture(scope="session")
def sweep(configure):
    """Table 1's methods at 2x and 3x, timed."""
    config = configure(timing=True)
    results = harness.run(config)
    plan = harness.plan(config)
    [entries] = plan.entries.values()

    def entry(method, target=2):
        return next(e for e in entries if e.method.name == method and (e.target == target or method == "baseline"))

    return SimpleNamespace(
        config=config,
        results=results,
        plan=plan,
        entry=entry,
        evaluation=lambda method, target=2: plan.evaluation(entry(method, target), "dev"),
        predictor=lambda method, target=2: plan.evaluation(entry(method, target), "dev").predictor(),
        pretrained=lambda: entries[0].experiment.setup.backbone.load(2),
    )


@pytest.fixture
def trained(monkeypatch):
    """The labels of the jobs that are trained during the test."""
    labels, train = [], Node.train

    def spy(node, store):
        labels.append(node.job.label)
        train(node, store)

    monkeypatch.setattr(Node, "train", spy)
    return labels


@pytest.fixture
def register(monkeypatch):
    """Adds a method for the length of the test."""

    def add(kind):
        monkeypatch.setitem(plugins.installed().methods, kind.name, kind)
        return kind

    return add


@pytest.fixture(scope="session")
def same_weights():
    return lambda one, other: all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture(scope="session")
def tickets(tmp_path_factory):
    """The demo's rows as a user's two files."""
    files = {}
    for name, split in zip(("train", "eval"), demo.generate().values(), strict=True):
        files[name] = tmp_path_factory.mktemp("my data") / f"{name}.csv"
        rows = zip(split.ids, split.inputs.texts, split.labels, strict=True)
        with files[name].open("w", newline="") as file:
            lines = ((f"T{number}", text, ("refunds", "praise")[label]) for number, (text,), label in rows)
            csv.writer(file).writerows([("id", "body", "queue"), *lines])
    return SimpleNamespace(**files, settings=files | {"text": "body", "label": "queue", "tasks": ["tickets"]})


@pytest.fixture(scope="session")
def fine_tuned(models, tmp_path_factory):
    """Saves, with transformers alone, a classifier whose first output is for the demo's negative texts."""

    def save(labels, max_length=64):
        folder = tmp_path_factory.mktemp("classifier")
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            models.four, id2label=dict(enumerate(labels))
        ).requires_grad_(False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(models.four, model_max_length=max_length)
        rows = demo.generate()["train"].take(np.arange(300))
        encoded = tokenizer([text for (text,) in rows.inputs.texts], padding=True, return_tensors="pt")
        signs = torch.tensor(1.0 - 2 * rows.labels, dtype=torch.float32)
        model.classifier.weight[0] = torch.linalg.lstsq(model.bert(**encoded).pooler_output, signs[:, None])[0][:, 0]
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

    return save
