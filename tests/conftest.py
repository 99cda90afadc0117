"""Tiny random models in place of pre-trained ones, and one sweep of every method that many tests read."""

import os
from pathlib import Path
from types import SimpleNamespace

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"
os.environ.pop("BENCH_CACHE_DIR", None)
# The product must not see the variable, and pytest's workers must still learn its value.
os.environ.setdefault("BENCH_TESTS_GLUE", os.environ.pop("BENCH_DATA_DIR", "") or "no GLUE here")
GLUE_DIR = Path(os.environ["BENCH_TESTS_GLUE"]).resolve()

import pytest
import torch
import transformers
from hypothesis import settings

import harness
from harness.graph import Node

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # tiny models only lose by threads


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("glue") and not GLUE_DIR.is_dir():
        pytest.skip("BENCH_DATA_DIR names no folder")


@pytest.fixture(scope="session")
def glue_dir():
    return GLUE_DIR


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Folders of a 12-layer BERT, a narrower 2-layer one, a 4-layer one and a 6-layer DistilBERT."""
    root = tmp_path_factory.mktemp("models")
    words = sorted({word for (text,) in harness.load_task("demo").train.inputs.texts for word in text.split()})

    def save(name, config, words):
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
        config.vocab_size, config.initializer_range = len(vocabulary), 0.1
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(root / name)
        transformers.BertTokenizer(vocab={word: i for i, word in enumerate(vocabulary)}).save_pretrained(root / name)
        return str(root / name)

    def bert(depth, width):
        return transformers.BertConfig(
            num_hidden_layers=depth, hidden_size=width, intermediate_size=2 * width, num_attention_heads=2
        )

    return SimpleNamespace(
        base=save("base", bert(12, 32), words),
        small=save("small", bert(2, 16), words[::-1]),  # another vocabulary, so the cascade must tokenise twice
        four=save("four", bert(4, 32), words),
        distilled=save("six", transformers.DistilBertConfig(n_layers=6, dim=32, hidden_dim=64, n_heads=2), words),
    )


@pytest.fixture(scope="session")
def configure(models, tmp_path_factory):
    """Makes the configuration of a tiny run. All share one store, unless given another."""
    root = tmp_path_factory.mktemp("runs")
    file = root / "bench.toml"
    file.write_text(
        f"""
        methods = ["all"]
        tasks = ["demo"]
        preset = "smoke"
        backbone = '{models.base}'
        device = "cpu"
        precision = "fp32"
        max_train = 256
        max_eval = 300
        timed_rows = 16
        timing = false
        figures = false
        timing_seconds = 0
        cache_dir = "store"
        training = {{ learning_rate = 2e-3, epochs = 1 }}
        options.bert-small.checkpoints = {{ 6 = '{models.distilled}' }}
        options.cascadebert.small_model = '{models.small}'
        """
    )

    def make(**settings):
        return harness.load_config(file, **{"out": tmp_path_factory.mktemp("out")} | settings)

    make.file = file
    return make


@pytest.fixture(scope="session")
def sweep(configure):
    """Every method at 2x and 3x, timed."""
    config = configure(timing=True, figures=True)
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
        pretrained=lambda: entries[0].footing.setup.backbone.load(2),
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
        monkeypatch.setitem(harness.registered_methods(), kind.name, kind)
        return kind

    return add


@pytest.fixture(scope="session")
def same_weights():
    return lambda one, other: all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))
