"""The gate: whether a run is worse than an earlier one, by more than a tolerance and by more than chance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from reports.errors import InputError
from reports.grid import Column, Grid, Line, mean
from reports.merge import merge
from reports.records import Ratio, Results, Row, at_target
from reports.uncertainty import LEVEL, Estimate, Scores, holm

Kind = Literal["row", "target", "flops", "score", "latency", "throughput"]
CLOCKS: tuple[Kind, ...] = ("latency", "throughput")
FAMILIES = (("score",), CLOCKS)
"""Each is Holm-corrected by itself, and they share the level equally."""
LIKE_CLOCKS = ("hardware", "precision", "batch_size")
UNLIKE_WORK = 1 / 3
"""A busy machine slows a model and a bare product unequally, so their ratio moves from run to run by about this share
of the clock's noise, beyond its interval. Measured over eleven runs on two shared cores."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One comparison of one row."""

    column: str
    line: str
    kind: Kind
    text: str
    exceeds: bool
    """Whether it is worse by more than the tolerance."""
    p_value: float | None = None
    """One-sided and corrected, for what is subject to chance."""

    @property
    def regressed(self) -> bool:
        return self.exceeds and (self.p_value is None or self.p_value < LEVEL / len(FAMILIES))


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What `bench check` found."""

    findings: list[Finding]
    clocks_left_out: list[str]
    """Why, for each place where they were."""
    notes: list[str]

    @property
    def regressions(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.regressed]

    @property
    def passed(self) -> bool:
        return not self.regressions


def compare(
    before: Results, after: Results, *, score_points: float, clock_percent: float, flops_percent: float
) -> Verdict:
    """Compare every row of `before` with its like in `after`, over the seeds at which it has a score.

    Raises:
        InputError: Where nothing can be compared, or a task that both have was scored on other data.
    """
    old, new = (Grid(merge({"run": run})) for run in (before, after))
    _require_common_ground(before, after)
    findings, left_out = list(_failures(new)), []
    for column in old.columns:
        name, unlike = old.names[column], _unlike_clocks(before, after, column[0])
        for line in old.lines:
            if not (was := [row for row in old.rows(line, column) if row.score is not None]):
                continue
            twin = next(
                (other for other in new.lines if (other.method, other.target) == (line.method, line.target)), line
            )
            now = [row for row in new.rows(twin, column) if row.seed in {earlier.seed for earlier in was}]
            judged: list[tuple[Kind, str, bool, float | None]] = []
            if any(row.status == "failed" for row in now):
                continue
            if len(now) < len(was) or mean(now, "score") is None:
                why = next(
                    (f"declined: {row.reason}" for row in now if row.score is None), "not in this run, at every seed"
                )
                judged.append(("row", f"vanished ({why})", True, None))
            else:
                drop = _joined(old, line, column, was) - _joined(new, twin, column, now)
                judged += [_target(was, now), _flops(was, now, flops_percent), _score(was, drop, score_points)]
                if unlike or not all(_ratio(row, clock) for row in was + now for clock in CLOCKS):
                    left_out.append(f"{name}: {unlike or 'some rows were not timed in both runs'}")
                else:
                    judged += [_clock(was, now, clock, clock_percent) for clock in CLOCKS]
            findings += [
                Finding(column=name, line=_name(line), kind=kind, text=text, exceeds=exceeds, p_value=p_value)
                for kind, text, exceeds, p_value in judged
            ]
    limits = f"{score_points:g} in score, {clock_percent:g}% on the clock, {flops_percent:g}% in FLOPs"
    notes = [f"Tolerances: {limits}.", *_new_rows(before, after)]
    return Verdict(findings=_corrected(findings), clocks_left_out=list(dict.fromkeys(left_out)), notes=notes)


def _name(line: Line) -> str:
    return at_target(line.title, line.method, line.target)


def _require_common_ground(before: Results, after: Results) -> None:
    scored = {(row.task, row.split, row.seed) for row in before.rows if row.score is not None}
    if not scored & {(row.task, row.split, row.seed) for row in after.rows}:
        raise InputError("Nothing to compare: the earlier run has no score at a task and seed of the later one.")
    for task in sorted(before.tasks.keys() & after.tasks.keys()):
        one, other = before.tasks[task], after.tasks[task]
        same = {
            "scored rows": all(one.conditions.data.get(s) == other.conditions.data.get(s) for s in one.gold),
            "metric": one.metric == other.metric,
            "--match": one.conditions.match == other.conditions.match,
        }
        if differing := [name for name, equal in same.items() if not equal]:
            raise InputError(
                f"Nothing to compare on {one.title}: the runs differ in their {' and '.join(differing)}. "
                "Run with the earlier run's data and settings, or make a new baseline."
            )


def _unlike_clocks(before: Results, after: Results, task: str) -> str:
    one, other = (dict(run.tasks.get(task, before.tasks[task]).conditions) for run in (before, after))
    return "; ".join(
        f"{key} differs ({one[key]} against {other[key]})" for key in LIKE_CLOCKS if one[key] != other[key]
    )


def _failures(new: Grid) -> Iterator[Finding]:
    for (line, column), rows in new.places.items():
        if reasons := [row.reason for row in rows if row.status == "failed"]:
            text = f"failed ({reasons[0]})"
            yield Finding(column=new.names[column], line=_name(line), kind="row", text=text, exceeds=True)


def _new_rows(before: Results, after: Results) -> list[str]:
    old, new = (
        {(r.task, r.split, r.method, r.target, r.seed) for r in run.rows if r.score is not None}
        for run in (before, after)
    )
    return [f"Rows with no score in the earlier run, and so not compared: {len(new - old)}."] * bool(new - old)


def _joined(grid: Grid, line: Line, column: Column, rows: list[Row]) -> Scores:
    return Scores.join([grid.by_seed[line, column, row.seed] for row in rows])


def _target(was: list[Row], now: list[Row]) -> tuple[Kind, str, bool, None]:
    lost = [b.reason for a, b in zip(was, now, strict=True) if (a.status, b.status) == ("ok", "missed")]
    return "target", f"no longer met: {lost[0]}" if lost else "met wherever it was", bool(lost), None


def _flops(was: list[Row], now: list[Row], percent: float) -> tuple[Kind, str, bool, None]:
    rise = (mean(now, "mean_flops") or 0) / (mean(was, "mean_flops") or 1) - 1
    return "flops", f"{rise:+z.1%} per example", rise > percent / 100, None


def _score(was: list[Row], drop: Scores, points: float) -> tuple[Kind, str, bool, float]:
    # Both runs have the same seeds, so those are no sample.
    estimate, earlier = drop.over_examples(), mean(was, "score") or 0
    low, high = estimate.interval
    text = f"{earlier:.1f} to {earlier - estimate.value:.1f}: {-estimate.value:+z.1f} [{-high:+z.1f}, {-low:+z.1f}]"
    return "score", text, round(estimate.value, 9) > points, estimate.p_positive


def _ratio(row: Row, clock: str) -> Ratio | None:
    """A method's speed over the baseline's, and the baseline's over the matrix product's."""
    if row.kind == "baseline":
        return row.matmul_ratios.get(clock)
    value, low, high = (getattr(row, f"speedup_{clock}{part}") for part in ("", "_low", "_high"))
    return Ratio(value=value, low=low, high=high) if value and low and high else None


def _clock(was: list[Row], now: list[Row], clock: Kind, percent: float) -> tuple[Kind, str, bool, float]:
    old, new = ([ratio for row in rows if (ratio := _ratio(row, clock))] for rows in (was, now))
    slowing = fmean(math.log(r.value) for r in old) - fmean(math.log(r.value) for r in new)
    # An interval spans at least 1.96 standard errors each way, so this errs on the wide side.
    errors = [math.log(ratio.high / ratio.low) / (2 * 1.96) for ratio in old + new]
    errors += [UNLIKE_WORK * (row.clock_noise or 0) for row in was + now if row.kind == "baseline"]
    estimate = Estimate(slowing, math.hypot(*errors) / len(old))
    rise, low, high = map(math.expm1, (slowing, *estimate.interval))
    against = "a fixed matrix product" if was[0].kind == "baseline" else "the baseline"
    text = f"{rise:+z.0%} [{low:+z.0%}, {high:+z.0%}] in time, against {against}"
    return clock, text, rise > percent / 100, estimate.p_positive


def _corrected(findings: list[Finding]) -> list[Finding]:
    adjusted: dict[int, float] = {}
    for family in FAMILIES:
        raw = {at: f.p_value for at, f in enumerate(findings) if f.kind in family and f.p_value is not None}
        adjusted |= zip(raw, holm(list(raw.values())), strict=True)
    return [replace(finding, p_value=adjusted.get(at)) for at, finding in enumerate(findings)]
