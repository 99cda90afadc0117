import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

import harness
from reports.analysis_tables import AnalysisReport


@pytest.fixture(scope="module")
def analysed(sweep, configure):
    config = configure(figures=True)
    return config.out / "analysis", harness.analyze(config, [4, 5, 6])


def test_auroc_counts_a_tie_as_half():
    confidence, hard = np.array([0.9, 0.7, 0.7, 0.6, 0.55]), np.array([0, 1, 0, 0, 1])
    assert harness.auroc(confidence, hard) == approx(0.75) == roc_auc_score(1 - hard, confidence)


def test_calibration_error_weighs_each_bins_gap():
    confidence, wrong = np.array([0.55, 0.55, 0.95, 1.0]), np.array([False, False, False, True])
    assert harness.calibration_error(confidence, wrong) == approx(0.5 * 0.45 + 0.5 * 0.475)


def test_a_depth_without_a_complete_model_loses_that_cell_alone_and_is_named(analysed):
    folder, analysis = analysed
    cells = {(probe.family, probe.depth) for probe in analysis.probes if "BERT" in probe.family}
    assert cells == {("BERT-Complete", 6), *((family, n) for family in ("BERT-nL", "DeeBERT") for n in (4, 5, 6))}
    assert (len(analysis.left_out), analysis.failed) == (2, [])
    assert "BERT-Complete at 4 layers is left out" in (folder / "analysis.md").read_text("utf-8")
    assert len(list((folder / "figures").iterdir())) == 6
    assert harness.render_analysis(harness.read_analysis(folder)) == (folder / "analysis.md").read_text("utf-8")


def test_each_cell_is_that_model_at_that_depth(sweep, analysed):
    probes = {(probe.family, probe.depth): probe for probe in analysed[1].probes}
    rows = {(row.method, row.target): row for row in sweep.results.rows}
    assert probes["BERT-nL", 4].predictions == rows["bert-nl", 3].predictions
    assert probes["BERT-Complete", 6].predictions == rows["bert-small", 2].predictions
    logits, labels = (
        sweep.evaluation("deebert").trace().logits[3],
        sweep.entry("deebert").experiment.data.scored["dev"].labels,
    )
    right = logits.argmax(-1) == labels
    assert probes["DeeBERT", 4].score == approx(100 * right.mean())
    assert probes["DeeBERT", 4].auroc == approx(100 * roc_auc_score(right, np.ptp(logits, axis=-1)))


def test_the_ablation_differs_in_the_margins_weight_alone(analysed):
    _, analysis = analysed
    cascade = next(row for row in analysis.results.rows if row.method == "cascadebert")
    assert analysis.ablated[0].options == cascade.options | {"margin_weight": 0} != cascade.options
    assert analysis.ablated[0].model_key != cascade.model_key
    titles = [line[0].text for line in AnalysisReport(analysis).tables()[1].groups[0].rows]
    assert titles[-3:] == ["First model: ECE", "Cascade at 2x: score", "Cascade at 3x: score"]


def test_the_elue_score_of_a_static_model_is_its_lead_over_bert_nl(analysed):
    _, analysis = analysed
    lead = sum({"pkd": 0.5, "bert-nl": -0.5}.get(row.method, 0) * (row.score or 0) for row in analysis.results.rows)
    lines = {line[0].text: line[2].text for line in AnalysisReport(analysis).tables()[-1].groups[0].rows}
    assert float(lines["BERT-PKD"]) == approx(lead, abs=0.051)


def test_the_command_shares_the_store_and_refuses_a_bad_depth(analysed, configure, bench, trained):
    done = bench("analyze", "--config", configure.file, "--depths", "4,6", "--out", "here")
    assert (done.exit_code, "ELUE score" in done.stdout, trained) == (0, True, [])
    assert harness.read_analysis("here").probes
    for depths in ("12", "0", "two"):
        assert bench("analyze", "--config", configure.file, "--depths", depths).exit_code == 2


def test_a_baseline_that_is_not_the_backbone_is_refused(configure, fine_tuned, models, trained):
    config = configure(baseline=fine_tuned(["negative", "positive"]), backbone=models.small)
    with pytest.raises(harness.InputError, match="Leave out --backbone, or --baseline"):
        harness.analyze(config, [1])
    assert trained == []
