"""Writing a file whole or not at all, and reading a record that states its format version."""

import json
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from reports.errors import InputError, needing_room
from reports.ownership import check_own
from reports.records import Versioned

R = TypeVar("R", bound=Versioned)


def check_writable(folder: Path, flag: str) -> None:
    """Make the folder that `flag` names, and fail now rather than after the work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Can't write to {folder} ({error}). Give another {flag}.") from error


def write_own(
    folder: Path, contents: Mapping[str, str | bytes], inputs: Iterable[Path | str] = (), flag: str = "--out"
) -> None:
    """Write these files; or none, if one would take the place of an input or of a file of the user's."""
    check_own((folder / name for name in contents), inputs, flag=flag)
    for name, content in contents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        write_file(folder / name, content)


def write_file(file: Path, content: str | bytes) -> None:
    with writing(file) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def writing(file: Path) -> Iterator[Path]:
    """A draft to write, which becomes the file whole or not at all."""
    draft = file.with_name(f".{file.name}.{secrets.token_hex(4)}.draft")
    try:
        with needing_room(file.parent):
            yield draft
            draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def read_record(kind: type[R], file: Path) -> R:
    """A JSON file of today's `format_version` or an earlier one."""
    return record_from(kind, _json(file), file)


def record_from(kind: type[R], values: Any, file: Path) -> R:
    """From the JSON values that were found in a file."""
    found = _version(values)
    if kind.reads(found):
        return _validated(kind, values, file)
    latest = kind.latest_version()
    newer = isinstance(found, int) and found > latest
    way_out = "A newer one wrote it: upgrade accelbench." if newer else "Give a folder that accelbench wrote."
    raise InputError(f"{file} has format version {found}, and this accelbench reads up to {latest}. {way_out}")


def is_outdated(kind: type[Versioned], file: Path) -> bool:
    """Whether the file states an earlier version than today's."""
    found = _version(_json(file))
    return kind.reads(found) and found != kind.latest_version()


def _version(values: Any) -> object:
    return values.get("format_version") if isinstance(values, dict) else None


def _json(file: Path) -> Any:
    try:
        return json.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {file} ({error}). Give a folder that `bench run` wrote.") from error


def _validated(kind: type[R], values: Any, file: Path) -> R:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        raise InputError(f"{file} is damaged at {where}: {first['msg']}. Repeat the command that wrote it.") from error
