"""What `analysis.json` holds."""

from reports.records import Record, Results, Row, Versioned

FAMILIES = {"BERT-Complete": "bert-small", "BERT-nL": "bert-nl", "DeeBERT": "deebert"}
"""The models of the paper's Figures 1 and 2, and the methods that train them."""
WITH_MARGIN, WITHOUT_MARGIN = "With the margin loss", "Without it"
"""The families of the cascade's first model."""


class Probe(Record):
    """One classifier that answers every example of a split. Hard examples are those that it gets wrong."""

    task: str
    split: str
    seed: int
    family: str
    depth: int
    checkpoint: str
    """The pre-trained model, where it is not the backbone."""
    mean_flops: float
    score: float
    predictions: str
    dis: float | None
    auroc: float | None
    """In percent, like `dis`. Neither exists where all examples are of one kind."""
    calibration_error: float
    """In points."""


class Analysis(Versioned):
    """What `bench analyze` measured."""

    format_version: int = 2
    results: Results
    """The configured methods at their targets, untimed."""
    probes: list[Probe]
    ablated: list[Row]
    """CascadeBERT's rows without its margin loss."""
    left_out: list[str]
    failed: list[str]
