"""What `results.json` holds. Every table can be made from these records alone."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, model_validator

from reports.metrics import Metric
from reports.migrations import migrated

TABLE1 = ("baseline", "bert-nl", "bert-small", "pkd", "theseus", "deebert", "pabee", "cascadebert")
"""The methods of the paper's Table 1, in its order."""
Match = Literal["layers", "flops", "latency", "throughput"]
CLOCKS = ("latency", "throughput")
GpuPath = Literal["graphs", "eager"]
"""How the packed runtime ran a model on a GPU: as CUDA graphs, or by launching each kernel from Python."""
RowKind = Literal["baseline", "static", "dynamic", "fixed"]
"""A `fixed` method has one speed, and so one row."""
CONTROL = "baseline-again"
"""The `method` of the baseline's second copy, in timings."""
EVALUATED = "model"
"""The `method` of the model in `bench eval`, which is its own baseline."""
NO_TARGET = 1.0
"""The `target` of the baseline's row, and of a fixed method's."""
LayerSpeedup = Annotated[float, PlainSerializer(lambda x: "Infinity" if x == math.inf else x, when_used="json")]
"""Where no layer runs it is infinite, for which JSON has no number."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())


class Versioned(Record):
    """A record that is stored by itself. Each kind has its own version, and reads every earlier one."""

    format_version: int
    """A subclass gives today's as the default. `reports.migrations` says when to raise it."""

    @classmethod
    def latest_version(cls) -> int:
        return cls.model_fields["format_version"].default

    @classmethod
    def reads(cls, version: object) -> bool:
        return type(version) is int and 1 <= version <= cls.latest_version()

    @model_validator(mode="before")
    @classmethod
    def _up_to_date(cls, values: Any) -> Any:
        """Here, and not where files are read, so that a record within another is migrated too."""
        if not isinstance(values, dict) or "format_version" not in values:
            return values
        if not cls.reads(values["format_version"]):
            raise ValueError(f"this accelbench reads no format version {values['format_version']}")
        return migrated(cls.__name__, values, cls.latest_version())


class Ratio(Record):
    """The baseline's total time over a method's, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def margin(self) -> float:
        """The interval's longer side, as a share of the value."""
        return self.high / self.value - 1

    @property
    def inverse(self) -> "Ratio":
        return Ratio(value=1 / self.value, low=1 / self.high, high=1 / self.low)


class Scale(Record):
    """Scores are learnt in standard units, whatever their own: a model's output z stands for `offset + spread * z`."""

    offset: float
    spread: float

    @classmethod
    def of(cls, scores: np.ndarray) -> "Scale":
        exact = scores.astype(float)
        return cls(offset=exact.mean(), spread=exact.std() or 1)

    def standard(self, scores: np.ndarray) -> np.ndarray:
        return (scores.astype(float) - self.offset) / self.spread


def in_own_units(outputs: np.ndarray, scale: Scale | None) -> np.ndarray:
    """Without a scale, they are so already, or are of classes."""
    if scale is None:
        return outputs
    return scale.offset + scale.spread * outputs.astype(float)


class Row(Record):
    """One task, split, method, target and seed. A figure that was not measured is None."""

    task: str
    split: str
    method: str
    target: float
    match: Match
    """The speed-up that the target refers to. A fixed method that has no finite one of that kind is shown by FLOPs."""
    seed: int
    status: Literal["ok", "missed", "declined", "failed"] = "failed"
    reason: str = ""
    metric: Metric
    score: float | None = None
    """In percent."""
    n_eval: int
    collapsed: bool = False
    train_seconds: float | None = None
    """With everything that the method needs, the baseline included where it does."""
    speedup_layers: LayerSpeedup | None = None
    speedup_flops: float | None = None
    speedup_latency: float | None = None
    speedup_throughput: float | None = None
    speedup_latency_low: float | None = None
    speedup_latency_high: float | None = None
    speedup_throughput_low: float | None = None
    speedup_throughput_high: float | None = None
    """The 95% intervals of the two measured speed-ups."""
    mean_layers: float | None = None
    mean_flops: float | None = None
    latency_ms: float | None = None
    """The mean at batch 1."""
    latency_p50_ms: float | None = None
    latency_p90_ms: float | None = None
    latency_p99_ms: float | None = None
    throughput_per_s: float | None = None
    clock_noise: float | None = None
    """The baseline's standard deviation on the same work, round to round, as a share of its mean."""
    matmul_ratios: dict[str, Ratio] = {}
    """In the baseline's row, for `latency` and `throughput`: the time of a fixed matrix product over an example's."""
    n_timed: int | None = None
    mean_batch: float | None = None
    """The examples in a batch of the throughput. Long texts go in smaller ones than `batch_size`."""
    gpu_path: GpuPath | None = None
    """That was timed."""
    eager_reason: str = ""
    disagreements: int | None = None
    """Examples whose prediction or exit, in a real run, was not the scored one."""
    knob_name: str | None = None
    knob: float | None = None
    exit_counts: list[int] | None = None
    """How many examples each stage answered, up to the last that answered any."""
    temperatures: list[float] | None = None
    """For each stage, what calibrates an export's confidences. They are fitted on the holdout, and change no answer."""
    parameters: int | None = None
    size_bytes: int | None = None
    """As stored: float32, but for weights that are int8 or sparse."""
    other_width: bool = False
    """Whether it runs a model that is not as wide as the baseline, so that its layer count misleads."""
    trained_elsewhere: bool = False
    """Whether some of `train_seconds` was spent on other hardware than this run's."""
    model_key: str | None = None
    model_checksum: str | None = None
    predictions: str = ""
    """Each example's class, value or labels, packed."""
    tuning_trials: int = 0
    """How many settings `bench tune` tried for it."""
    used_unlabelled: bool = False
    """Whether it, or a model that it needs, was trained on the task's unlabelled rows."""
    note: str = ""
    """What the method says that a reader must know."""
    family: str = ""
    title: str
    kind: RowKind
    options: dict[str, Any]
    checkpoints: dict[str, str]
    """The pre-trained models that it uses besides the backbone, with their revisions."""
    speedup_latency_from_text: float | None = None
    speedup_throughput_from_text: float | None = None
    """With the time of tokenising added on both sides."""

    @property
    def trace_file(self) -> str:
        """Where a run folder keeps this row's examples."""
        return f"traces/{self.task}_{self.split}_{self.method}_{self.target:.10g}x_seed{self.seed}.npz"


def at_target(name: str, method: str, target: float) -> str:
    """What a row is called in a sentence."""
    return name if is_fixed(method, target) else f"{name} at {target:g}x"


def target_label(method: str, target: float) -> str:
    return "none" if is_fixed(method, target) else f"{target:g}x"


def is_fixed(method: str, target: float) -> bool:
    """Whether it is of a method with one speed. No run may ask for their target, and only the baseline shares it."""
    return target == NO_TARGET and method not in ("baseline", CONTROL, EVALUATED)


def without_result(row: Row, status: str, reason: str) -> Row:
    """The row of a method that declined or failed, with the reason and no figures."""
    required = {name for name, field in Row.model_fields.items() if field.is_required()}
    known = row.model_dump(include=required)
    return Row(**known | {"status": status, "reason": reason})


class Curve(Record):
    """A dynamic method at settings all along its knob, slowest first."""

    task: str
    split: str
    method: str
    seed: int
    knob: list[float]
    score: list[float]
    collapsed: list[bool]
    speedup_layers: list[LayerSpeedup]
    speedup_flops: list[float]
    mixed_between: bool = False
    """Whether its rows mix two of these settings, so as to meet their targets."""


class Conditions(Record):
    """What all rows of a column share."""

    preset: str
    backbone_revision: str
    baseline_revision: str = ""
    """Where the baseline is another model than the backbone."""
    rows: dict[str, int]
    """Rows used, by split."""
    data: dict[str, str]
    """A hash of those rows' texts and labels, by split."""
    max_length: int
    """The baseline's, and that of every model that is not among the task's `other_readings`."""
    match: str
    calibrate: str
    precision: str
    runtime: str
    batch_size: int
    hardware: str
    pooling: str = "first"
    """What the backbone's heads read: the first token, or the tokens' mean."""
    opaque_baseline: bool = False
    """Whether the baseline runs only whole, in transformers' code. Methods are then timed on transformers' layers."""


class Reading(Record):
    """How much a model reads of a task's texts."""

    max_length: int
    rows_cut: dict[str, int]
    """By split, the rows used that were longer."""


class PoolRecord(Record):
    """A task's unlabelled rows. Those that are not counted here were empty, repeated or beyond the limit."""

    source: str
    rows: int
    """That the source has."""
    copies: int
    """Of scored and holdout texts, which were dropped."""
    train: int
    held_out: int
    """Kept out of all training."""
    fingerprint: str

    def __str__(self) -> str:
        others = self.rows - self.copies - self.train - self.held_out
        dropped = f"{self.copies:,} were dropped as copies of scored or holdout texts"
        if others:
            dropped += f", and {others:,} as empty, repeated or beyond the limit"
        return (
            f"Of the {self.rows:,} unlabelled rows of {self.source}, {self.train:,} may be trained on and "
            f"{self.held_out:,} are held out; {dropped}."
        )


class TaskRecord(Record):
    """A task as it was run."""

    title: str
    metric: Metric
    labels: tuple[str, ...]
    several_labels: bool = False
    """Whether a text has any number of them."""
    note: str
    source: str
    rows_available: dict[str, int]
    recipe_source: str
    changed_options: list[str]
    backbone: str
    baseline: str = ""
    """Where it is another model than the backbone."""
    conditions: Conditions
    gold: dict[str, str]
    """Each scored split's labels, packed."""
    rows_cut: dict[str, int] = {}
    """By split, the rows used that were longer than `max_length`."""
    other_readings: dict[str, Reading] = {}
    """By name, the models that read another length."""
    scale: Scale | None = None
    """Of the stored models' outputs."""
    unlabelled: PoolRecord | None = None
    own_data: bool = False
    given_baseline: bool = False
    """Whether the baseline is a fine-tuned classifier that was not trained further."""


class Provenance(Record):
    created: str
    system: str
    versions: dict[str, str]


class Results(Versioned):
    """A run."""

    format_version: int = 2
    command: Literal["run", "eval"] = "run"
    config: dict[str, Any]
    provenance: Provenance
    tasks: dict[str, TaskRecord]
    rows: list[Row]
    curves: list[Curve] = []

    @model_validator(mode="after")
    def _rows_have_their_tasks(self) -> Self:
        for row in self.rows:
            if row.task not in self.tasks or row.split not in self.tasks[row.task].gold:
                raise ValueError(f"`tasks` lacks {row.task}'s split {row.split}")
        return self

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.rows if row.status == "failed"]


class Local(Versioned):
    """What `local.json` holds: this machine's paths, and the settings with theirs in full."""

    format_version: int = 1
    store: Path
    data_dir: Path | None
    working_folder: Path
    """From which the settings' relative paths, those of local models, are read."""
    config: dict[str, Any]
    sweep_store: Path | None = None
    """That of a later sweep into the folder, until it has replaced the results."""
