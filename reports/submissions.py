"""What is known of a submission to GLUE's server."""

from typing import Any

from reports.records import LayerSpeedup, Record, RowKind, Versioned

TEST_ROWS = {
    "MNLI-m": 9_796,
    "MNLI-mm": 9_847,
    "MRPC": 1_725,
    "QNLI": 5_463,
    "QQP": 390_965,
    "RTE": 3_000,
    "SST-2": 1_821,
    "CoLA": 1_063,
    "STS-B": 1_379,
    "WNLI": 146,
    "AX": 1_104,
}
"""The server wants a file `NAME.tsv` of each of these lengths."""


class SubmittedFile(Record):
    """A model's predictions for one test split, and their counted cost."""

    task: str
    rows: int
    match: str
    calibrate: str
    options: dict[str, Any]
    speedup_layers: LayerSpeedup
    speedup_flops: float
    knob: float | None
    model_key: str


class Submission(Versioned):
    """One method at one target and seed. Files go by their names without `.tsv`."""

    format_version: int = 2
    method: str
    title: str
    kind: RowKind
    target: float
    seed: int
    files: dict[str, SubmittedFile]
    missing: dict[str, str]
    """Why each other file has no predictions."""
    placeholders: bool
    """Whether those are in the zip all the same, with one constant answer."""

    @property
    def stem(self) -> str:
        return f"{self.method}_{self.target:.10g}x_seed{self.seed}"
