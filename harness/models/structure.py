"""The format of `predictor.json`: all that is needed to build a stored predictor, but for its weights."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Discriminator, Field, NonNegativeInt, PositiveInt, Tag, ValidationError

from reports.errors import InputError

STRUCTURE_FILE = "predictor.json"
STRUCTURE_VERSION = 2
"""Raise it with any change of this format or of the tensors' names. Every earlier version must still open.

Version 1 has no `version`, no `tensors`, no `pooling`, no `ranks`, no `norm`, no `blend` and no custom stages.
"""


class Entry(BaseModel):
    """A key that is not known could change the model, so it is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class TokenizerEntry(Entry):
    """The settings of a tokenizer, whose description has a file of its own."""

    max_length: PositiveInt
    types: bool


class EncoderEntry(TokenizerEntry):
    config: dict[str, Any]
    """transformers' configuration."""
    layers: list[tuple[NonNegativeInt, NonNegativeInt]]
    """Each layer's heads and feed-forward units."""
    pooling: Literal["first", "mean"] = "first"
    ranks: dict[int, tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt]] = {}
    """By index, those of each layer that is factorised."""


class StageEntry(Entry):
    """Layers `start + 1` to `stop` of the encoder at that index."""

    encoder: NonNegativeInt
    start: int
    stop: int


class HeadEntry(StageEntry):
    """A stage that ends in the standard head."""

    outputs: PositiveInt
    activation: str
    norm: bool = False
    """Whether a norm, of the form of the encoder's final one, follows the activation."""


class CustomHeadEntry(StageEntry):
    """A stage that ends in a `CustomHead`."""

    kind: str
    sizes: dict[str, Any]


class CustomStageEntry(TokenizerEntry):
    """A `CustomStage`."""

    kind: str
    outputs: PositiveInt
    settings: dict[str, Any]


class BlendEntry(Entry):
    """A `Blend`."""

    weights: list[list[float]]
    offsets: list[list[float]]
    prices: list[float]


def _form(entry: object) -> str:
    """Which kind of entry a stage has, so that a fault is reported of that kind alone."""
    keys = entry if isinstance(entry, dict) else getattr(entry, "__dict__", {})
    if "encoder" not in keys:
        return "custom stage"
    return "custom head" if "kind" in keys else "head"


AnyStageEntry = Annotated[
    Annotated[HeadEntry, Tag("head")]
    | Annotated[CustomHeadEntry, Tag("custom head")]
    | Annotated[CustomStageEntry, Tag("custom stage")],
    Discriminator(_form),
]


class Structure(Entry):
    """The whole file."""

    version: PositiveInt = 1
    encoders: list[EncoderEntry]
    stages: list[AnyStageEntry] = Field(min_length=1)
    blend: BlendEntry | None = None
    shared: dict[str, str]
    """For each further name of a weight that stages share, the name that it is stored under."""
    tensors: int | None = None
    """How many are stored. Without it, the loss of an optional one could not be seen."""

    def write(self, folder: Path) -> None:
        (folder / STRUCTURE_FILE).write_text(json.dumps(self.model_dump()), "utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Structure":
        try:
            fields = json.loads((folder / STRUCTURE_FILE).read_bytes())
        except ValueError as error:
            raise damaged(folder, f"{STRUCTURE_FILE} is not JSON") from error
        version = fields.get("version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > STRUCTURE_VERSION:
            raise InputError(
                f"The model in {folder} has version {version} of {STRUCTURE_FILE}, and this accelbench reads up to "
                f"version {STRUCTURE_VERSION}: upgrade accelbench."
            )
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the top"
            raise damaged(folder, f"in {STRUCTURE_FILE}, at {place}: {first['msg']}") from error


def damaged(folder: Path, fault: str) -> InputError:
    return InputError(f"The model in {folder} is damaged ({fault}). Copy it or make it again.")
