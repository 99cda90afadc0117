"""Keeping the folders of this machine out of records that may be published."""

import re
from pathlib import Path
from typing import Any, TypeVar

from reports.records import Record

R = TypeVar("R", bound=Record)
ABSOLUTE_FOLDERS = re.compile(r"""(?<![\w.:/\\])(?:[A-Za-z]:)?[/\\](?:[^/\\'"\s]+[/\\])+(?=[^/\\'"\s])""")
USERS_WORDS = {"labels", "label", "label_column", "positive", "text", "text_columns"}
"""Keys whose values are no paths, whatever they look like."""


def publishable(record: R) -> R:
    """A copy that names no folder of this machine."""
    return record.model_validate(without_folders(record.model_dump(mode="json")))


def without_folders(value: Any) -> Any:
    """Of an absolute path, such as a model's folder or a file in an error, only the name is kept."""
    if isinstance(value, dict):
        return {without_folders(k): item if _is_words(k, item) else without_folders(item) for k, item in value.items()}
    if isinstance(value, list):
        return [without_folders(item) for item in value]
    if not isinstance(value, str):
        return value
    # Only where a path is the whole value is it clear that a space doesn't end it.
    return f".../{Path(value).name}" if Path(value).is_absolute() else ABSOLUTE_FOLDERS.sub(".../", value)


def _is_words(key: str, value: Any) -> bool:
    """A task may have one of these keys for its name, and its tables do hold paths."""
    if key == "label_map" and isinstance(value, dict):
        return True
    return key in USERS_WORDS and not isinstance(value, dict)
