"""What the readers yield, and how a cell's value is spelled."""

import json
import math
import reprlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any

Rows = Generator[tuple[int, Sequence[Any]], None, None]
"""Each row's number and cells, without blank rows. The header comes first, and no row is shorter than it.

Where the source has no header, every cell of that first row is None.
"""


@dataclass(frozen=True)
class Unreadable:
    """A cell without a usable value. It is an error only in a column that is used."""

    problem: str


class Spilled(str):
    """A row's last cell, joined with what ran on into the columns without a name. Only a text can have done that."""

    __slots__ = ()


def texts_of(cells: Sequence[Any]) -> list[str]:
    """For a look at a row. A cell without a usable value is `?`."""
    return [text if isinstance(text, str) else "?" for text in map(spell, cells)]


def width(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)


def blank(cells: Sequence[Any]) -> bool:
    return all(isinstance(text, str) and not text.strip() for text in map(spell, cells))


def spell(value: Any) -> str | Unreadable:
    """A cell as text. Whole numbers have no decimal point, as spreadsheets and data frames store them as floats."""
    match value:
        case str() | Unreadable():
            return value
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() if math.isnan(value):
            return ""
        case float() if value.is_integer() and abs(value) <= 2**53:
            return str(int(value))
        case datetime() if value.time() == time():
            return str(value.date())
        case list() | dict() | bytes():
            return Unreadable(f"holds {reprlib.repr(value)}, not one text or number. Give each row a single value")
    return str(value)


def spell_list(values: list[Any]) -> str | Unreadable:
    """A cell that lists labels, as JSON."""
    items = [spell(value) for value in values]
    if any(isinstance(item, Unreadable) for item in items):
        return Unreadable(f"holds {reprlib.repr(values)}, not a list of names or numbers")
    return json.dumps(items, ensure_ascii=False)


def column_key(name: str) -> str:
    """The same for names that differ only in case or in the space around them."""
    return name.strip().casefold()
