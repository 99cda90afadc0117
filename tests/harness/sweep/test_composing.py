"""Families, composed methods, targets on the clock, and noisy inputs."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

import harness
from harness import Device, InputError
from harness.runtime.runner import Runner
from harness.tasks.typos import mistyped

COMPOSE = {
    "small": {"method": "cascade", "title": "Two and six", "stages": [{"method": "bert-nl", "depth": 2}, "pkd"]},
    "small-int8": {"method": "int8", "of": "small"},
    "nl-int8": {"method": "int8", "of": "bert-nl"},
}


def test_a_family_stands_for_its_methods(configure):
    assert configure(methods=["Quantization", "sharing"]).methods == (
        "baseline",
        "gobo",
        "int8",
        "q8bert",
        "albert",
        "albert-pabee",
    )
    assert configure(methods=["early-exit"]).methods[1:] == ("deebert", "pabee", "berxit", "fastbert", "right-tool")


def test_composed_methods_reuse_stored_models_and_export(sweep, configure, trained, tmp_path):
    config = configure(compose=COMPOSE, methods=list(COMPOSE), speedups=[3])
    _, cascade, quantised, static = harness.run(config).rows
    assert set(trained) - {"bert-nl (2 layers)"} == set(COMPOSE)
    assert [(row.status, row.kind) for row in (cascade, quantised, static)] == [("ok", "dynamic")] * 2 + [
        ("ok", "static")
    ]
    assert (cascade.title, cascade.mean_layers) == ("Two and six", 2 + 6 * cascade.exit_counts[1] / 300)
    assert quantised.size_bytes < 0.6 * cascade.size_bytes
    assert "Two and six" not in harness.report([config.out], ["quantisation"])
    assert harness.load_config(config.out / "settings.toml", backbone=config.backbone).compose == config.compose
    harness.export(config.out, tmp_path, "small-int8", onnx=True)
    inputs = harness.load_task("demo", max_eval=300).scored["dev"].inputs
    ids, types, mask = harness.Checkpoint.find(config.backbone).tokenizer.encode(inputs).padded()
    feed = {"input_ids": ids, "token_type_ids": types, "attention_mask": mask}
    [logits] = onnxruntime.InferenceSession(tmp_path / "stage-1.onnx").run(None, feed)
    np.testing.assert_allclose(logits, np.load(config.out / quantised.trace_file)["trace_logits"][0], atol=0.05)
    answers = harness.load_model(tmp_path).predict(inputs.texts)
    assert np.bincount([answer.exit - 1 for answer in answers]).tolist() == quantised.exit_counts


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"pkd": {"method": "int8"}}, "needs a name that no method has"),
        ({"x": {"of": "pkd"}}, "must say which method"),
        ({"x": {"method": "int8", "off": "pkd"}}, "Did you mean 'of'?"),
        ({"x": {"method": "int8", "of": "pdk"}}, "Unknown method 'pdk'"),
        ({"x": {"method": "cascade", "stages": ["deebert", "baseline"]}}, "is deebert, which is dynamic"),
        ({"x": {"method": "cascade", "stages": [{"method": "kd", "dept": 2}, "baseline"]}}, "Did you mean 'depth'?"),
    ],
)
def test_a_bad_composition_is_refused(models, tmp_path, table, message):
    (tmp_path / "bench.toml").write_text(tomli_w.dumps(models.settings() | {"compose": table, "tasks": ["demo"]}))
    with pytest.raises(InputError, match=re.escape(message)):
        harness.plan(harness.load_config(tmp_path / "bench.toml"))


@pytest.fixture
def slow_start(monkeypatch):
    """A made-up clock: an example costs 6 before its first layer, and 1 for each layer, or a half in int8."""

    rates, load = {}, Runner.__init__

    def load_with_rate(runner, predictor, *more):
        rates[runner] = 0.5 if predictor.int8 else 1
        load(runner, predictor, *more)

    def timed(device, work, rows):
        answers, runner = work(rows), getattr(getattr(work, "func", None), "__self__", None)
        if answers is None:
            return None, 1.0
        if hasattr(runner, "runners"):
            runner = runner.runners[work.args[0]]
        layers = np.cumsum([stage.stop - stage.start for stage in runner.stages])[answers.exits]
        return answers, float((6 + rates[runner] * layers).sum())

    monkeypatch.setattr(Runner, "__init__", load_with_rate)
    monkeypatch.setattr(Device, "timed", timed)


def test_targets_on_the_clock_are_solved_and_confirmed_by_it(sweep, configure, slow_start):
    names = ["bert-nl", "nl-int8", "deebert", "int8"]
    sizes = {"max_eval": 48, "timed_rows": 48, "speedups": [2], "runtime": "packed"}
    config = configure(compose=COMPOSE, methods=names, match="throughput", timing=True, **sizes)
    _, static, quantised, dynamic, whole = harness.run(config).rows
    assert [(row.status, row.mean_layers, row.speedup_throughput) for row in (static, quantised)] == [
        ("ok", 3, 2),
        ("ok", 6, 2),
    ]
    assert (dynamic.status, dynamic.speedup_throughput) == ("ok", pytest.approx(2, rel=0.03))
    assert (whole.status, whole.reason[:29]) == ("missed", "reached 1.500x in throughput;")
    assert "Speed-ups are in time in batches" in (config.out / "table.md").read_text("utf-8")
    for keep, pruned in (([config.out], False), ([sweep.config.out], True)):
        items = harness.prune_cache(config.cache_dir, unused_days=0, keep=keep, dry_run=True).items
        assert ("measurement" in {item.kind for item in items}) == pruned


def test_noisy_inputs_are_scored_at_the_clean_knobs(sweep, bench, configure):
    result = bench("run", "--config", configure.file, "--methods", "deebert", "--perturb", "typos", "--out", "o")
    rows = {(row.method, row.target, row.split): row for row in harness.read_results("o").rows}
    clean, noisy = (rows["deebert", 2, split] for split in ("dev", "dev+typos"))
    usual = next(row for row in sweep.results.rows if (row.method, row.target) == ("deebert", 2))
    assert clean.knob == noisy.knob == usual.knob
    assert clean.score == usual.score != noisy.score
    assert clean.exit_counts != noisy.exit_counts
    assert f"{clean.speedup_flops:.2f}x to {noisy.speedup_flops:.2f}x" in result.stdout
    assert "Demo (synthetic) with typos" in Path("o/table.md").read_text("utf-8")


@given(st.text())
def test_typos_are_seeded_and_touch_letters_alone(text):
    assert mistyped(text) == mistyped(text)
    assert re.sub(r"[^\W\d_]", "", mistyped(text)) == re.sub(r"[^\W\d_]", "", text)


def test_a_fifth_of_the_words_get_a_typo():
    assert np.mean([word != "letter" for word in mistyped("letter " * 5000).split()]) == pytest.approx(0.2, abs=0.02)


def test_a_part_keeps_its_note_and_must_not_evaluate_itself(sweep, configure, register):
    register(type("Own", (harness.registered_methods()["baseline"],), {"name": "own", "evaluate": lambda *_: None}))
    compose = {name: {"method": "int8", "of": of} for name, of in (("mixed", "pabee"), ("opaque", "own"))}
    config = configure(
        compose=compose, methods=list(compose), options={"pabee": {"mix": True}}, speedups=[2], max_eval=8
    )
    _, mixed, opaque = harness.run(config).rows
    assert "patiences are mixed" in mixed.note
    assert (opaque.status, opaque.reason[:20]) == ("declined", "own evaluates itself")
