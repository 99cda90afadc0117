"""What a model's configuration and tokenizer say, remembered for each commit on the Hub.

To read them takes seconds of importing transformers, and several requests to the Hub. Every job of a sweep plans again.
"""

import inspect
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import cached_assets_path
from pydantic import BaseModel

from harness import cost
from harness.digest import digest
from harness.models import families
from reports.errors import InputError
from reports.folder import write_file


class Description(BaseModel):
    """Of an encoder that accelbench can run."""

    shape: cost.Shape
    tokenizer: str
    """What a `Tokenizer` is made from: as a rule, the text of a `tokenizer.json`."""
    token_types: bool
    longest: int
    """The most tokens that have a position."""
    usual_length: int
    """At which its own tokenizer cuts."""
    outputs: tuple[str, ...]


def read_description(name: str, commit: str | None, fine_tuned: bool) -> Description:
    """Of a commit on the Hub, or without one of a folder."""
    # The copy is only a short cut: one that is damaged is made again, and a cache that is read-only gets none.
    with suppress(OSError, ValueError):
        if commit:
            return Description.model_validate_json(_copy(name, commit, fine_tuned).read_bytes())
    from harness.models import pretrained

    description = pretrained.description(name, commit, fine_tuned)
    with suppress(OSError, ValueError, InputError):
        if commit:
            write_file(_copy(name, commit, fine_tuned), description.model_dump_json())
    return description


def _copy(name: str, commit: str, fine_tuned: bool) -> Path:
    return cached_assets_path("accelbench", name, commit) / f"{digest([fine_tuned, _readers()])}.json"


@cache
def _readers() -> str:
    """A hash of the code that makes a description."""
    files = [Path(inspect.getfile(module)) for module in (cost, families)]
    readers = ("description", "pretrained", "refusals", "fast_tokenizer", "python_tokenizer")
    files += [Path(__file__).with_name(f"{module}.py") for module in readers]
    return digest([version("transformers"), version("tokenizers"), *(file.read_text("utf-8") for file in files)])
