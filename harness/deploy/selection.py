"""A run's candidates, timed and judged against one request."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from harness.clock.machine import provenance
from harness.clock.measure import time_workload
from harness.clock.workload import Subject, Workload
from harness.deploy.candidates import Option, along_knob, unchanged
from harness.deploy.decision import TOO_SLOW, Decision, Judge
from harness.errors import RuntimeMismatch
from harness.options import Options
from harness.sweep.real_runs import clock_settings
from harness.sweep.stored_run import StoredRun
from reports import metrics
from reports.bounds import THIN, Comparison
from reports.errors import InputError
from reports.notes import path_notes
from reports.privacy import publishable
from reports.recommendation import Candidate, ClassDrop, Clock, Recommendation, Speed
from reports.records import Ratio, Row, in_own_units
from reports.timings import Pass, TimedModel
from reports.vectors import pack

MIN_ROWS = 8


class Request(Options):
    """What the model must do."""

    max_drop: Annotated[float, Field(ge=0, lt=100)] | None = None
    min_speedup: Annotated[float, Field(gt=1)] | None = None
    clock: Clock = "latency"


class Selection:
    """The models of one task, split and seed, and one request."""

    def __init__(self, stored: StoredRun, rows: list[Row], request: Request) -> None:
        self.config, self.request, self.split_name = stored.config, request, rows[0].split
        self.notes = [f"{row.title} evaluates itself, so it can't be timed." for row in rows if not row.exit_counts]
        self.scale = stored.results.tasks[rows[0].task].scale
        self.timed: list[TimedModel] = []
        entries = stored.entries(rows)
        # A dynamic method's targets share one model, which stands for all its knobs.
        models = {(row.method, row.model_key): row for row in reversed(rows) if row.exit_counts}
        pairs = ((row, entries[row.method, row.target]) for row in rows if row in models.values())
        self.baseline, *self.models = (Option(entry, stored.subject(row, entry)) for row, entry in pairs)
        self.experiment = self.baseline.entry.experiment
        data, self.split = self.experiment.data, self.experiment.data.scored[self.split_name]
        if data.train.fingerprint != stored.results.tasks[data.task.name].conditions.data["train"]:
            raise InputError("The training rows have changed since this run. Put them back, or repeat `bench run`.")
        unseen, distinct = data.novelty(self.split_name)
        if (usable := (unseen & distinct).sum()) < MIN_ROWS:
            raise InputError(
                f"Only {usable} scored rows are no copy of a training text or of one another. Repeat `bench run` "
                "with more: a bound of one point takes hundreds at the least."
            )
        said = self.baseline.predictions
        itself = Comparison(data.task.metric, self.split.labels, said, said, data.task.outputs, distinct)
        self.judge = Judge(itself, np.flatnonzero(unseen))

    def run(self) -> tuple[Option, Recommendation]:
        judge, request, options = self.judge, self.request, self._options()
        verdicts = {
            option: judge.objection(option.predictions, request.max_drop) * (not option.exact) for option in options
        }
        hopeful = [option for option in options if not verdicts[option]]
        timed = dict(zip(hopeful, self._time([option.subject for option in hopeful]), strict=True)) if hopeful else {}
        speeds = {option: _pass(record, request.clock).speedup for option, record in timed.items() if not record.reason}
        answers = {option: None if option.exact else option.predictions for option in speeds}
        decision = judge.decide(answers, speeds, request.max_drop, request.min_speedup)
        verdicts |= {option: f"failed: {record.reason}" for option, record in timed.items()} | decision.verdicts
        chosen = decision.chosen or self.baseline
        records = {
            option: option.record(self.baseline, self.config).model_copy(
                update={
                    "speedup": speeds.get(option),
                    "choosing_drop": judge.compare(option.predictions, judge.choosing).value,
                    "drop": decision.drops.get(option),
                    "verdict": verdicts.get(option, "recommended"),
                }
            )
            for option in dict.fromkeys([*options, chosen])
        }
        seen, final = judge.compare(chosen.predictions, judge.certifying), self._speeds(chosen)
        needed = self._rows_needed(decision, records)
        recommendation = Recommendation(
            task=self.experiment.data.task.name,
            split=self.split_name,
            seed=self.experiment.seed,
            metric=seen.metric,
            **request.model_dump(),
            met=decision.chosen is not None,
            chosen=records[chosen],
            baseline_score=metrics.score(seen.metric, seen.labels, seen.baseline),
            score=metrics.score(seen.metric, seen.labels, seen.candidate),
            speeds=final,
            classes=[
                ClassDrop(
                    label=label,
                    rows=members.sum(),
                    baseline=100 * np.mean(seen.baseline[members] == index),
                    chosen=100 * np.mean(seen.candidate[members] == index),
                )
                for index, label in enumerate(self.experiment.data.task.labels)
                if (members := seen.labels == index).any()
            ],
            candidates=list(records.values()),
            rows=self._counts(),
            rows_needed=needed,
            notes=[*self.notes, *self._method_notes(final[request.clock].over_baseline, decision)],
            predictions=pack(in_own_units(chosen.predictions, self.scale)),
            hardware=self.experiment.device.hardware,
            provenance=provenance(self.config.runtime),
        )
        return chosen, publishable(recommendation)

    def _options(self) -> list[Option]:
        judge, request = self.judge, self.request

        def hopeful(option: Option) -> bool:
            return judge.compare(option.predictions, judge.choosing).value <= (request.max_drop or 0)

        knobs = (along_knob(m, self.baseline, judge.choosing, request.min_speedup, hopeful) for m in self.models)
        return [*unchanged(self.baseline, self.split.inputs, self.config), *(o for found in knobs for o in found)]

    def _time(self, subjects: list[Subject], first: Subject | None = None) -> list[TimedModel]:
        """Each subject's record from a timing against the first, which is by default the baseline."""
        first = first or self.baseline.subject
        workload = Workload(
            task=self.experiment.data.task.name,
            split=self.split_name,
            seed=self.experiment.seed,
            inputs=self.split.inputs,
            ids=self.split.ids,
            subjects=[replace(first, method="first"), *subjects],
        )
        records = time_workload(workload, clock_settings(self.config))
        if failed := [record.reason for record in records if record.method == "first" and record.reason]:
            raise RuntimeMismatch(f"{first.title} failed on the clock. {failed[0]}")
        self.timed += records
        return [record for record in records if record.method != "first"]

    def _speeds(self, chosen: Option) -> dict[Clock, Speed]:
        """From a new timing, led by the chosen model so that both ratios are paired with it."""
        plain = replace(self.baseline.subject, title="Plain transformers", runtime="transformers", precision="fp32")
        others = self._time([self.baseline.subject] * (chosen is not self.baseline) + [plain], chosen.subject)
        if failed := [record for record in others if record.reason]:
            raise RuntimeMismatch(f"{failed[0].title} failed on the clock. {failed[0].reason}")
        speeds: dict[Clock, Speed] = {}
        for clock in ("latency", "throughput"):
            *baseline, transformers = (_pass(record, clock) for record in others)
            speeds[clock] = Speed(
                milliseconds=1000 * transformers.speedup.value / transformers.throughput_per_s,
                over_baseline=baseline[0].speedup.inverse if baseline else Ratio(value=1, low=1, high=1),
                over_transformers=transformers.speedup.inverse,
            )
        return speeds

    def _counts(self) -> dict[str, int]:
        return {
            "choosing": len(self.judge.choosing),
            "certifying": len(self.judge.certifying),
            "seen": len(self.split) - len(self.judge.rows),
            "repeats": int((~self.judge.distinct[self.judge.certifying]).sum()),
            "available": self.experiment.data.available[self.split_name.partition("+")[0]],
        }

    def _rows_needed(self, decision: Decision[Option], records: dict[Option, Candidate]) -> int | None:
        """For the candidate at which the tests stopped, or else the nearest. It adds the note that says so."""
        limit = self.request.max_drop
        if limit is None:
            return None
        stopped = [option for option, drop in decision.drops.items() if drop.bound > limit]
        if stopped:
            note = f"{records[(option := stopped[0])].name} could not be certified."
        elif decision.drops:
            return None
        elif slow := [o for o in records if records[o].verdict == TOO_SLOW and not o.exact and not decision.chosen]:
            option = min(slow, key=lambda option: records[option].choosing_drop or 0)
            note = f"{records[option].name} is near in score, but was not shown to be fast enough."
        else:
            self.notes.append("No other candidate is both faster and near enough in score: more rows won't help.")
            return None
        if self.judge.compare(option.predictions, self.judge.rows).shown_worse_than(limit):
            self.notes.append(f"{records[option].name} is the nearest, and loses too much: more rows won't help.")
            return None
        needed, supposed = self.judge.rows_needed(option.predictions, limit)
        if needed:
            note += (
                f" If its true drop is {supposed:.2g} points, about {needed:,} scored rows would do (an 80% chance)."
            )
        if (available := self._counts()["available"]) > len(self.split):
            note += (
                f" The run scored {len(self.split):,} of {available:,} rows: repeat it with a larger --max-eval, which "
                "trains nothing."
            )
        self.notes.append(note)
        return needed

    def _method_notes(self, speedup: Ratio, decision: Decision[Option]) -> list[str]:
        counts, config, least = self._counts(), self.config, self.request.min_speedup or 1
        notes = [f"Timed again, it fell short of {least:g}x."] * (decision.chosen is not None and speedup.value < least)
        notes += ["The baseline itself has collapsed: one class takes nearly all its predictions."] * metrics.collapsed(
            self.split.labels, self.baseline.predictions
        )
        sizes = (
            self.judge.baseline.on(self.judge.certifying).sizes if self.experiment.data.task.labels else np.array([])
        )
        if self.judge.baseline.metric == "macro-f1" and (thin := (sizes < THIN).sum()):
            notes.append(f"Classes with under {THIN} certifying rows widen macro-F1's bound: there are {thin}.")
        copies = f" {counts['seen']:,} copies of a training text were left out." * bool(counts["seen"])
        copies += f" The bound holds with and without the {counts['repeats']:,} repeats." * bool(counts["repeats"])
        return [
            *notes,
            f"Seed {self.experiment.seed}, split {self.split_name}. Chosen on {counts['choosing']:,} rows. "
            f"The score and the bound are from {counts['certifying']:,} others.{copies}",
            f"Timed on {self.experiment.device.hardware}, without tokenising, with 95% intervals. The baseline runs on "
            f"{config.runtime} in {config.precision}; plain transformers is that same baseline in fp32, on batches "
            "sorted by length.",
            *path_notes([(record.title, record) for record in self.timed]),
        ]


def _pass(record: TimedModel, clock: Clock) -> Pass:
    return record.passes[0 if clock == "latency" else -1]
