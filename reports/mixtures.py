"""Beside each row that mixes two whole settings of a knob, what each of those gives alone."""

import math

from reports.grid import grid_of
from reports.markup import ABSENT, Group, Table, times
from reports.merge import Merged
from reports.records import Curve, Row

NOTE = "Each cell is a setting: its score (its counted speed-up). The whole settings are the authors' method."


def mixture_tables(merged: Merged) -> list[Table]:
    """One table, if any row is mixed."""
    curves = {(c.task, c.split, c.method, c.seed): c for c in merged.curves if c.mixed_between}
    lines: dict[str, list[list[str]]] = {}
    for row in merged.rows:
        curve = curves.get((row.task, row.split, row.method, row.seed))
        if curve and row.knob is not None and row.score is not None:
            lines.setdefault(grid_of(merged).names[row.task, row.split], []).append(_cells(row, curve, row.knob))
    header = ["Method", "Target", "Seed", "The setting below", "Mixed", "The setting above"]
    groups = [Group.plain(name, cells) for name, cells in lines.items()]
    return [Table("The whole settings beside each mixed one", header, groups, [NOTE])] if groups else []


def _cells(row: Row, curve: Curve, knob: float) -> list[str]:
    speedup = "speedup_layers" if row.match == "layers" else "speedup_flops"  # a curve has no times

    def alone(setting: int) -> str:
        if setting not in curve.knob:
            return ABSENT
        at = curve.knob.index(setting)
        return f"{setting}: {curve.score[at]:.1f} ({times(getattr(curve, speedup)[at])})"

    mixed = f"{knob:.2f}: {row.score:.1f} ({times(getattr(row, speedup))})"
    return [row.title, f"{row.target:g}x", str(row.seed), alone(math.floor(knob)), mixed, alone(math.ceil(knob))]
