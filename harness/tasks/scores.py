"""The labels of a regression task, as numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence

from reports.errors import InputError

PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(([ ',])\d{3})(\2\d{3})*(\.\d+)?", re.ASCII)
UNIT = re.compile(r"^([-+]?) ?([$€£¥₹]) ?| ?([$€£¥₹%])$")
SWAPPED = str.maketrans(",.", ".,")


def value(label: str, decimal_comma: bool) -> float:
    """NaN for what is no finite number."""
    digits = _bare(label).translate(SWAPPED) if decimal_comma else _bare(label)
    if GROUPED.fullmatch(digits):
        digits = re.sub("[ ',]", "", digits)
    number = float(digits) if PLAIN.fullmatch(digits) else math.nan
    return number if math.isfinite(number) else math.nan


def scores(name: str, labels: Sequence[str], numbers: Sequence[int]) -> list[float]:
    """In double precision. The labels together must show whether a comma marks decimals or thousands."""
    if all(map(PLAIN.fullmatch, labels)) and all(map(math.isfinite, plain := list(map(float, labels)))):
        return plain
    points, commas = ([value(label, comma) for label in labels] for comma in (False, True))
    first_unit = _unit(labels[0])
    for row, label, point, comma in zip(numbers, labels, points, commas, strict=True):
        if math.isnan(point) and math.isnan(comma):
            raise InputError(f"{name}, row {row}: the score {label[:60]!r} is not a number such as 3.8.")
        if _unit(label) != first_unit:
            raise InputError(f"{name}, row {row}: the score {label!r} is in another unit than {labels[0]!r}.")
    readings = [values for values in (points, commas) if not any(map(math.isnan, values))]
    # Beside `3,5`, a `1.200` may be a slip for `1,2`, unless some score shows that points mark thousands.
    dotted = [label for label in labels if "." in label]
    if readings == [commas] and dotted and not any("," in label or label.count(".") > 1 for label in dotted):
        readings = []
    marked = [pair for pair in zip(numbers, labels, strict=True) if "," in pair[1]]
    if readings and (len(readings) == 1 or not marked):
        return readings[0]
    row, label = marked[0] if marked else (numbers[0], labels[0])
    raise InputError(
        f"{name}, row {row}: the comma in the score {label!r} could mark decimals or thousands. "
        "Write every score with a decimal point and no comma."
    )


def _normal(label: str) -> str:
    """With ASCII's digits, space and minus. NFKC alone would make `10²` a hundred and two."""
    return "".join(
        unicodedata.normalize("NFKC", mark) if mark.isdecimal() or not mark.isnumeric() else mark
        for mark in label.replace("\u2212", "-")
    )


def _bare(label: str) -> str:
    return UNIT.sub(r"\1", _normal(label), count=1)


def _unit(label: str) -> str:
    found = UNIT.search(_normal(label))
    return found[2] or found[3] if found else ""
