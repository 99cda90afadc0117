"""What `bench recommend` found, and how it is told."""

import shlex
from collections.abc import Sequence
from typing import Literal

from reports.bounds import Drop
from reports.markup import ABSENT, Group, Table, figure, shown, written
from reports.metrics import METRICS, Metric
from reports.records import Provenance, Ratio, Record, Versioned, is_fixed

Clock = Literal["latency", "throughput"]
CLOCKS = {"latency": "at batch 1", "throughput": "in batches"}


class Candidate(Record):
    """A model at one knob, on one runtime and in one precision."""

    method: str
    title: str
    target: float
    """Of the run's row that has the model."""
    knob_name: str | None
    knob: float | None
    runtime: str
    precision: str
    speedup_flops: float
    speedup: Ratio | None = None
    """On the clock that was asked for, in the timing of all candidates."""
    choosing_drop: float | None = None
    drop: Drop | None = None
    """On the certifying rows, if it was tested there."""
    verdict: str = ""

    @property
    def name(self) -> str:
        if self.method == "baseline":
            return f"{self.title} ({self.runtime}, {self.precision})"
        if is_fixed(self.method, self.target):
            return self.title
        if self.knob is None:
            return f"{self.title}, of the {self.target:g}x row"
        return f"{self.title} with {self.knob_name} {self.knob:.6g}"


class Speed(Record):
    """The chosen model on one clock, in a timing of its own."""

    milliseconds: float
    """Per example."""
    over_baseline: Ratio
    over_transformers: Ratio


class ClassDrop(Record):
    """One class's recall on the certifying rows, in percent."""

    label: str
    rows: int
    baseline: float
    chosen: float

    @property
    def drop(self) -> float:
        return self.baseline - self.chosen


class Estimate(Record):
    """A faster candidate that is not certified, with its drop on the scored rows."""

    candidate: Candidate
    drop: float
    low: float
    high: float
    """With `low`, its 95% interval, which makes no allowance for its having been picked on those rows."""
    rows: int


class Recommendation(Versioned):
    """The model to deploy, and the evidence."""

    format_version: int = 2
    task: str
    split: str
    seed: int
    metric: Metric
    max_drop: float | None
    min_speedup: float | None
    clock: Clock
    met: bool
    """Whether something faster than the run's baseline meets the request. If not, `chosen` is that baseline."""
    chosen: Candidate
    baseline_score: float
    score: float
    """Like `baseline_score`, on the certifying rows."""
    speeds: dict[Clock, Speed]
    classes: list[ClassDrop]
    candidates: list[Candidate]
    rows: dict[str, int]
    """`choosing` and the `holdout` among those, `certifying` and their `repeats`, `seen` in training, `available`."""
    rows_needed: int | None = None
    """About how many scored rows would certify a model that could not be."""
    estimate: Estimate | None = None
    """The best guess, where nothing is certified or something much faster seems to be within the limit."""
    notes: list[str]
    predictions: str
    """The chosen model's, on every scored row, packed."""
    hardware: str
    provenance: Provenance

    def describe(self, form: str = "terminal", run: Sequence[str] = ("RUN",)) -> str:
        """As `terminal`, `markdown` or `latex` text. `run` has the words that name the run in a command."""
        return written([self.answer(), *self._uncertified(run), *self.by_class(), self._candidates()], form)

    def answer(self) -> Table:
        lines = [
            [f"Score, {METRICS[self.metric]} in %", f"{self.score:.2f}; the baseline has {self.baseline_score:.2f}"],
            ["Drop, in points", self._drop()],
            *self._evidence(),
        ]
        for clock, speed in self.speeds.items():
            gains = f"{_times(speed.over_baseline)} the run's baseline"
            gains += f", {_times(speed.over_transformers)} that in plain transformers"
            lines.append([f"Speed {CLOCKS[clock]}", f"{figure(speed.milliseconds)} ms an example; {gains}"])
        verdict = "Recommended:" if self.met else "Keep the baseline, as nothing faster is shown to meet the request:"
        notes = [self._request(), *self._assumption(), *self.notes]
        return Table(f"{verdict} {self.chosen.name}", ["", self.task], [Group.plain("", lines)], notes)

    def _drop(self) -> str:
        drop = self.chosen.drop
        if drop is None:
            return "none: the model is unchanged"
        # The tests in turn protect the limit. The last passer's own bound was picked by looking, and is a little low.
        bound = drop.bound if self.max_drop is None else self.max_drop
        return f"{drop.value:z.2f}; at most {bound:z.2f} at 95% confidence"

    def _evidence(self) -> list[list[str]]:
        drop = self.chosen.drop
        if drop is None:
            return []
        labels = f"the labels of {self.rows['certifying']:,} scored rows"
        if drop.from_labels is None:
            return [["The bound rests on", labels]]
        return [
            ["The bound rests on", f"{labels}, and agreement with the baseline on {drop.unlabelled:,} unlabelled ones"],
            ["Its test's bound", f"{drop.bound:z.2f}; from the labels alone it would be {drop.from_labels:z.2f}"],
        ]

    def _assumption(self) -> list[str]:
        if not any(candidate.drop and candidate.drop.unlabelled for candidate in self.candidates):
            return []
        return [
            "The bounds assume that the unlabelled rows are from the same source as the scored ones, and that no model "
            "was trained on them. No difference showed, but a slight one would not."
        ]

    def _uncertified(self, run: Sequence[str]) -> list[Table]:
        """One table, or none."""
        if self.estimate is None:
            return []
        estimate, candidate = self.estimate, self.estimate.candidate
        drop = f"about {estimate.drop:z.2f} [{estimate.low:z.2f}, {estimate.high:z.2f}], on {estimate.rows:,} rows"
        lines = [["Drop, in points", drop]]
        if candidate.speedup:
            lines.append([f"Speed {CLOCKS[self.clock]}", f"{_times(candidate.speedup)} the run's baseline"])
        lines.append(["To export it anyway", self._export_command(candidate, run)])
        notes = [
            f"It may lose more than the {self.max_drop:g} that you allow. It was picked by these very figures, so they "
            "and their 95% intervals flatter it.",
            f"To serve it as it was timed, give --runtime {candidate.runtime} --precision {candidate.precision}.",
        ]
        caption = f"Not certified, only the best estimate: {candidate.name}"
        return [Table(caption, ["", self.task], [Group.plain("", lines)], notes)]

    def _export_command(self, candidate: Candidate, run: Sequence[str]) -> str:
        words = ["bench", "export", *run, "uncertified", "--method", candidate.method]
        words += ["--target", repr(candidate.target)]
        if candidate.knob is not None:
            words += ["--knob", repr(candidate.knob)]  # every digit, as a threshold lies between two rows' values
        if candidate.runtime == "onnx":
            words.append("--onnx")
        return shlex.join([*words, "--task", self.task, "--split", self.split, "--seed", str(self.seed)])

    def _request(self) -> str:
        asked = []
        if self.max_drop is not None:
            asked.append(f"a drop of at most {self.max_drop:g} in {METRICS[self.metric]}")
        if self.min_speedup:
            asked.append(f"a speed-up of at least {self.min_speedup:g}x")
        return f"The request was {' and '.join(asked)}, by the clock {CLOCKS[self.clock]}."

    def by_class(self) -> list[Table]:
        """One table; for regression, none."""
        if not self.classes:
            return []
        lines = [
            [one.label, f"{one.rows:,}", f"{one.baseline:.1f}", f"{one.chosen:.1f}", f"{one.drop:z.1f}"]
            for one in sorted(self.classes, key=lambda one: -one.drop)
        ]
        header = ["Class", "Rows", "Baseline", "Recommended", "Drop"]
        note = "The bound is not on any one class."
        return [Table("Recall by class, in percent", header, [Group.plain("", lines)], [note])]

    def _candidates(self) -> Table:
        lines = [
            [
                candidate.name,
                f"{candidate.speedup_flops:.2f}x",
                _times(candidate.speedup) if candidate.speedup else ABSENT,
                shown(candidate.choosing_drop, "z.2f"),
                f"{candidate.drop.bound:z.2f} at {1 - candidate.drop.risk:.0%}" if candidate.drop else ABSENT,
                candidate.verdict,
            ]
            for candidate in self.candidates
        ]
        header = [
            "Candidate",
            "FLOPs",
            f"Clock {CLOCKS[self.clock]}",
            "Drop when choosing",
            "Its test's bound",
            "Verdict",
        ]
        note = (
            "Drops and bounds are in points. The best of many figures flatters. So the first table's speed-ups are "
            "from a new timing, and after several tests it is the limit that is certified, not the last bound."
        )
        notes = [note]
        if self.rows.get("holdout"):
            notes.append("The choosing rows are the holdout, which flatters the models that were fitted to it.")
        return Table("Candidates", header, [Group.plain("", lines)], notes)


def _times(ratio: Ratio) -> str:
    return f"{ratio.value:.2f}x [{ratio.low:.2f}, {ratio.high:.2f}]"
