"""The tables and figures of `bench analyze`."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from reports.analyses import CALIBRATION_BINS, elue_score
from reports.analysis_records import FAMILIES, WITH_MARGIN, WITHOUT_MARGIN, Analysis, Probe
from reports.drawing import Picture, heat_map, legend_below, looks
from reports.errors import InputError
from reports.footing import footing_notes
from reports.grid import Column, Grid, mean
from reports.markup import ABSENT, Group, Table, shown, written
from reports.merge import merge
from reports.notes import MISSED_MARK, metric_label, seed_notes
from reports.published import figure2_table
from reports.tables import difference_text, interval_text
from reports.uncertainty import Scores, scores_of

MEASURES = {"dis": "DIS", "auroc": "AUROC", "calibration_error": "ECE"}
MEASURE_NOTE = (
    "DIS is the share of (right, wrong) pairs of examples in which the wrong one is not the more confident; AUROC "
    f"counts a tie as half. ECE is the calibration error over {CALIBRATION_BINS} equal bins of confidence. These "
    "three have no intervals."
)
SEVERAL_LABELS_NOTE = (
    "With several labels, an example is wrong if any is. DIS and AUROC rank by the least sure label's confidence, and "
    "ECE takes the product of all labels'."
)


class AnalysisReport:
    """An analysis, by column."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.merged = analysis, merge({"analysis": analysis.results})
        self.grid = Grid(self.merged)
        self.probes: dict[Column, dict[tuple[str, int], list[Probe]]] = {column: {} for column in self.grid.columns}
        for probe in analysis.probes:
            self.probes[probe.task, probe.split].setdefault((probe.family, probe.depth), []).append(probe)
        for (task, _), cells in self.probes.items():
            seeds = {row.seed for row in self.merged.rows if row.task == task}
            for cell in [cell for cell, found in cells.items() if len(found) < len(seeds)]:
                del cells[cell]  # it failed at some seed, and `left_out` names it

    def tables(self) -> list[Table]:
        left_out, footing = (
            self.analysis.left_out,
            list(dict.fromkeys(seed_notes(self.merged) + footing_notes(self.merged))),
        )
        models = {
            f"{p.family} at {p.depth} layers is {p.checkpoint}."
            for p in self.analysis.probes
            if p.checkpoint and p.family in FAMILIES
        }
        several = {SEVERAL_LABELS_NOTE for task in self.merged.tasks.values() if task.several_labels}
        by_depth = Table(
            "By depth, with every example answered there (Figures 1 and 2), in percent [95% interval]",
            ["Model", "Layers", "Score", *MEASURES.values()],
            self._groups(self._depth_lines),
            [MEASURE_NOTE, *several, *sorted(models), *left_out, *footing],
        )
        ablation = Table(
            "CascadeBERT with and without its margin loss, in percent",
            ["", WITH_MARGIN, WITHOUT_MARGIN, "Difference [95% interval]"],
            self._groups(self._ablation_lines),
            [
                "The two differ only in the first model's loss. Each has its own threshold for a target.",
                f"{MISSED_MARK} A target was missed.",
                *(note for note in left_out if not any(family in note for family in FAMILIES)),
                *footing,
            ],
        )
        elue = Table(
            "ELUE score against this run's BERT-nL, in points",
            ["Method", "Points", "ELUE score"],
            self._groups(self._elue_lines),
            [
                "The mean height of a method's (FLOPs, score) points above the line through BERT-nL's depths and the "
                "baseline (Liu et al. 2022). ELUE's own reference is ElasticBERT, so this can't be compared with its "
                "leaderboard. A method with a point outside the line has none: add to --depths.",
                *footing,
            ],
        )
        return [by_depth, *[figure2_table()] * (("mnli", "matched") in self.probes), ablation, elue]

    def pictures(self) -> Iterator[Picture]:
        for column, name in self.grid.names.items() if self.merged.figures else ():
            if self._depths(column):
                caption = f"{name}: score by depth, with 95% intervals (the paper's Figure 1)."
                yield Picture(f"{'_'.join(column)}_depth", caption, 2.5, partial(self._figure1, column))
                caption = f"{name}: the difficulty inversion score by depth (the paper's Figure 2). Higher is better."
                yield Picture(f"{'_'.join(column)}_dis", caption, 1.5, partial(self._figure2, column))

    def _groups(self, lines: Any) -> list[Group]:
        return [Group.plain(self.grid.names[column], lines(column)) for column in self.grid.columns]

    def _depths(self, column: Column) -> list[int]:
        return sorted({depth for family, depth in self.probes[column] if family in FAMILIES})

    def _scores(self, seeds: list[Any]) -> Scores:
        return Scores.join(scores_of(self.merged.tasks[seeds[0].task], seeds))

    def _depth_lines(self, column: Column) -> Iterator[list[str]]:
        metric = self.merged.tasks[column[0]].metric
        for family, depth in ((family, depth) for depth in self._depths(column) for family in FAMILIES):
            if seeds := self.probes[column].get((family, depth)):
                measures = (shown(mean(seeds, measure), ".1f") for measure in MEASURES)
                yield [family, str(depth), interval_text(self._scores(seeds), metric), *measures]

    def _ablation_lines(self, column: Column) -> Iterator[list[str]]:
        def scores(title: str, one: list[Any], other: list[Any]) -> list[str]:
            texts = (
                f"{mean(rows, 'score'):.1f}" + MISSED_MARK * any(getattr(r, "status", "") == "missed" for r in rows)
                for rows in (one, other)
            )
            return [title, *texts, difference_text(self._scores(one) - self._scores(other))]

        first = {family: seeds for (family, _), seeds in self.probes[column].items()}
        one, other = first.get(WITH_MARGIN, []), first.get(WITHOUT_MARGIN, [])
        cascades = {line: rows for line, rows in self.grid.scored(column).items() if line.method == "cascadebert"}
        if not one or not other or not any(rows[0].options["margin_weight"] for rows in cascades.values()):
            return
        yield scores("First model: score", one, other)
        for measure, name in MEASURES.items():
            a, b = mean(one, measure), mean(other, measure)
            yield [
                f"First model: {name}",
                shown(a, ".1f"),
                shown(b, ".1f"),
                ABSENT if a is None or b is None else f"{a - b:+z.1f}",
            ]
        for line, rows in cascades.items():
            ablated = [r for r in self.analysis.ablated if (r.task, r.split, r.target) == (*column, line.target)]
            if mean(ablated, "score") is not None:
                yield scores(f"Cascade at {line.target:g}x: score", rows, ablated)

    def _elue_lines(self, column: Column) -> Iterator[list[str]]:
        def point(seeds: list[Any]) -> tuple[float, float]:
            return fmean(seed.mean_flops for seed in seeds), fmean(seed.score for seed in seeds)

        lines = self.grid.scored(column)
        reference = [point(seeds) for (family, _), seeds in self.probes[column].items() if family == "BERT-nL"]
        reference += [point(rows) for line, rows in lines.items() if line.kind == "baseline"]
        for method, title in {
            k.method: k.title for k in lines if k.method not in ("baseline", "bert-nl") and reference
        }.items():
            points = [point(rows) for line, rows in lines.items() if line.method == method]
            try:
                yield [title, str(len(points)), f"{elue_score(points, reference):+z.1f}"]
            except InputError:
                yield [title, str(len(points)), "outside the line"]

    def _figure1(self, column: Column, axes: Any) -> None:
        for shift, (family, style) in enumerate(looks(list(FAMILIES), fill="white").items(), -1):
            found = {
                depth: self._scores(seeds).estimate()
                for (name, depth), seeds in self.probes[column].items()
                if name == family
            }
            if found:
                values, reach = zip(*((e.value, e.interval[1] - e.value) for e in found.values()), strict=True)
                axes.errorbar(np.array(list(found)) + 0.1 * shift, values, reach, elinewidth=0.5, label=family, **style)
        axes.set(xticks=self._depths(column), xlabel="Layers", title=self.grid.names[column])
        axes.set_ylabel(metric_label(self.merged.tasks[column[0]].metric))
        legend_below(axes)

    def _figure2(self, column: Column, axes: Any) -> None:
        depths = self._depths(column)
        values = [
            [mean(self.probes[column].get((family, depth), []), "dis") for depth in depths] for family in FAMILIES
        ]
        heat_map(axes, np.array(values, float), list(FAMILIES), [str(depth) for depth in depths], ".1f")
        axes.set(xlabel="Layers", title=f"{self.grid.names[column]}: DIS, %")


def render_analysis(analysis: Analysis, format: str = "markdown") -> str:
    """The tables of `bench analyze`, as `terminal`, `markdown` or `latex` text, or a fragment of `html`."""
    return written(AnalysisReport(analysis).tables(), format)
