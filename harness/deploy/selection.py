"""A run's candidates, timed and judged against one request."""

from dataclasses import replace
from itertools import takewhile
from typing import Annotated

import numpy as np
from pydantic import Field

from harness.clock.machine import provenance
from harness.clock.measure import time_workload
from harness.clock.workload import Subject, Workload
from harness.deploy.candidates import Option, along_knob, as_served, unchanged
from harness.deploy.decision import TOO_SLOW, Decision
from harness.deploy.samples import Samples
from harness.device import Device
from harness.errors import RuntimeMismatch
from harness.options import Options
from harness.sweep.real_runs import clock_settings
from harness.sweep.stored_run import StoredRun
from harness.tasks.task import Inputs, Task
from reports import metrics
from reports.bounds import THIN, Comparison
from reports.errors import InputError
from reports.notes import UNLEVEL, path_notes
from reports.privacy import publishable
from reports.recommendation import Candidate, ClassDrop, Clock, Estimate, Recommendation, Speed
from reports.records import Ratio, Row, in_own_units
from reports.timings import Pass, TimedModel
from reports.vectors import pack


class Request(Options):
    """What the model must do."""

    max_drop: Annotated[float, Field(ge=0, lt=100)] | None = None
    min_speedup: Annotated[float, Field(gt=1)] | None = None
    clock: Clock = "latency"
    onnx: bool = Field(default=False, exclude=True)
    """Whether it will be exported as ONNX."""


class Selection:
    """The models of one task, split and seed, and one request."""

    def __init__(
        self, stored: StoredRun, rows: list[Row], request: Request, device: Device, unlabelled: Inputs | None
    ) -> None:
        """The baseline's row is the first."""
        self.config, self.request, self.device = stored.config, request, device
        self.split_name, self.seed = rows[0].split, rows[0].seed
        record = stored.results.tasks[rows[0].task]
        self.scale, self.opaque_baseline = record.scale, record.conditions.opaque_baseline
        self.notes = [f"{row.title} evaluates itself, so it can't be timed." for row in rows if not row.exit_counts]
        self.timed: list[TimedModel] = []
        self.data = stored.data(rows[0].task)
        self.split = self.data.scored[self.split_name]
        if self.data.train.fingerprint != record.conditions.data["train"]:
            raise InputError("The training rows have changed since this run. Put them back, or repeat `bench run`.")
        self.baseline, *self.models = (Option(row, stored.subject(row)) for row in _one_for_each_model(rows))
        self.samples = Samples(stored, self.baseline, device, unlabelled)
        self.judge = self.samples.judge

    def run(self) -> tuple[Option, Recommendation]:
        decision, records = self._decide()
        chosen = decision.chosen or self.baseline
        certified = self.judge.compare(self.samples.answers(chosen), self.judge.certifying)
        speeds = self._speeds(chosen)
        rows_needed = self._rows_needed(decision, records)
        recommendation = Recommendation(
            task=self.data.task.name,
            split=self.split_name,
            seed=self.seed,
            metric=certified.metric,
            **self.request.model_dump(),
            met=decision.chosen is not None,
            chosen=records[chosen],
            baseline_score=metrics.score(certified.metric, certified.labels, certified.baseline),
            score=metrics.score(certified.metric, certified.labels, certified.candidate),
            speeds=speeds,
            classes=_class_drops(self.data.task, certified),
            candidates=list(records.values()),
            rows=self._counts(),
            rows_needed=rows_needed,
            estimate=self._estimate(decision, records),
            notes=[
                *self.notes,
                *self.samples.notes,
                *self._warnings(speeds[self.request.clock].over_baseline, decision),
                *self._footnotes(),
            ],
            predictions=pack(in_own_units(chosen.predictions, self.scale)),
            hardware=self.device.hardware,
            provenance=provenance(self.config.runtime),
        )
        return chosen, publishable(recommendation)

    def _decide(self) -> tuple[Decision[Option], dict[Option, Candidate]]:
        """Time the candidates that have a chance. Gives the decision, and what became of each."""
        judge, request, options = self.judge, self.request, self._options()
        said = {option: self.samples.answers(option) for option in options if not option.exact}
        verdicts = {option: judge.objection(answers, request.max_drop) for option, answers in said.items()}
        hopeful = [option for option in options if not verdicts.get(option)]
        timed = self._time([option.subject for option in hopeful]) if hopeful else []
        speeds = {}
        for option, record in zip(hopeful, timed, strict=True):
            if record.reason:
                verdicts[option] = f"failed: {record.reason}"
            else:
                speeds[option] = _pass(record, request.clock).speedup
        answers = {option: said.get(option) for option in speeds}
        decision = judge.decide(answers, speeds, request.max_drop, request.min_speedup, self.samples.agreement)
        verdicts |= decision.verdicts
        if decision.chosen is None:
            options.append(self.baseline)
            verdicts[self.baseline] = "recommended"
        records = {}
        for option in options:
            found = {
                "speedup": speeds.get(option),
                "choosing_drop": self.samples.on_choosing(option).value,
                "drop": decision.drops.get(option),
                "verdict": verdicts.get(option, ""),
            }
            records[option] = option.record(self.baseline, self.config).model_copy(update=found)
        return decision, records

    def _options(self) -> list[Option]:
        options = list(unchanged(self.baseline, self.split.inputs, self.config, self.device))
        if self.opaque_baseline:  # every runtime runs it alike
            options = [option for option in options if not option.exact]
        options = [option for option in options if not self.samples.overflows(option)]
        samples, limits = self.samples, self.request.model_dump(include={"max_drop", "min_speedup"})
        baseline_flops = samples.choosing_trace(self.baseline).flops[-1]
        for stored in self.models:
            model = as_served(stored, self.split.inputs, self.config, self.device, onnx=self.request.onnx)
            options += along_knob(model, samples.choosing_trace(model), baseline_flops, samples.on_choosing, **limits)
        return options

    def _estimate(self, decision: Decision[Option], records: dict[Option, Candidate]) -> Estimate | None:
        if self.request.max_drop is None:
            return None
        speeds = {option: record.speedup for option, record in records.items() if record.speedup}
        said = {option: self.samples.answers(option) for option in speeds if not option.exact}
        option = self.judge.best_guess(said, speeds, decision, self.request.max_drop)
        if option is None:
            return None
        seen = self.judge.compare(said[option], self.judge.rows)
        low, high = seen.interval
        return Estimate(candidate=records[option], drop=seen.value, low=low, high=high, rows=len(seen.labels))

    def _time(self, subjects: list[Subject], first: Subject | None = None) -> list[TimedModel]:
        """Each subject's record from a timing against the first, which is by default the baseline."""
        first = first or self.baseline.subject
        workload = Workload(
            task=self.data.task.name,
            split=self.split_name,
            seed=self.seed,
            inputs=self.split.inputs,
            ids=self.split.ids,
            subjects=[replace(first, method="first"), *subjects],
            from_text=True,
        )
        records = time_workload(workload, clock_settings(self.config))
        _require_success([record for record in records if record.method == "first"])
        self.timed += records
        return [record for record in records if record.method != "first"]

    def _speeds(self, chosen: Option) -> dict[Clock, Speed]:
        """From a new timing, led by the chosen model so that both ratios are paired with it."""
        plain = replace(self.baseline.subject, title="Plain transformers", runtime="transformers", precision="fp32")
        others = [plain] if chosen is self.baseline else [self.baseline.subject, plain]
        records = self._time(others, chosen.subject)
        _require_success(records)
        speeds: dict[Clock, Speed] = {}
        for clock in ("latency", "throughput"):
            over_baseline = Ratio(value=1, low=1, high=1)
            if chosen is not self.baseline:
                over_baseline = _pass(records[0], clock).speedup.inverse
            transformers = _pass(records[-1], clock)
            speeds[clock] = Speed(
                milliseconds=1000 * transformers.speedup.value / transformers.throughput_per_s,
                over_baseline=over_baseline,
                over_transformers=transformers.speedup.inverse,
            )
        return speeds

    def _counts(self) -> dict[str, int]:
        return {
            "choosing": len(self.judge.choosing),
            "holdout": self.judge.holdout,
            "certifying": len(self.judge.certifying),
            "seen": len(self.split) - len(self.judge.rows),
            "repeats": int((~self.judge.distinct[self.judge.certifying]).sum()),
            "available": self.data.available[self.split_name.partition("+")[0]],
        }

    def _rows_needed(self, decision: Decision[Option], records: dict[Option, Candidate]) -> int | None:
        """For the first that failed after the chosen one, or else the nearest. It adds the note that says so."""
        limit = self.request.max_drop
        if limit is None:
            return None
        stopped = list(takewhile(lambda option: option is not decision.chosen, reversed(decision.drops)))
        slow = [option for option, record in records.items() if record.verdict == TOO_SLOW and not option.exact]
        if stopped:
            option = stopped[-1]
            note = f"{records[option].name} could not be certified."
        elif decision.drops:
            return None
        elif slow and not decision.chosen:
            option = min(slow, key=lambda option: records[option].choosing_drop or 0)
            note = f"{records[option].name} is near in score, but was not shown to be fast enough."
        else:
            self.notes.append("No other candidate is both faster and near enough in score: more rows won't help.")
            return None
        seen = self.judge.compare(self.samples.answers(option), self.judge.rows)
        if seen.shown_worse_than(limit):
            self.notes.append(f"{records[option].name} is the nearest, and loses too much: more rows won't help.")
            return None
        needed, supposed = self.judge.rows_needed(self.samples.answers(option), limit)
        if needed:
            note += (
                f" If its true drop is {supposed:.2g} points, about {needed:,} scored rows would do (an 80% chance)."
            )
        available = self._counts()["available"]
        if available > len(self.split):
            note += (
                f" The run scored {len(self.split):,} of {available:,} rows: repeat it with a larger --max-eval, which "
                "trains nothing."
            )
        if stopped and seen.is_accuracy and not self.samples.unlabelled:
            differing = 100 * np.mean(seen.candidate != seen.baseline)
            if differing < limit:
                note += (
                    f" It differs from the baseline on {differing:.2g}% of the rows, so --unlabelled ones may do too."
                )
        self.notes.append(note)
        return needed

    def _warnings(self, speedup: Ratio, decision: Decision[Option]) -> list[str]:
        notes, least = [], self.request.min_speedup or 1
        if decision.chosen is not None and speedup.value < least:
            notes.append(f"Timed again, it fell short of {least:g}x.")
        if metrics.collapsed(self.split.labels, self.baseline.predictions):
            notes.append("The baseline itself has collapsed: one answer takes nearly all its predictions.")
        if thin := len(self.judge.baseline.on(self.judge.certifying).thin_classes):
            notes.append(f"Classes with under {THIN} certifying rows widen macro-F1's bound: there are {thin}.")
        return notes

    def _footnotes(self) -> list[str]:
        """Notes on how the figures were made."""
        counts = self._counts()
        rows = (
            f"Seed {self.seed}, split {self.split_name}. Chosen on {counts['choosing']:,} rows. "
            f"The score and the bound are from {counts['certifying']:,} others."
        )
        if counts["seen"]:
            rows += f" {counts['seen']:,} copies of a training text were left out."
        if counts["repeats"]:
            rows += f" The bound holds with and without the {counts['repeats']:,} repeats."
        runtime = "transformers" if self.opaque_baseline else self.config.runtime
        clock = (
            f"Timed on {self.device.hardware}, from text to label, with 95% intervals. The baseline runs on "
            f"{runtime} in {self.config.precision}; plain transformers is that same baseline in fp32, on "
            "batches sorted by length."
        )
        unlevel = [UNLEVEL.format(self.config.runtime)] if self.opaque_baseline else []
        if self.device.where.type == "cpu":
            clock += " Candidates run as their exports will, so the speed-up of one on onnx includes that graph's gain."
        return [rows, clock, *unlevel, *path_notes([(record.title, record) for record in self.timed])]


def _one_for_each_model(rows: list[Row]) -> list[Row]:
    """A dynamic method's targets share one model, which stands for all its knobs."""
    first_rows: dict[tuple[str, str | None], Row] = {}
    for row in rows:
        if row.exit_counts:
            first_rows.setdefault((row.method, row.model_key), row)
    return list(first_rows.values())


def _class_drops(task: Task, seen: Comparison) -> list[ClassDrop]:
    def has(answers: np.ndarray, index: int) -> np.ndarray:
        return answers[:, index] if task.several_labels else answers == index

    drops = []
    for index, label in enumerate(task.labels):
        members = has(seen.labels, index)
        if members.any():
            baseline = 100 * np.mean(has(seen.baseline, index)[members])
            chosen = 100 * np.mean(has(seen.candidate, index)[members])
            drops.append(ClassDrop(label=label, rows=members.sum(), baseline=baseline, chosen=chosen))
    return drops


def _require_success(records: list[TimedModel]) -> None:
    for record in records:
        if record.reason:
            raise RuntimeMismatch(f"{record.title} failed on the clock. {record.reason}")


def _pass(record: TimedModel, clock: Clock) -> Pass:
    return record.passes[0 if clock == "latency" else -1]
