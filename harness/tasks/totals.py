"""The rows of a spreadsheet that are no examples: totals below the data, and units above it."""

import math
import re
from collections.abc import Sequence

from harness.tasks.formats.profile import NUMBERS, TELLING_ROWS
from harness.tasks.scores import value
from reports.errors import InputError

TOTAL_ROWS = 5
"""So many of the last rows may be totals, means and the like."""
CAPTION = re.compile(
    r"((grand|sub)[ -]?)?(totals?|sum|count|average|avg|mean|median|min|max"
    r"|summe|gesamt|totale|totaal|somme|итого|合计|合計)"
    r"( (of )?(rows|records|count|result))?[\s:.=(]*([\d.,]+( \w+)?\)?)?",
    re.IGNORECASE,
)


def total_rows(
    source: str,
    ending: Sequence[Sequence[str]],
    texts: Sequence[Sequence[str]],
    labels: Sequence[str],
    numbers: Sequence[int],
    regression: bool,
) -> int:
    """How many of the last rows sum up those above. `ending` has all their cells. A text may be the word `total`."""
    first = len(labels)
    while len(labels) - first < len(ending) and first > 2 and all(map(_no_example, texts[first - 1])):
        first -= 1
    for row in range(first, len(labels)):
        cells, where = ending[row - len(labels)], f"{source}, row {numbers[row]}"
        if _is_total(where, cells, texts[row], labels[row], labels[:row], regression):
            below = ending[row - len(labels) :][1:]
            if all(any(map(_is_caption, cells)) for cells in below):
                return len(labels) - row
    return 0


def _is_total(
    where: str, cells: Sequence[str], texts: Sequence[str], label: str, above: Sequence[str], regression: bool
) -> bool:
    captions = [cell.strip() for cell in cells if _is_caption(cell)]
    textless = not "".join(texts).strip()
    if not captions:
        largest = all(_number(label) > other for other in _values(above))
        return textless and largest and _is_figure_of(label, above, mean=False)
    if not label or (textless and label not in captions):
        return True
    if not regression:
        return label not in above and bool(NUMBERS.match(label) or _is_caption(label))
    if _is_figure_of(label, above, mean=True):
        return True
    values, number = _values(above), _number(label)
    if values and (number < min(values) or number > max(values)):
        raise InputError(f"{where} looks like a total, but is not the sum of the rows above. Remove it, or reword it.")
    return False


def is_units(texts: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether the row with the first of the `labels` has no text, and a unit such as `$` above numbers."""
    if "".join(texts).strip() or len(labels) < 3 or re.search(r"\d", labels[0]) or not labels[0]:
        return False
    if labels[0].isalpha() and len(labels) < TELLING_ROWS:
        return False
    return len(_values(labels[1:])) == len(labels) - 1


def _is_caption(cell: str) -> bool:
    return bool(CAPTION.fullmatch(cell.strip()))


def _no_example(text: str) -> bool:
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
