"""A baseline that is not the backbone: costs and teachers come from the first, and students from the second."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import transformers

import harness
from harness.commands.verify.stand_ins import save_stand_in
from harness.sweep.stored_run import StoredRun
from harness.tasks import demo
from reports.vectors import unpack

GLUE = Path(__file__).parents[2] / "formats/v1-methods/glue"
SIZES = {"max_train": 32, "max_eval": 48, "speedups": [2]}


@pytest.fixture(scope="module")
def baseline(fine_tuned):
    """Of 4 layers, 32 wide."""
    return fine_tuned(["negative", "positive"])


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """Of 3 layers, 16 wide, with the baseline's tokenizer and number of heads."""
    words = sorted({word for (text,) in demo.generate()["train"].inputs.texts for word in text.split()})
    config = transformers.BertConfig(num_hidden_layers=3, hidden_size=16, intermediate_size=32, num_attention_heads=2)
    return save_stand_in(tmp_path_factory.mktemp("narrow"), config, words)


@pytest.fixture(scope="module")
def parted(configure, baseline, narrow):
    config = configure(baseline=baseline, backbone=narrow, methods=["all"], **SIZES)
    return config, {row.method: row for row in harness.run(config).rows}


def entries(config):
    [found] = harness.plan(config).entries.values()
    return {entry.method.name: entry for entry in found}


def test_every_method_runs_or_declines(parted):
    _, rows = parted
    unscored = {name: row.status for name, row in rows.items() if row.score is None}
    assert unscored == {"pkd": "declined", "bert-small": "declined"}
    assert "as wide" in rows["pkd"].reason


def test_each_model_is_cut_from_the_right_one(parted):
    config, rows = parted
    work, planned = harness.plan(config), entries(config)

    def widths(name):
        return [encoder.shape.width for encoder in work.evaluation(planned[name], "dev").predictor().encoders]

    for name in ("baseline", "deebert", "theseus", "distilbert", "head-pruning", "width-pruning", "int8"):
        assert widths(name) == [32], name
    for name in ("bert-nl", "kd", "minilm", "tinybert", "pabee", "fastbert", "right-tool", "layerdrop", "q8bert"):
        assert (widths(name), rows[name].other_width) == ([16], True), name


def test_speed_ups_are_over_the_baseline(parted):
    _, rows = parted
    assert (rows["baseline"].speedup_layers, rows["baseline"].speedup_flops) == (1, 1)
    for row in (rows["kd"], rows["pabee"]):
        assert row.speedup_layers == pytest.approx(4 / row.mean_layers)
        assert row.speedup_flops == pytest.approx(rows["baseline"].mean_flops / row.mean_flops)
    assert rows["kd"].mean_layers == 2


def test_the_table_names_both(parted):
    config, _ = parted
    assert "; baseline .../classifier" in harness.report([config.out])


@pytest.mark.parametrize("method", ["baseline", "kd", "pabee", "deebert"])
def test_an_export_names_both_and_gives_the_scored_answers(parted, tmp_path, method):
    config, rows = parted
    manifest = harness.export(config.out, tmp_path, method)
    setup = entries(config)[method].experiment.setup
    assert (manifest.backbone_revision, manifest.baseline_revision) == (
        setup.backbone.revision,
        setup.baseline.revision,
    )
    assert "narrow" in manifest.backbone and "classifier" in manifest.baseline
    assert manifest.baseline in (tmp_path / "README.md").read_text()
    model = harness.load_model(tmp_path, device="cpu")
    answers = list(model.predict(entries(config)[method].experiment.data.scored["dev"].inputs.texts))
    assert [model.labels.index(answer.label) for answer in answers] == unpack(rows[method].predictions, 48).tolist()


def test_a_stored_run_knows_each_models_shape(parted):
    config, rows = parted
    setup = StoredRun(config.out, None, None).setup(rows["pabee"])
    assert (setup.baseline.shape.depth, setup.baseline.shape.width) == (4, 32)
    assert (setup.backbone.shape.depth, setup.backbone.shape.width) == (3, 16)


def test_a_later_timing_counts_against_the_baseline(parted):
    config, rows = parted
    quick = {"batch_sizes": [1], "rows": 4, "seconds": 0, "memory": False, "control": False}
    timings = harness.time_run(config.out, methods=["kd"], **quick)
    [_, timed] = timings.models
    assert timed.speedup_layers == 2
    assert timed.speedup_flops == pytest.approx(rows["kd"].speedup_flops, rel=0.05)


def test_a_recommendation_counts_against_the_baseline(parted):
    config, rows = parted
    found = harness.recommend(config.out, max_drop=99, methods=["kd"])
    [student] = [candidate for candidate in found.candidates if candidate.method == "kd"]
    assert student.speedup_flops == pytest.approx(rows["kd"].speedup_flops)


def test_a_submission_counts_against_the_baseline(configure, baseline, narrow):
    config = configure(baseline=baseline, backbone=narrow, methods=["kd"], tasks=["sst2"], data_dir=GLUE, **SIZES)
    [_, row] = harness.run(config).rows
    _, submission = harness.submit([config.out], "kd")
    assert submission.files["SST-2"].speedup_layers == 2
    assert submission.files["SST-2"].speedup_flops == pytest.approx(row.speedup_flops, rel=0.05)


@pytest.mark.parametrize(("match", "target", "depth"), [("layers", 4, 1), ("flops", 4, 3), ("flops", 14, 1)])
def test_a_depth_meets_the_target_against_the_baseline(configure, baseline, narrow, match, target, depth):
    config = configure(baseline=baseline, backbone=narrow, methods=["kd"], match=match, speedups=[target])
    assert entries(config)["kd"].method.depth == depth


def test_on_the_clock_each_shape_is_cut_from_its_own_model(configure, baseline, narrow, monkeypatch):
    config = configure(baseline=baseline, backbone=narrow, methods=["baseline"], match="latency", timing=True)
    setup, loaded, load = entries(config)["baseline"].experiment.setup, [], harness.Checkpoint.load
    monkeypatch.setattr(harness.Checkpoint, "load", lambda model, *how: loaded.append(model.name) or load(model, *how))
    speedups = [setup.clock(replace(model.shape, depth=1)) for model in (setup.backbone, setup.baseline)]
    assert loaded == [narrow, baseline, baseline, baseline] and np.isfinite(speedups).all()


def test_methods_that_pair_tokens_decline_another_tokenizer(configure, baseline, models):
    planned = entries(configure(baseline=baseline, backbone=models.small, methods=["minilm", "tinybert", "kd"]))
    assert ["tokenizers" in str(planned[name].problem) for name in ("minilm", "tinybert", "kd")] == [True, True, False]


def test_a_student_of_another_teacher_is_another_model(configure, baseline, fine_tuned, narrow):
    teachers = baseline, fine_tuned(["negative", "positive"], max_length=63)
    configs = (configure(baseline=one, backbone=narrow, methods=["kd"], max_length=32) for one in teachers)
    assert len({entries(config)["kd"].node.key for config in configs}) == 2
