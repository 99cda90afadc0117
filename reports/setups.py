"""What a method knew of its run, as data. With it a row's exit rule is made again, with no data and no checkpoint."""

from typing import Any

from reports.records import Versioned


class SetupRecord(Versioned):
    """Kept with each row's trace. A model goes by its name, without its folder."""

    format_version: int = 1
    plugin: str
    """The files or packages that define the method and those it needs, unless they are built in."""
    text_columns: tuple[str, ...]
    label_column: str
    train_rows: int
    unlabelled_rows: int = 0
    given_outputs: tuple[int, ...]
    backbone: str
    baseline: str
    shapes: dict[str, dict[str, Any]]
    """Of those two, and of the other pre-trained models that it was made from, by name."""
    options: dict[str, dict[str, Any]]
    """Of the method and of those it needs, by name."""
    composed: dict[str, str]
    """For each composed method, the one that it is made of."""
