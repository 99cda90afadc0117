"""What a model's configuration and tokenizer say."""

from pydantic import BaseModel

from harness.models.flops import Shape


class Description(BaseModel):
    """Of an encoder that accelbench can run."""

    shape: Shape
    tokenizer: str
    """What a `Tokenizer` is made from: as a rule, the text of a `tokenizer.json`."""
    token_types: bool
    longest: int
    """The most tokens that have a position."""
    usual_length: int
    """At which its own tokenizer cuts."""
    outputs: tuple[str, ...]
