"""What a file of timings holds: every raw sample, and the figures that are read from them."""

from typing import Any

from reports.records import GpuPath, LayerSpeedup, Provenance, Ratio, Record, Versioned

TOLERANCE = 0.03
"""A ratio is settled when its 95% interval is this near it."""
NOISY = 0.05
"""A machine is noisy when the same work varies by more than this from round to round."""


class Latency(Record):
    """The times of single requests. Each percentile is an observed value."""

    mean_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float


class Pass(Record):
    """A model's work at one batch size."""

    batch_size: int
    speedup: Ratio
    matmul_ratio: Ratio
    """The time of a fixed matrix product, run in turns with it, over the model's for an example."""
    throughput_per_s: float
    tokenising_ms: float
    """Per example. No other figure includes it."""
    joules_per_1000: float | None = None
    """The whole GPU's energy for 1,000 examples."""
    noise: float
    """The baseline's standard deviation on the same work, round to round, as a share of its mean."""
    ids: list[list[int]]
    """The examples of each batch."""
    seconds: list[list[float]]
    """[rounds][batches]"""


class Load(Record):
    """A trial of the server at one rate of arrivals."""

    rate_per_s: float
    latency: Latency
    """From arrival to answer."""
    mean_batch: float
    seconds: list[float]
    """Each request's, in the order of arrival."""


class TimedModel(Record):
    """A model at one operating point. One that failed has a `reason` and no figures."""

    task: str
    split: str
    seed: int
    heat: int
    """The number of its group. The models of one group ran in turns with one pass of the baseline."""
    method: str
    title: str
    target: float
    reason: str = ""
    opaque: bool = False
    """Whether it has a stage that runs in transformers' code on every runtime."""
    gpu_path: GpuPath | None = None
    eager_reason: str = ""
    speedup_layers: LayerSpeedup | None = None
    speedup_flops: float | None = None
    """Like `speedup_layers`, counted on the timed examples."""
    latency: Latency | None = None
    """At batch 1."""
    passes: tuple[Pass, ...] = ()
    """By rising batch size, from 1."""
    disagreements: int | None = None
    capacity_per_s: float | None = None
    """The server's, when it is never idle."""
    server: Load | None = None
    """At the rate that was asked for."""
    highest_rate_per_s: float | None = None
    """That holds the p99 that was asked for; 0 if none does."""
    parameters: int
    disk_bytes: int
    peak_memory_bytes: int | None = None


class Timings(Versioned):
    """Models timed on one machine."""

    format_version: int = 2
    synthetic: bool = False
    hardware: str
    host: str
    """The CPU, which at batch 1 sets much of a GPU's time too."""
    threads: int
    settings: dict[str, Any]
    provenance: Provenance
    models: list[TimedModel]

    @property
    def failed(self) -> list[TimedModel]:
        return [model for model in self.models if model.reason]
