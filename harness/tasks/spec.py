"""Where a user's own data is, how to read it, and how much of it there may be."""

import io
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator

from harness.options import Options
from reports.metrics import Metric

HUB_PREFIX = "hub:"
TEXT_NAMES, LABEL_NAME = ("text", "sentence"), "label"
MAX_ROWS, MAX_CHARACTERS, MAX_CLASSES = 5_000_000, 1_000_000, 10_000
MAX_MARKS = 10**9
"""Rows times labels, where a row has several."""
MAX_UNLABELLED = 100_000
"""Distinct texts. Of more, a sample is taken."""
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
"""TOML reads `positive = 1` as a number."""


class DataSpec(Options):
    """A task on the user's own data."""

    train: str = ""
    """A file's path, or `hub:NAME`, `hub:NAME:SPLIT` or `hub:NAME:CONFIG:SPLIT`."""
    eval: str = ""
    """The rows to score. Without it, they are cut from `train`."""
    unlabelled: str = ""
    """More texts, for students to learn from. Any labels that they have are not read."""
    text: tuple[Name, ...] = ()
    """The column of the texts, or the two of a pair. A column goes by its name, or by its number from 0."""
    label: Name = ""
    """The column of the labels."""
    label_separator: str = ""
    """What stands between several labels in a cell. By default, the one of `;`, `|` and `,` that the cells have."""
    label_columns: tuple[Name, ...] = ()
    """In place of `label`: a column of 0 and 1 for each of several labels."""
    metric: Metric | None = None
    """None means accuracy, or `micro-f1` for several labels. That says several labels, and `spearman` regression."""
    positive: Name = ""
    """The class whose F1 is reported."""
    encoding: str = "utf-8-sig"
    """The encoding of a text file."""
    separator: str = ""
    """The character between cells, or `tab`. By default, the one in the header."""
    quoting: Literal["auto", "csv", "none"] = "auto"
    """Whether quotation marks enclose cells (`csv`) or are part of the text (`none`)."""
    sheet: Name = ""
    """The sheet of a workbook that has several."""
    eval_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The share of `train` that is scored where there is no `eval`."""
    verbatim: ClassVar[bool] = False

    @property
    def regression(self) -> bool:
        return self.metric == "spearman"

    @property
    def several_labels(self) -> bool:
        """Whether it says so. If not, the data still may."""
        return self.metric == "micro-f1" or bool(self.label_separator or self.label_columns)

    @property
    def expected_names(self) -> frozenset[str]:
        """Names by which to know the header, in lower case."""
        names = (*(self.text or TEXT_NAMES), *(self.label_columns or [self.label or LABEL_NAME]))
        return frozenset(name.strip().casefold() for name in names if not name.isdecimal())

    @field_validator("text", mode="before")
    @classmethod
    def _lone_column(cls, value: Any) -> Any:
        return (value,) if isinstance(value, str | int) else value

    @field_validator("label_columns", mode="before")
    @classmethod
    def _with_commas(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value

    @field_validator("text")
    @classmethod
    def _one_or_two(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        if len(value) > 2:
            raise ValueError("name one column, or two for pairs")
        return value

    @field_validator("metric", mode="before")
    @classmethod
    def _any_spelling(cls, value: Any) -> Any:
        return value.strip().lower().replace("_", "-") if isinstance(value, str) else value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding=value)
        except LookupError:
            raise ValueError("name an encoding such as utf-8, utf-16 or cp1252") from None
        return value

    @field_validator("separator")
    @classmethod
    def _one_character(cls, value: str) -> str:
        value = "\t" if value.lower() in ("tab", r"\t") else value
        if len(value) > 1 or value in ('"', "\n", "\r"):
            raise ValueError("give one character such as ';', or the word tab")
        return value


class VerbatimSpec(DataSpec):
    """How a stored run may have read its data: a header first, every row below it, and each spelling a class."""

    verbatim: ClassVar[bool] = True
