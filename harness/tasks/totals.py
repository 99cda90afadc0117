"""The rows of a spreadsheet that are no examples: totals below the data, and units above it."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from harness.tasks.formats.profile import NUMBERS, TELLING_ROWS
from harness.tasks.scores import value
from reports.errors import InputError

TOTAL_ROWS = 5
"""So many of the last rows may be totals, means and the like."""
MIN_SUMMED = 2
"""A total has at least so many rows above it."""
CAPTION = re.compile(
    r"((grand|sub)[ -]?)?(totals?|sum|count|average|avg|mean|median|min|max"
    r"|summe|gesamt|totale|totaal|somme|итого|合计|合計)"
    r"( (of )?(rows|records|count|result))?[\s:.=(]*([\d.,]+( \w+)?\)?)?",
    re.IGNORECASE,
)


class LastRow(NamedTuple):
    """One of a source's last rows."""

    number: int
    texts: Sequence[str]
    cells: Sequence[str]
    """Those of every column, as a caption may stand in any."""


def count_totals(source: str, ending: Sequence[LastRow], labels: Sequence[str], regression: bool) -> int:
    """How many of the last rows sum up those above. `labels` are those of all rows. A text may be the word `total`."""
    most = 0
    for row in reversed(ending):
        if len(labels) - most <= MIN_SUMMED or not all(map(_is_no_text, row.texts)):
            break
        most += 1
    for count in range(most, 0, -1):
        first, *below = ending[-count:]
        captioned_below = all(any(map(_is_caption, row.cells)) for row in below)
        if _is_total(source, first, labels[-count], labels[:-count], regression) and captioned_below:
            return count
    return 0


def _is_total(source: str, row: LastRow, label: str, above: Sequence[str], regression: bool) -> bool:
    captions = [cell.strip() for cell in row.cells if _is_caption(cell)]
    textless = not "".join(row.texts).strip()
    number = _number(label)
    if not captions:
        return textless and all(number > other for other in _values(above)) and _is_figure_of(label, above, mean=False)
    if not label or (textless and label not in captions):
        return True
    if not regression:
        return label not in above and bool(NUMBERS.match(label) or _is_caption(label))
    if _is_figure_of(label, above, mean=True):
        return True
    values = _values(above)
    if values and (number < min(values) or number > max(values)):
        raise InputError(
            f"{source}, row {row.number} looks like a total, but is not the sum of the rows above. "
            "Remove it, or reword it."
        )
    return False


def is_units(texts: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether the row with the first of the `labels` has no text, and a unit such as `$` above numbers."""
    unit = labels[0]
    if "".join(texts).strip() or len(labels) < 3:
        return False
    if not unit or re.search(r"\d", unit):
        return False
    if unit.isalpha() and len(labels) < TELLING_ROWS:  # it may be a rare class
        return False
    return len(_values(labels[1:])) == len(labels) - 1


def _is_caption(cell: str) -> bool:
    return bool(CAPTION.fullmatch(cell.strip()))


def _is_no_text(text: str) -> bool:
    """Whether it is what a row of totals has in the column of the texts."""
    return not text.strip() or _is_caption(text) or bool(NUMBERS.fullmatch(text.strip()))


def _is_figure_of(label: str, above: Sequence[str], mean: bool) -> bool:
    """Whether it is their count, their sum or, if asked, their mean, to the digits that it shows."""
    values, figures = _values(above), [float(len(above))]
    if values:
        figures.append(math.fsum(values))
    if values and mean:
        figures.append(math.fsum(values) / len(values))
    decimals = re.search(r"[.,](\d+)\D*$", label)
    rounding = 10.0 ** -len(decimals[1]) if decimals else 0
    readings = (value(label, comma) for comma in (False, True))
    return any(math.isclose(shown, figure, abs_tol=rounding) for shown in readings for figure in figures)


def _values(labels: Sequence[str]) -> list[float]:
    """Those that are numbers."""
    known = {label: _number(label) for label in set(labels)}
    return [known[label] for label in labels if not math.isnan(known[label])]


def _number(label: str) -> float:
    point = value(label, decimal_comma=False)
    return value(label, decimal_comma=True) if math.isnan(point) else point
