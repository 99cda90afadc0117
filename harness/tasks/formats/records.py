"""JSON Lines, and a JSON array of objects. pandas would respell their numbers, so `json` parses them."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from harness.tasks.formats.cells import Rows, Unreadable, blank, column_key
from harness.tasks.formats.text import open_text
from harness.tasks.spec import DataSpec
from reports.errors import InputError

HEADER_ROWS = 100
"""The columns are the keys of this many objects."""
MISSING = Unreadable("is missing. Give every object this key")
REPEATED = Unreadable("occurs twice. Keep one")
HALVED = Unreadable(r"has half of a character (an escape from \ud800 to \udfff without its partner). Remove it")
FORM = 'Write one object a line, such as {"text": "...", "label": "..."}, or one array of such objects.'


class _Object(dict[str, Any]):
    """A JSON object by `column_key`, which remembers how its keys were written."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.written = [key for key, _ in pairs]
        for key, value in pairs:
            key = column_key(key)
            self[key] = REPEATED if key in self else _checked(value)


# NaN is how Python writes a missing value.
DECODER = json.JSONDecoder(
    object_pairs_hook=_Object,
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)


def read(path: Path, spec: DataSpec) -> Rows:
    objects = _objects(path, spec.encoding)
    first = list(islice(objects, HEADER_ROWS))
    names: dict[str, str] = {}
    for _, record in first:
        for name in record.written:
            names.setdefault(column_key(name), name)
    if first:
        yield 0, list(names.values())
    for number, record in chain(first, objects):
        yield number, [record.get(key, MISSING) for key in names]


def _objects(path: Path, encoding: str) -> Iterator[tuple[int, _Object]]:
    for number, value in _values(path, encoding):
        if not isinstance(value, _Object):
            raise InputError(f"{path}, row {number} is not a JSON object. {FORM}")
        if not blank(list(value.values())):
            yield number, value


def _values(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    with open_text(path, encoding) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        for index, (number, line) in enumerate(lines):
            if index == 0 and line.lstrip().startswith("["):
                yield from enumerate(_decode(path, number, line + file.read()), 1)
            else:
                yield number, _decode(path, number, line.rstrip().removeprefix("\ufeff"))


def _decode(path: Path, number: int, text: str) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        where = f"{path}, line {number + error.lineno - 1}"
        raise InputError(f"{where} is not valid JSON ({error.msg}, column {error.colno}). {FORM}") from error
    except RecursionError as error:
        raise InputError(f"{path}, line {number} is nested too deeply. {FORM}") from error


def _checked(value: Any) -> Any:
    if isinstance(value, list) and HALVED in map(_checked, value):
        return HALVED
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return HALVED
    return value
