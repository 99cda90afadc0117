import csv
import io
from pathlib import Path

import numpy as np
import pytest

from reports.footing import footing_notes
from reports.grid import PAPER_COLUMNS
from reports.merge import merge
from reports.render import render
from reports.tables import cost_table, interval_table, score_table
from reports.vectors import pack


@pytest.fixture
def lines(results):
    """Table 1 of some rows, as lines of text in which a star marks bold."""

    def make(*rows):
        table = score_table(merge({"run": results(*rows)}))
        body = ([cell.text + "*" * cell.bold for cell in line] for group in table.groups for line in group.rows)
        return [table.header, *body]

    return make


@pytest.mark.parametrize(
    ("form", "name"), [("markdown", "table.md"), ("latex", "table.tex"), ("terminal", "table.txt")]
)
def test_tables_match_their_stored_copies(row, results, form, name):
    run = results(
        row("cascadebert", 3, 81.26, speedup_layers=3.012, other_width=True, checkpoints={"my/tiny_bert": "1"}),
        row("bert-small", 3, None, status="declined", reason="no 4-layer model"),
        row("pabee", 3, 52.7, collapsed=True, status="missed", speedup_layers=3.4),
        row("deebert", 2, 83.04, speedup_layers=2.011, disagreements=1),
        row("pkd", 2, None, reason="RuntimeError: out of memory"),
        row("bert-nl", 2, 80.0),
        row("baseline", 1, 84.6),
    )
    text = render(merge({"run": run}), form).replace("\x1b", "<ESC>")
    assert text == (Path(__file__).parent / "stored" / name).read_text("utf-8")


def test_collapsed_and_too_slow_methods_are_not_ranked(row, lines):
    table = lines(
        row("baseline", 1, 90),
        row("bert-nl", 2, 70.04),
        row("pkd", 2, 69.96, status="missed", speedup_layers=2.4),
        row("deebert", 2, 81.2, collapsed=True),
        row("pabee", 2, 85, status="missed", speedup_layers=1.7),
    )
    cells = ["90.0 (1.00x)", "70.0 (2.00x)*", "70.0 (2.40x)†*", "81.2 (2.00x) collapsed", "85.0 (1.70x)†"]
    assert [line[1] for line in table[1:]] == cells


def test_the_average_is_of_the_seven_columns_and_only_where_all_exist(row, lines):
    full = [row("bert-nl", 2, 70 + i, *column) for i, column in enumerate(PAPER_COLUMNS)]
    partial = [row("pkd", 2, 99, *column) for column in PAPER_COLUMNS[1:]]
    header, bert_nl, pkd = lines(row("bert-nl", 2, 0, "cola"), *partial, *full)
    assert header == ["Method", "MNLI-m", "MNLI-mm", "MRPC", "QNLI", "QQP", "RTE", "SST2", "COLA", "Average"]
    assert (bert_nl[-1], pkd[1], pkd[-1]) == ("73.0*", "-", "-")
    assert lines(*partial, row("pkd", 2, 99, *PAPER_COLUMNS[0], collapsed=True))[1][-1] == "99.0 collapsed"
    assert "Average" not in lines(*partial, row("pkd", 2, 99, "cola"))[0]


def test_an_f1_task_says_what_a_constant_answer_scores(row, results):
    run, gold = results(row("pkd", 2, 80, right=np.ones(408))), np.arange(408) < 279  # as in MRPC
    record = run.tasks["rte"].model_copy(update={"metric": "f1", "gold": {"dev": pack(gold)}})
    notes = footing_notes(merge({"run": run.model_copy(update={"tasks": {"rte": record}})}))
    assert notes[0].endswith("Always answering 'yes' scores 81.2.")
    assert "Always" not in footing_notes(merge({"run": run}))[0]


def test_a_note_on_one_tasks_costs_names_the_task(row, results):
    rows = row("baseline", 1, 84), row("baseline", 1, 90, "sst2"), row("pkd", 2, 80, "sst2", trained_elsewhere=True)
    notes = cost_table(merge({"run": results(*rows, row("pkd", 2, 80, latency_ms=50))})).notes
    assert "SST2. Trained, at least in part, on other hardware or threads: PKD." in notes
    assert sum(note.startswith("RTE. Some rows were timed beside another pass") for note in notes) == 1


def test_bold_is_the_best_and_all_that_a_paired_test_cannot_tell_from_it(row, lines):
    def scored(method, wrong):
        right = ~np.isin(np.arange(1000), wrong)
        return row(method, 2, 100 * right.mean(), right=right)

    # PKD and DeeBERT are equally far behind, but PKD loses 20 examples and gains none.
    rivals = scored("bert-nl", range(200)), scored("pkd", range(220)), scored("deebert", range(100, 320))
    assert [line[1] for line in lines(*rivals)[1:]] == ["80.0 (2.00x)*", "78.0 (2.00x)", "78.0 (2.00x)*"]


def test_each_score_and_difference_has_an_interval(row, results):
    rows = [row(m, t, n / 10, right=np.arange(1000) < n) for m, t, n in (("baseline", 1, 800), ("pkd", 2, 760))]
    merged = merge({"run": results(*rows)})
    table = interval_table(merged)
    assert [cell.text for cell in table.groups[0].rows[1]][-1] == "95.0%"
    assert any("sampling of examples only" in note for note in table.notes)
    pkd = list(csv.DictReader(io.StringIO(render(merged, "csv"))))[1]
    figures = [float(pkd[name]) for name in ("score_low", "score_high", "difference_low", "difference_high")]
    assert figures == pytest.approx([76 - 2.65, 76 + 2.65, -4 - 1.22, -4 + 1.22], abs=0.15)  # 1.96 sqrt(p q / n)


def test_seeds_give_the_mean_score_its_deviation_and_the_ratio_of_totals(row, lines):
    seeds = [row("pabee", 3, 80, speedup_layers=2), row("pabee", 3, 83, seed=1, speedup_layers=6)]
    assert lines(*seeds)[1] == ["PABEE", "81.5 ±2.1 (3.00x)*"]
    assert lines(seeds[0], row("pabee", 3, None, seed=1))[1] == ["PABEE", "failed"]


def test_an_untimed_run_shows_no_time(row, results):
    untimed = dict.fromkeys(["latency_ms", "throughput_per_s", "speedup_latency", "speedup_throughput", "n_timed"])
    untimed["latency_p99_ms"] = None
    table = cost_table(merge({"run": results(row("pkd", 2, 80, **untimed))}))
    assert [cell.text for cell in table.groups[0].rows[0]] == [
        "PKD",
        "2x",
        "6.00 (2.00x)",
        "3.00 (2.00x)",
        "-",
        "-",
        "-",
        "220",
        "600",
    ]
    assert "Not timed" in table.notes[1]


@pytest.mark.parametrize(
    ("values", "note"),
    [
        ({"latency_ms": 50}, "another pass of the baseline"),
        ({"clock_noise": 0.08}, "The machine was noisy"),
        ({"speedup_throughput_high": 2.1}, "The budget ended"),
        ({"tuning_trials": 20}, "Unequal tuning, in trials: 0 for BASELINE; 20 for PKD"),
        ({"trained_elsewhere": True}, "on other hardware or threads: PKD"),
        ({"checkpoints": {"sentence-transformers/all-MiniLM-L6-v2": "1"}}, "publish no such score"),
    ],
)
def test_what_could_mislead_is_noted(row, results, values, note):
    def text(**values):
        return render(merge({"run": results(row("baseline", 1, 90), row("pkd", 2, 80, **values))}), "markdown")

    assert (note in text(**values), note in text()) == (True, False)


def test_names_and_reasons_stay_text(row, results):
    merged = merge({"run": results(row("mine", 2, None, title=r"a_b&c|<b>\x{%}", reason="=1+1"))})
    assert r"a\_b\&c\|\<b\>\\x{%}" in render(merged, "markdown")
    assert r"a\_b\&c\textbar{}\textless{}b\textgreater{}\textbackslash{}x\{\%\}" in render(merged, "latex")
    assert next(csv.DictReader(io.StringIO(render(merged, "csv"))))["reason"] == "'=1+1"


def test_a_note_that_several_methods_share_stands_once(row, results):
    notes = {"a": "Shared.", "b": "Its own.", "c": "Shared."}
    rows = [row(name, 2, 80, title=name.upper(), note=note) for name, note in notes.items()]
    found = footing_notes(merge({"run": results(*rows)}))
    assert {note for note in found if note.endswith(tuple(notes.values()))} == {"A, C: Shared.", "B: Its own."}
