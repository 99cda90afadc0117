"""Models' descriptions, remembered for each commit on the Hub.

To make one takes seconds of importing transformers, and several requests to the Hub. Every job of a sweep plans again.
"""

from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import cached_assets_path

from harness.digest import digest
from harness.models.description import Description
from reports.errors import InputError
from reports.files import write_file


def read_description(name: str, commit: str | None, fine_tuned: bool) -> Description:
    """Of a commit on the Hub, or without one of a folder."""
    # The copy is only a short cut: one that is damaged is made again, and a cache that is read-only gets none.
    with suppress(OSError, ValueError):
        if commit:
            return Description.model_validate_json(_copy(name, commit, fine_tuned).read_bytes())
    from harness.models import from_transformers

    description = from_transformers.description(name, commit, fine_tuned)
    with suppress(OSError, ValueError, InputError):
        if commit:
            write_file(_copy(name, commit, fine_tuned), description.model_dump_json())
    return description


def _copy(name: str, commit: str, fine_tuned: bool) -> Path:
    return cached_assets_path("accelbench", name, commit) / f"{digest([fine_tuned, _readers()])}.json"


@cache
def _readers() -> str:
    """A hash of the code that makes a description."""
    files = sorted(Path(__file__).parent.glob("*.py"))
    return digest([version("transformers"), version("tokenizers"), *(file.read_text("utf-8") for file in files)])
