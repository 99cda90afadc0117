"""Figures that Li et al. (2020) published. They are shown in tables of their own, and enter no measured figure."""

from reports.grid import PAPER_COLUMNS, Grid, Line
from reports.markup import ABSENT, Group, Table, shown
from reports.notes import mark_notes
from reports.tables import reached_text

CITATION = "Li et al. 2020, CascadeBERT, arXiv 2012.14682v1"
NAMES = ("MNLI-m", "MNLI-mm", "MRPC", "QNLI", "QQP", "RTE", "SST-2", "Average")
# None is a cell that could not be read in our copy of the paper.
TABLE1_SCORES: dict[Line, tuple[float | None, ...]] = {
    Line(1, "baseline", "baseline", "BERT-base"): (None, 83.4, 88.9, 90.5, 71.2, 66.4, 93.5, 82.6),
    Line(2, "static", "bert-nl", "BERT-6L"): (None, 79.2, 85.1, 86.2, 68.9, 65.0, 90.9, 79.3),
    Line(2, "static", "bert-small", "BERT-small"): (None, None, 86.8, 88.9, 70.4, 65.3, 91.8, 81.2),
    Line(2, "static", "pkd", "BERT-PKD"): (None, 81.0, 85.0, 89.0, 70.7, 65.5, 92.0, 80.7),
    Line(2, "static", "theseus", "BERT-of-Theseus"): (None, 82.1, None, None, None, None, None, None),
    Line(2, "dynamic", "deebert", "DeeBERT"): (None, 73.1, 84.4, 85.6, 70.4, 64.3, 90.2, 77.5),
    Line(2, "dynamic", "pabee", "PABEE"): (None, 78.7, 84.4, 88.0, 70.4, 64.0, 89.3, 79.2),
    Line(2, "dynamic", "cascadebert", "CascadeBERT"): (83.0, None, None, None, None, None, None, None),
    Line(3, "static", "bert-nl", "BERT-4L"): (None, 75.1, None, 84.7, 66.5, None, 87.5, 76.5),
    Line(3, "static", "bert-small", "BERT-small"): (None, 78.3, 82.3, None, 69.8, 59.2, None, 78.0),
    Line(3, "static", "pkd", "BERT-PKD"): (None, None, None, 84.9, None, 62.8, 89.2, None),
    Line(3, "static", "theseus", "BERT-of-Theseus"): (None, 77.4, 82.2, 85.5, 68.3, 59.5, 89.7, 77.3),
    Line(3, "dynamic", "deebert", "DeeBERT"): (None, 61.3, 83.5, 82.4, 67.0, 59.9, 88.8, 72.3),
    Line(3, "dynamic", "pabee", "PABEE"): (None, 75.3, 82.6, 82.6, 69.5, 60.5, 85.2, 75.9),
    Line(3, "dynamic", "cascadebert", "CascadeBERT"): (81.2, None, None, None, None, None, None, None),
}
TABLE1_SPEEDUPS: dict[tuple[str, float], tuple[float | None, ...]] = {
    ("deebert", 2): (None, 1.88, 2.07, 2.09, 2.13, 1.95, 2.00),
    ("pabee", 2): (None, 2.08, 2.01, 1.87, 2.09, 1.81, 1.95),
    ("cascadebert", 2): (2.01, None, None, None, None, None, None),
    ("deebert", 3): (None, 3.03, 3.00, 2.99, 2.97, 3.00, 2.97),
    ("pabee", 3): (None, 2.71, 2.72, 3.04, 2.57, 2.38, 3.15),
    ("cascadebert", 3): (3.00, None, None, None, None, None, None),
}
"""In layers. A static method's is its target."""
FIGURE2_DEPTHS = (2, 4, 6, 8)
FIGURE2_DIS = {
    "BERT-Complete": (77.42, 78.85, 79.76, 81.08),
    "BERT-nL": (73.49, 77.28, 80.16, 81.15),
    "DeeBERT": (56.66, 65.33, 74.31, 77.40),
}


def published_kept(method: str, target: float, index: int) -> float | None:
    """A published score in the column at `index`, as a share of the published baseline's."""
    scores = {(line.method, line.target): cells[index] for line, cells in TABLE1_SCORES.items()}
    score, whole = scores.get((method, target)), scores["baseline", 1]
    return score / whole if score and whole else None


def _speedups(line: Line) -> tuple[float | None, ...]:
    return TABLE1_SPEEDUPS.get((line.method, line.target), (line.target,) * len(PAPER_COLUMNS))


def published_table() -> Table:
    groups: dict[str, list[list[str]]] = {}
    for line, (*scores, average) in TABLE1_SCORES.items():
        cells = [
            f"{score:.1f} ({speedup:.2f}x)" if score else ABSENT
            for score, speedup in zip(scores, _speedups(line), strict=True)
        ]
        kept = shown(published_kept(line.method, line.target, -1), ".1%")
        groups.setdefault(line.heading, []).append([line.title, *cells, shown(average, ".1f"), kept])
    notes = [
        f"Table 1 of {CITATION}: GLUE's test sets, all training rows, and speed-ups in layers. F1 for MRPC and QQP, "
        "else accuracy. None of it was measured here.",
        "These scores can't be compared with development-set scores. Kept, the share of the baseline's average, can.",
        "A dash is a cell that could not be read in our copy of the paper, as most of MNLI-m and of CascadeBERT.",
    ]
    caption = "Published, not measured: test-set score in percent (speed-up)"
    return Table(caption, ["Method", *NAMES, "Kept"], [Group.plain(*group) for group in groups.items()], notes)


def kept_table(grid: Grid) -> Table:
    """The one figure that a run and the paper have in common, for each cell that both have."""
    groups = []
    for index, column in enumerate(PAPER_COLUMNS):
        lines = [
            [
                line.title,
                f"{line.target:g}x",
                f"{shown(grid.kept(line, column), '.1%')} {reached_text(rows)}",
                f"{kept:.1%} ({_speedups(line)[index]:.2f}x)",
            ]
            for line, rows in grid.scored(column).items()
            if line != grid.baseline and (kept := published_kept(line.method, line.target, index))
        ]
        groups += [Group.plain(NAMES[index], lines)] * bool(lines)
    notes = [
        f"The published shares follow from Table 1 of {CITATION}. Its MNLI-m baseline could not be read, so that "
        "column has none.",
        "Fewer training rows, other checkpoints, or targets in FLOPs move a share too: see the run's own notes.",
    ]
    notes += mark_notes([row for rows in grid.places.values() for row in rows])
    notes += ["The paper has no readable cell for these tasks, methods and targets."] * (not groups)
    header = ["Method", "Target", "Measured (dev)", "Published (test)"]
    return Table("Share of the baseline's score that is kept (speed-up reached)", header, groups, notes)


def figure2_table() -> Table:
    lines = ([family, *(f"{value:.1f}" for value in values)] for family, values in FIGURE2_DIS.items())
    note = (
        f"Figure 2 of {CITATION}, after training on all of MNLI. Its first depth could not be read, and is inferred. "
        "The paper does not say which development examples count as hard."
    )
    header = ["Model", *(f"{depth} layers" for depth in FIGURE2_DEPTHS)]
    return Table("Published, not measured: DIS in percent on MNLI-m", header, [Group.plain("", lines)], [note])
