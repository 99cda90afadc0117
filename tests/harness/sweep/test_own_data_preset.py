"""What a run on the user's own rows does unasked, and within a budget."""

import csv
import logging
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch

import harness
from harness import Device, InputError, Inputs, device, load_config
from harness.models.tokens import Tokenizer
from harness.store import Store
from harness.sweep.budget import within_budget
from harness.sweep.config import OWN_DATA, preset_values
from harness.sweep.executors.pool import report_end
from harness.sweep.language import fits_english
from harness.sweep.ledger import Ledger
from harness.tasks.task import Split

PRESET = preset_values(OWN_DATA)


@pytest.fixture
def own(models, tickets, tmp_path):
    usual = {"backbone": models.four, "device": "cpu", "precision": "fp32", "methods": ["bert-nl", "deebert"]}
    usual |= {"speedups": [2], "cache_dir": tmp_path / "store", "out": tmp_path / "run", "figures": False}
    return lambda **settings: load_config(**tickets.settings | usual | settings)


def test_it_is_the_default_for_own_tasks_alone_on_any_device(monkeypatch):
    config = load_config(train="a.csv", device="cpu")
    assert (config.preset, config.methods[1:]) == (OWN_DATA, tuple(PRESET["methods"]))
    assert (config.train_rows("a"), config.max_eval) == (None, None)
    assert [config.method("baseline", "a", several_labels=several).min_updates for several in (False, True)] == [
        300,
        1000,
    ]
    assert load_config(data={"a": {"train": "a.csv"}}, tasks=["a", "rte"], device="cpu").preset == "laptop"
    assert load_config(train="a.csv", device="cpu", for_papers=True).preset == "laptop"
    monkeypatch.setattr(device, "_find", lambda name: torch.device("cuda", 0))
    assert load_config(train="a.csv", precision="fp32").preset == OWN_DATA


@pytest.mark.parametrize(
    ("settings", "backbone", "by_language"),
    [
        ({"baseline": "theirs"}, PRESET["backbone"], True),
        ({"baseline": "theirs", "methods": ["pkd"]}, "theirs", False),
        ({"baseline": "theirs", "preset": "laptop"}, "theirs", False),
        ({"backbone": PRESET["backbone"]}, PRESET["backbone"], False),
    ],
)
def test_whose_students_start_from_the_small_backbone(settings, backbone, by_language):
    config = load_config(train="a.csv", eval="b.csv", device="cpu", **settings)
    assert (config.backbone, bool(config.multilingual_backbone)) == (backbone, by_language)


def test_only_the_presets_own_rate_goes_by_size_and_length():
    layers = {}, {"training": {"learning_rate": 0.1}}, {"task_options": {"a": {"baseline": {"learning_rate": 0.1}}}}
    baselines = [load_config(train="a.csv", device="cpu", **layer).method("baseline", "a") for layer in layers]
    assert [baseline.rate_by_size for baseline in baselines] == [True, False, False]
    assert [baseline.rate_share(8000) for baseline in baselines] == [0.5, 1, 1]


def test_a_folder_of_the_former_default_keeps_its_preset():
    earlier = Path(__file__).parents[2] / "formats" / "v1" / "tasks"
    config = load_config(train="a.csv", device="cpu", out=earlier)
    assert config == load_config(train="a.csv", device="cpu", out=earlier, preset="laptop", methods=["table1"])


def vocabulary(*words):
    letters = "abcdefghijklmnopqrstuvwxyz"
    pieces = ["[UNK]", *letters, *(f"##{letter}" for letter in letters), *words]
    model = tokenizers.models.WordPiece({piece: index for index, piece in enumerate(pieces)}, unk_token="[UNK]")
    return Tokenizer(tokenizers.Tokenizer(model).to_str(), 128)


@pytest.mark.parametrize(
    ("text", "fits", "reason"),
    [
        ("My card, 2!", True, "takes 1.00 pieces a word$"),
        ("my kubectl", True, "takes 4.00 pieces a word, and the multilingual one 4.00"),
        ("meine Karte", False, "takes 5.00 pieces a word, and the multilingual one 1.00"),
        ("карта", False, "takes 10.00 pieces a word, and the multilingual one 1.00"),
        ("😀😡", False, "takes 4.00 pieces a word, and the multilingual one 1.00"),
        ("my card " * 10 + "😀", True, "takes 1.14 pieces a word$"),
        ("404 :-)", True, "no words"),
    ],
)
def test_texts_need_the_multilingual_vocabulary_if_it_splits_them_much_less(text, fits, reason):
    rows = Split(Inputs([(text,)]), np.zeros(1), np.arange(1))
    found = fits_english(rows, vocabulary("my", "card"), lambda: vocabulary("my", "card", "meine", "karte", "карта"))
    assert found[0] == fits
    assert re.search(reason, found[1])


@pytest.mark.parametrize(("word", "chosen"), [("film", "four"), ("фильм", "small")])
def test_the_plan_settles_the_backbone_and_keeps_the_folder(own, models, tmp_path, monkeypatch, caplog, word, chosen):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "harness")
    with Path("rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("body", "queue"), *((f"{word} {row}", "ab"[row % 2]) for row in range(40))])
    config = own(multilingual_backbone=models.small, train="rows.csv", eval=None, out=None)
    settled = harness.plan(config).config
    assert (settled.backbone, settled.multilingual_backbone) == (getattr(models, chosen), "")
    assert settled.run_folder == config.run_folder
    assert f"The backbone is {settled.backbone}: in tickets, the English vocabulary takes" in caplog.text


def test_a_budgets_plan_fits_and_stays_whatever_the_clock_says_later(own, monkeypatch):
    monkeypatch.setattr(Device, "matmul_rate", lambda _: 3e7)  # so slow that training outweighs timing
    whole = harness.plan(own(budget=1000))
    assert (whole.config.budget, whole.config.budget_cuts) == (None, "")
    monkeypatch.setattr(Device, "matmul_rate", lambda _: 1)
    seconds = 0.6 * whole.seconds_from_scratch()
    work = harness.plan(own(budget=seconds / 60))
    assert 0.7 * seconds < sum(step.seconds for step in work.steps()) <= seconds
    assert f"Cut {work.config.budget_cuts}." in work.describe()
    baseline = work.nodes()[0].job
    assert (baseline.epochs, baseline.min_updates) == (3, 150)
    assert work.config.changed_options("tickets") == []


@pytest.mark.parametrize(
    ("minutes", "cuts"),
    [
        (105, "timing on 32 rows for 45 s"),
        (55, "timing on 32 rows for 45 s; half of the encoders' epochs"),
        (20, "timing on 32 rows for 45 s; a third of the encoders' epochs; 1,125 training rows"),
        (5, "timing on 32 rows for 30 s; a third of the encoders' epochs; 632 training rows; no deebert"),
    ],
)
def test_a_budget_makes_its_cuts_in_order_and_only_those_that_help(own, minutes, cuts):
    data = harness.load_task("demo")
    data = replace(data, train=data.train.take(np.zeros(2000, int)))

    def estimate(config):
        rows = max(config.train_rows("demo") or 2000, 632)
        return 10 * config.timed_rows / 32 + 3 * rows * config.epoch_share / (1 if "deebert" in config.methods else 3)

    timed = own(budget=minutes, timed_rows=3200)
    assert within_budget(timed, [data], estimate).budget_cuts == f"to fit {minutes} minutes: {cuts}"
    with pytest.raises(InputError, match=r"--budget 1 can't be met.*no deebert.*Give --budget 5 or more"):
        within_budget(own(budget=1), [data], estimate)


def test_a_run_gives_each_score_as_it_comes_and_then_the_next_command(bench, models, tickets, caplog):
    Path("bench.toml").write_text("figures = false\ntiming = false\n[training]\nepochs = 1\nmin_updates = 0")
    reading = ["--train", tickets.train, "--text", "body", "--label", "queue", "--max-train", 64, "--max-eval", 16]
    flags = ["--backbone", models.small, "--methods", "ngram", "--cache-dir", "store", "--out", "my run"]
    said = bench("run", *reading, *flags, "--budget", 1000).stderr
    scored = re.findall(r"seed 0: (\w+)\n(?:  .*\n)*?  done in .*: accuracy \d+\.\d, on the holdout of \d+", said)
    assert scored == ["ngram", "baseline"]
    command = shlex.split(said.splitlines()[-1].partition(": ")[2])
    assert command == ["bench", "recommend", "my run", "--max-drop", "1", "--export", "model"]

    [ledger] = Ledger.all(Store(Path("store")))
    report_end(ledger, next(iter(ledger.jobs)))  # as the leader of workers does
    assert "ngram is done: accuracy" in caplog.text


def test_the_baseline_keeps_its_word_vectors_and_learns_through_an_identity(own, models, monkeypatch, tmp_path):
    backbone = shutil.copytree(models.four, tmp_path / "sentences")
    (backbone / "pool").mkdir()
    (backbone / "pool" / "config.json").write_text('{"pooling_mode": "mean"}')
    (backbone / "modules.json").write_text('[{"type": "sentence_transformers.models.Pooling", "path": "pool"}]')
    fitted = []
    monkeypatch.setattr(harness.Context, "fit", lambda _, model, recipe, loss: fitted.append((model, recipe)))
    monkeypatch.setattr("methods.baseline.SMALL_ENCODER", 2 * 32)
    work = harness.plan(own(backbone=str(backbone), methods=["baseline"]))
    work.nodes()[0].train(work.store)
    [(model, recipe)] = fitted
    frozen = [weight for weight in model.parameters() if not weight.requires_grad]
    assert frozen == [model.encoder.model.get_input_embeddings().weight]
    assert torch.equal(model.head.pooler.weight, torch.eye(32))
    assert recipe.learning_rate == PRESET["options"]["baseline"]["learning_rate"] / 2


def test_faster_products_shorten_an_estimate_only_by_their_own_time(own, monkeypatch):
    def estimate(rate):
        monkeypatch.setattr(Device, "matmul_rate", lambda _: rate)
        return sum(step.seconds for step in harness.plan(own(timing=False)).steps())

    slow, twice_as_fast, instant = map(estimate, (1e8, 2e8, np.inf))
    assert slow - instant == pytest.approx(2 * (twice_as_fast - instant))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    assert estimate(np.inf) < instant < twice_as_fast
