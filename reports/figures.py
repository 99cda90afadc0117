"""A run's figures: score against each speed-up, counted against measured speed-ups, and where examples exit."""

import math
from functools import lru_cache, partial
from statistics import fmean
from typing import Any

import numpy as np

from reports.drawing import Picture, heat_map, legend_below, looks
from reports.grid import Column, Grid, Line, grid_of, mean, mean_speedup
from reports.merge import Merged
from reports.notes import clock_margin, metric_label
from reports.records import Curve, Row
from reports.tables import score_interval

SPEEDUPS = {"layers": "in layers", "flops": "in FLOPs", "latency": "at batch 1", "throughput": "in batches"}
COUNTED = ("layers", "flops")
TICKS = (1, 1.25, 1.5, 2, 3, 5, 10)
LINEAR_UP_TO = 30
"""Beside a greater speed-up, a linear axis would put all the others in one place."""
Lines = dict[Line, list[Row]]


@lru_cache(maxsize=1)
def run_figures(merged: Merged) -> list[Picture]:
    """Each column's, unless the runs were told to draw none. A figure with nothing to show is left out."""
    grid, pictures = grid_of(merged), []
    for column in grid.columns if merged.figures else ():
        name, stem, lines = grid.names[column], "_".join(column), grid.scored(column)
        curves = [curve for curve in merged.curves if (curve.task, curve.split) == column]
        legend = 0.15 * math.ceil((len({line.method for line in lines}) + 1) / _legend_columns(lines))
        for kind in (kind for kind in SPEEDUPS if _having(lines, kind)):
            shape = "are whole curves" if kind in COUNTED else "are joined between the settings that were timed"
            caption = f"{name}: score against speed-up {SPEEDUPS[kind]}. Dynamic methods {shape}; the bar is a 95% "
            caption += "interval. The axis is linear in cost."
            draw = partial(_trade_off, grid, column, kind, curves)
            pictures.append(Picture(f"{stem}_{kind}", caption, 2.4 + legend, draw))
        if timed := {line: rows for line, rows in _having(lines, "latency").items() if line.kind != "baseline"}:
            caption = f"{name}: counted against measured speed-up, with the clock's 95% intervals."
            pictures.append(Picture(f"{stem}_clock", caption, 0.9 + 0.2 * len(timed), partial(_clock, name, timed)))
        if dynamic := {k: rows for k, rows in lines.items() if k.kind == "dynamic" and rows[0].exit_counts}:
            caption = f"{name}: where examples exit. A stage is a layer of an early exit, or a model of a cascade."
            pictures.append(Picture(f"{stem}_exits", caption, 0.7 + 0.2 * len(dynamic), partial(_exits, name, dynamic)))
    return pictures


def pareto_front(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (speed-up, score) points that no other equals or beats in both, slowest first."""
    front: list[tuple[float, float]] = []
    for point in sorted(points, reverse=True):
        if not front or point[1] > front[-1][1]:
            front.append(point)
    return front[::-1]


def mean_curve(curves: list[Curve], kind: str) -> list[tuple[float, float]]:
    """(speed-up, score) over the seeds' curves, where all of them reach. Each is taken as linear in cost."""
    costs = [1 / np.array(getattr(curve, f"speedup_{kind}")) for curve in curves]
    low, high = max(map(np.min, costs)), min(map(np.max, costs))
    shared = np.unique(np.concatenate(costs).clip(low, high))[::-1] if low <= high else np.array([])
    scores = [np.interp(shared, np.sort(x), np.take(c.score, x.argsort())) for x, c in zip(costs, curves, strict=True)]
    speedups = [1 / cost if cost else math.inf for cost in shared.tolist()]
    return list(zip(speedups, np.mean(scores, axis=0).tolist(), strict=True))


def _sound_until(curve: Curve, kind: str) -> float:
    """The speed-up of the last setting before any that is collapsed."""
    first = [*curve.collapsed, True].index(True)
    return max(getattr(curve, f"speedup_{kind}")[:first], default=0) * (1 + 1e-9)


def _having(lines: Lines, kind: str) -> Lines:
    return {line: rows for line, rows in lines.items() if mean(rows, f"speedup_{kind}") is not None}


def _legend_columns(lines: Lines) -> int:
    """Three don't fit the width where a title is long."""
    return 3 if all(len(line.title) <= 16 for line in lines) else 2


def _labels(lines: Lines) -> list[str]:
    targets = {line: "" if line.kind == "fixed" else f" {line.target:g}x" for line in lines}
    return [line.title + "*" * bool(rows[0].note) + targets[line] for line, rows in lines.items()]


def _on_axes(points: list[tuple[float, float]]) -> tuple[list[float], list[float]]:
    """A speed-up's place is the share of the cost that it saves, so that a curve to 200x leaves room for 2x."""
    return [1 - 1 / speedup for speedup, _ in points], [score for _, score in points]


def _trade_off(grid: Grid, column: Column, kind: str, curves: list[Curve], axes: Any) -> None:
    lines, task = _having(grid.scored(column), kind), grid.tasks[column[0]]
    points = {line: (mean_speedup(rows, kind), mean(rows, "score") or 0.0) for line, rows in lines.items()}
    candidates = [points[line] for line, rows in lines.items() if not any(row.collapsed for row in rows)]
    styles = looks([line.method for line in grid.lines if line.kind == "dynamic"])
    styles |= looks([line.method for line in grid.lines if line.kind in ("static", "fixed")], fill="none")
    for method, first in {line.method: line for line in lines}.items():
        own = sorted(point for line, point in points.items() if line.method == method)
        style = styles.get(method, {"marker": "*", "color": "black", "markersize": 8})
        if first.kind != "dynamic":
            style = style | {"linestyle": "none"}
        whole = [curve for curve in curves if curve.method == method and kind in COUNTED]
        if whole and (curve := mean_curve(whole, kind)):
            axes.plot(*_on_axes(curve), **style | {"marker": ""})
            candidates += [point for point in curve if point[0] <= min(_sound_until(seed, kind) for seed in whole)]
        axes.plot(*_on_axes(own), **style | {"linestyle": "none"} if whole else style)
        axes.plot([], [], label=first.title + "*" * bool(lines[first][0].note), **style)
    if grid.baseline in lines and (scores := grid.scores(grid.baseline, column)):
        axes.vlines(0, *score_interval(scores, task.metric), color="black", linewidth=0.7)
    axes.step(*_on_axes(pareto_front(candidates)), color="0.82", linewidth=4, zorder=0, label="Pareto front")
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.5, 0.75, *TICKS, math.inf) if low <= 1 - 1 / tick <= high]
    axes.set_xticks([1 - 1 / tick for tick in ticks], ["∞" if tick == math.inf else f"{tick:g}x" for tick in ticks])
    axes.set(xlabel=f"Speed-up {SPEEDUPS[kind]}", ylabel=metric_label(task.metric))
    axes.set_title(grid.names[column])
    notes = [f"* {line.title}: {rows[0].note}" for line, rows in lines.items() if rows[0].note]
    legend_below(axes, _legend_columns(lines), notes=notes)


def _clock(name: str, lines: Lines, axes: Any) -> None:
    places = np.arange(len(lines))
    for kind, marker, shift in (
        ("layers", "x", 0),
        ("flops", "|", 0),
        ("latency", "o", -0.2),
        ("throughput", "s", 0.2),
    ):
        values = np.array([mean_speedup(rows, kind) for rows in lines.values()])
        values[np.isinf(values)] = np.nan  # no layer runs
        margins = np.array([max(clock_margin(row, f"speedup_{kind}") for row in rows) for rows in lines.values()])
        style = {"ms": {"flops": 11, "layers": 4}.get(kind, 3), "mfc": "white" if kind == "latency" else "black"}
        label = f"{'Counted' if kind in COUNTED else 'Clock'}, {SPEEDUPS[kind]}"
        axes.hlines(places + shift, values / (1 + margins), values * (1 + margins), color="black", linewidth=0.6)
        axes.plot(values, places + shift, marker, color="black", label=label, **style)
    if axes.get_xlim()[1] > LINEAR_UP_TO:
        axes.set_xscale("log")
    axes.set_yticks(places, _labels(lines))
    axes.set_yticks(places + 0.5, minor=True)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(axis="y", which="minor", color="0.88", linewidth=0.5)
    axes.set(xlabel="Speed-up", title=name, ylim=(len(lines) - 0.5, -0.5))
    legend_below(axes, columns=2)


def _exits(name: str, lines: Lines, axes: Any) -> None:
    stages = max(len(row.exit_counts or ()) for rows in lines.values() for row in rows)
    shares = np.full((len(lines), stages), np.nan)
    for place, rows in enumerate(lines.values()):
        for stage in range(max(len(row.exit_counts or ()) for row in rows)):
            shares[place, stage] = fmean(100 * sum((r.exit_counts or [])[stage : stage + 1]) / r.n_eval for r in rows)
    names = _labels(lines)
    heat_map(axes, shares, names, [str(stage + 1) for stage in range(stages)], ".0f")
    axes.set(xlabel="Stage that answers", title=f"{name}, % of examples")
