"""Regression on scores of any scale and offset."""

import csv

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness.tasks import demo
from reports.vectors import pack, unpack

UNITS = {"prices": (1500, 2000), "tiny": (0, 1e-6), "timestamps": (1.7e9, 60)}


@pytest.fixture(scope="module")
def scored_in(configure, models, tmp_path_factory):
    """Runs on the demo's texts, whose negative ones score the offset, and whose positive ones a step more."""

    def run(offset, step, **settings):
        folder = tmp_path_factory.mktemp("scores")
        for name, split in demo.generate().items():
            with (folder / f"{name}.csv").open("w", newline="") as file:
                scores = (offset + step * float(label) for label in split.labels)
                csv.writer(file).writerows(
                    [("text", "label"), *zip(next(zip(*split.inputs.texts, strict=True)), scores, strict=True)]
                )
        usual = {"train": folder / "train.csv", "eval": folder / "dev.csv", "metric": "spearman", "tasks": ["scores"]}
        usual |= {"backbone": models.four, "methods": ["pabee"], "speedups": [1.5], "max_eval": 60}
        config = configure(**usual | settings)
        texts = harness.load_task("scores", max_eval=60, own=config.data["scores"]).scored["dev"].inputs.texts
        return config.out, harness.run(config), [text for (text,) in texts]

    return run


@pytest.fixture(scope="module")
def plain(scored_in):
    return scored_in(0, 1)[1]


@pytest.mark.parametrize(("offset", "step"), UNITS.values(), ids=UNITS)
def test_scores_are_learnt_alike_in_any_units_and_come_back_in_them(scored_in, plain, tmp_path, offset, step):
    out, results, texts = scored_in(offset, step)
    gold = (unpack(results.tasks["scores"].gold["dev"], 60).astype(float) - offset) / step
    for row, expected in zip(results.rows, plain.rows, strict=True):
        said = (unpack(row.predictions, 60).astype(float) - offset) / step
        np.testing.assert_allclose(said, unpack(expected.predictions, 60), atol=0.01)
        assert (row.exit_counts, row.score) == (expected.exit_counts, pytest.approx(expected.score, abs=0.5))
        assert np.mean((said - gold) ** 2) < gold.var(), "no better than the mean"
        harness.export(out, tmp_path / row.method, row.method)
        served = np.array([answer.label for answer in harness.load_model(tmp_path / row.method).predict(texts)])
        np.testing.assert_allclose((served - offset) / step, said, atol=1e-3)


def test_transformers_gets_prices_from_an_export_which_then_serves_as_a_baseline(scored_in, tmp_path):
    out, results, texts = scored_in(*UNITS["prices"], methods=["baseline"])
    prices = unpack(results.rows[0].predictions, 60)
    assert harness.export(out, tmp_path, "baseline").layout == "transformers"
    encoded = transformers.AutoTokenizer.from_pretrained(tmp_path)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        theirs = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)(**encoded).logits[:, 0]
    np.testing.assert_allclose(theirs, prices, atol=0.1)

    given = {"baseline": str(tmp_path), "backbone": str(tmp_path), "methods": ["kd"], "speedups": [2], "max_eval": 400}
    again = scored_in(*UNITS["prices"], **given)[1]
    baseline, student = (unpack(row.predictions, row.n_eval) for row in again.rows)
    assert baseline.mean() == pytest.approx(prices.mean(), abs=300) == student.mean()


@given(st.floats(-1e12, 1e12), st.floats(1e-9, 1e9), st.integers(1, 50))
def test_packing_keeps_a_millionth_of_the_values_range(offset, spread, count):
    values = offset + spread * np.random.default_rng(0).standard_normal(count)
    assert np.abs(unpack(pack(values), count) - values).max() <= 1e-6 * np.ptp(values)
