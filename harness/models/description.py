"""What a model's configuration and tokenizer say."""

from pydantic import BaseModel

from harness.models.flops import CountedShape, Shape
from harness.models.pooling import Pooling


class Description(BaseModel):
    """Of a model that accelbench can run."""

    shape: CountedShape | Shape
    pooling: Pooling
    activation: str
    """Of its layers, by transformers' name. Empty where they can't be taken apart."""
    tokenizer: str
    """What a `Tokenizer` is made from: as a rule, the text of a `tokenizer.json`."""
    token_types: bool
    longest: int
    """The most tokens that have a position."""
    usual_length: int
    """At which its own tokenizer cuts."""
    outputs: tuple[str, ...]
    several_labels: bool
    base: tuple[str, str | None] | None = None
    """Of an adapter: its base model, and any revision of that which it asks for."""
