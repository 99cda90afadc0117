"""Typed settings: their base class, and the recipe of the training loop."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from harness.errors import unknown
from reports.errors import InputError

Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Span:
    """A range of real numbers to search, evenly or evenly in their logarithm."""

    low: float
    high: float
    log: bool = False


SearchSpace = dict[str, Span | list[Any]]
"""For each option, a range or a list of choices."""


@dataclass(frozen=True)
class Formerly:
    """Marks an option that was added later, as in `Annotated[float, Formerly(0.0)]`.

    `value` gives the behaviour from before the option. At that value the option is in no key and no record, so the
    models and runs that were made without it stay valid.
    """

    value: Any


class Options(BaseModel):
    """Frozen, keyword-only settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], kind: str) -> Self:
        """Build from a user's values. `kind` says in an error what they are, as in "pkd option"."""
        for key in values:
            if key not in cls.model_fields:
                raise unknown(kind, key, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            key = "".join(f" {part!r}" for part in first["loc"][:1])
            problem = first["msg"].removeprefix("Value error, ")
            raise InputError(f"Bad value {first['input']!r} for {kind}{key}: {problem}.") from error

    @classmethod
    def former_values(cls) -> dict[str, Any]:
        """Of the options that were added later. They complete what `stored_options` gives."""
        marks = ((name, mark) for name, field in cls.model_fields.items() for mark in field.metadata)
        return {name: mark.value for name, mark in marks if isinstance(mark, Formerly)}

    def stored_options(self) -> dict[str, Any]:
        """As keys and records have them."""
        unchanged = {name for name, value in self.former_values().items() if getattr(self, name) == value}
        return self.model_dump(mode="json", exclude=unchanged)


def option_schemas(kind: type[Options]) -> dict[str, Any]:
    """Each option's JSON schema. One that overrides another without a docstring keeps the other's."""
    bases = [base for base in reversed(kind.__mro__) if issubclass(base, Options)]
    fields = (field for base in bases for field in base.model_fields.items())
    said = {name: {"description": field.description} for name, field in fields if field.description}
    return {name: said.get(name, {}) | schema for name, schema in kind.model_json_schema()["properties"].items()}


class Recipe(Options):
    """How the training loop runs. The defaults are those of transformers' GLUE script, on which most authors build."""

    learning_rate: PositiveFloat = 2e-5
    """AdamW's peak rate. It falls linearly to 0."""
    head_learning_rate: PositiveFloat | None = None
    """The peak rate of the heads' new linear layers, where it differs."""
    batch_size: PositiveInt = 32
    """Examples per update."""
    epochs: PositiveInt = 3
    """Passes over the training rows. With a `patience`, the most that there may be."""
    patience: Annotated[PositiveInt | None, Formerly(None)] = None
    """After so many epochs without a better holdout score, the rate falls to 0 over a quarter as many updates again,
    and the best weights are kept: the last, unless earlier ones lead by half a point. An epoch of over 500 updates is
    checked in equal parts, each of which counts."""
    min_updates: Annotated[NonNegativeInt, Formerly(0)] = 0
    """Epochs are added until there are this many updates, and a `patience` counts only from there."""
    full_rate_updates: Annotated[NonNegativeInt, Formerly(0)] = 0
    """A training of more updates than this has lower rates: half at four times as many. At 0 none has."""
    warmup: Fraction = 0.0
    """The share of the updates over which the rate rises to its peak."""
    rate_falls: bool = True
    """Whether the rate falls after its peak, or stays there."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled weight decay, on matrices only."""
    bias_correction: bool = True
    """Adam's bias correction. BERT's original optimiser has none."""
    keep: Literal["last", "best"] = "last"
    """Which epoch's weights to keep. `best` is judged on the holdout."""

    @classmethod
    def keeps_default_recipe(cls) -> bool:
        """Whether it declares no other default for any of the recipe's options, so that `standard_recipe` applies."""
        return all(cls.model_fields[name].default == field.default for name, field in Recipe.model_fields.items())

    def epochs_on(self, rows: int) -> int:
        """With those that `min_updates` adds."""
        return max(self.epochs, math.ceil(self.min_updates / math.ceil(rows / self.batch_size)))

    def updates_on(self, rows: int) -> int:
        """The most that a training on so many rows makes."""
        return self.epochs_on(rows) * math.ceil(rows / self.batch_size)

    def rate_share(self, updates: int) -> float:
        """Of the peak rates, for a training of so many updates."""
        return min(math.sqrt(self.full_rate_updates / updates), 1) if self.full_rate_updates else 1

    def to_its_end(self) -> Self:
        """For a phase that follows a schedule: it is never judged or stopped early, and keeps its last weights."""
        return self.model_copy(update={"patience": None, "keep": "last"})

    def recipe(self) -> dict[str, Any]:
        """The recipe's values alone, to hand to another job."""
        return self.model_dump(include=set(Recipe.model_fields))
