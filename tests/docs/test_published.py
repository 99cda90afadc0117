"""The published tables are those of the published results."""

from pathlib import Path

import harness
from reports.vectors import unpack

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "docs" / "results"
PUBLISHED = sorted(RESULTS.glob("*/"))


def test_published_tables_are_those_of_the_published_results():
    for folder in PUBLISHED:
        for form, name in (("markdown", "table.md"), ("latex", "table.tex"), ("csv", "results.csv")):
            assert harness.report([folder], format=form) == (folder / name).read_text("utf-8")
    rows = [row for folder in PUBLISHED for row in harness.read_results(folder).rows]
    assert not any(row.status == "failed" or row.collapsed for row in rows)


def test_the_readme_shows_table_1_and_no_other_figures_than_the_published():
    readme = (ROOT / "README.md").read_text("utf-8")
    scores = harness.report([RESULTS / "mnli"], format="markdown").split("\n\n")[1]
    assert "Baseline" in scores and scores in readme
    others = {line for line in readme.replace(scores, "").splitlines() if line.startswith("|") and "x)" in line}
    assert others
    assert others <= {line for at in PUBLISHED for line in (at / "table.md").read_text("utf-8").splitlines()}


def test_our_figures_beside_the_published_ones_are_those_of_the_run():
    results = harness.read_results(RESULTS / "mrpc")
    lines = (ROOT / "docs" / "results.md").read_text("utf-8").splitlines()
    gold = unpack(results.tasks["mrpc"].gold["dev"], 408)
    names = ["Baseline", "BERT-nL", "BERT-PKD", "BERT-of-Theseus", "DeeBERT", "PABEE", "CascadeBERT"]
    for name, row in zip(names, results.rows, strict=True):
        accuracy = 100 * (unpack(row.predictions, row.n_eval) == gold).mean()
        [line] = [line for line in lines if line.startswith(f"| {name} | {row.score:.1f} | {accuracy:.1f} |")]
        assert line.split("|")[5].strip() == f"{(row.score + accuracy) / 2:.1f}"
