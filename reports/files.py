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
from reports.records import FORMAT_VERSION, Record

R = TypeVar("R", bound=Record)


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


def read_record(kind: type[R], file: Path, version: int = FORMAT_VERSION) -> R:
    """A JSON file that states its `format_version`."""
    values = _json(file)
    if (found := values.get("format_version") if isinstance(values, dict) else None) != version:
        newer = isinstance(found, int) and found > version
        way_out = "A newer one wrote it: upgrade accelbench." if newer else "Give a folder that accelbench wrote."
        raise InputError(f"{file} has format version {found}, and this accelbench reads {version}. {way_out}")
    return _validated(kind, values, file)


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
