"""The labels of a regression task, as numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence

from reports.errors import InputError

PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(([ ',])\d{3})(\2\d{3})*(\.\d+)?", re.ASCII)
"""With one kind of mark between the thousands."""
UNIT = re.compile(r"^([-+]?) ?([$€£¥₹]) ?| ?([$€£¥₹%])$")
SWAPPED = str.maketrans(",.", ".,")


def value(label: str, decimal_comma: bool) -> float:
    """NaN for what is no finite number."""
    digits = _bare(label)
    if decimal_comma:
        digits = digits.translate(SWAPPED)
    if GROUPED.fullmatch(digits):
        digits = re.sub("[ ',]", "", digits)
    number = float(digits) if PLAIN.fullmatch(digits) else math.nan
    return number if math.isfinite(number) else math.nan


def scores(name: str, labels: Sequence[str], numbers: Sequence[int]) -> list[float]:
    """In double precision. The labels together must show whether a comma marks decimals or thousands."""
    if all(map(PLAIN.fullmatch, labels)):
        plain = [float(label) for label in labels]
        if all(map(math.isfinite, plain)):
            return plain
    by_point = [value(label, decimal_comma=False) for label in labels]
    by_comma = [value(label, decimal_comma=True) for label in labels]
    unit = _unit(labels[0])
    for row, label, point, comma in zip(numbers, labels, by_point, by_comma, strict=True):
        if math.isnan(point) and math.isnan(comma):
            raise InputError(f"{name}, row {row}: the score {label[:60]!r} is not a number such as 3.8.")
        if _unit(label) != unit:
            raise InputError(f"{name}, row {row}: the score {label!r} is in another unit than {labels[0]!r}.")
    point_fits = not any(map(math.isnan, by_point))
    comma_fits = not any(map(math.isnan, by_comma))
    has_comma = any("," in label for label in labels)
    if point_fits and not (comma_fits and has_comma):
        return by_point
    if comma_fits and not point_fits and _points_mark_thousands(labels):
        return by_comma
    row, label = next((pair for pair in zip(numbers, labels, strict=True) if "," in pair[1]), (numbers[0], labels[0]))
    raise InputError(
        f"{name}, row {row}: the comma in the score {label!r} could mark decimals or thousands. "
        "Write every score with a decimal point and no comma."
    )


def _points_mark_thousands(labels: Sequence[str]) -> bool:
    """Whether some score shows that, or none has a point. Beside `3,5`, a `1.200` may be a slip for `1,2`."""
    dotted = [label for label in labels if "." in label]
    return not dotted or any("," in label or label.count(".") > 1 for label in dotted)


def _normal(label: str) -> str:
    """With ASCII's digits, space and minus. NFKC alone would make `10²` a hundred and two."""
    characters = []
    for character in label.replace("\u2212", "-"):
        no_plain_digit = character.isnumeric() and not character.isdecimal()
        characters.append(character if no_plain_digit else unicodedata.normalize("NFKC", character))
    return "".join(characters)


def _bare(label: str) -> str:
    return UNIT.sub(r"\1", _normal(label), count=1)


def _unit(label: str) -> str:
    found = UNIT.search(_normal(label))
    if not found:
        return ""
    return found[2] or found[3]
