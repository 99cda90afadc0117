"""Telling cells that list several labels, such as `3,27`, from classes whose names have a comma."""

import re
from collections import Counter
from collections.abc import Sequence

from reports.errors import InputError

WHOLE_NUMBERS = re.compile(r"\d+(\s*[,;| ]\s*\d+)+", re.ASCII)
ONE_NUMBER = re.compile(r"\d+,(0|5|25|50|75)|[1-9]\d{0,2}([, ]\d{3})+", re.ASCII)
"""Halves and quarters with a decimal comma, and thousands."""
DECIMAL_COMMA = re.compile(r"(\d{1,9}),(\d{1,30})", re.ASCII)
LIST = re.compile(r"\[.*\]", re.DOTALL)


def refuse_several(source: str, labels: Sequence[str], numbers: Sequence[int]) -> None:
    """Each combination would be trained as a class of its own."""
    counts = Counter(labels)
    found = _lists(counts) or _listed_numbers(counts) or _listed_names(counts)
    if not found:
        return
    number, label = next((number, label) for number, label in zip(numbers, labels, strict=True) if label in found)
    hint = "give --metric spearman if they are scores" if DECIMAL_COMMA.fullmatch(label) else "rename such classes"
    raise InputError(
        f"{source}, row {number}: {label[:60]!r} looks like several labels, as do "
        f"{sum(counts[label] for label in found):,} of {len(labels):,} rows in all. A row can have only one. "
        f"Keep one in each, or {hint}."
    )


def _lists(counts: Counter[str]) -> set[str]:
    """As Python and JSON write them."""
    if not all(map(LIST.fullmatch, counts)):
        return set()
    return {label for label in counts if "," in label}


def _listed_numbers(counts: Counter[str]) -> set[str]:
    listed = {label for label in counts if WHOLE_NUMBERS.fullmatch(label)}
    if all(map(ONE_NUMBER.fullmatch, listed)):
        return set()
    if all(map(DECIMAL_COMMA.fullmatch, listed)):
        are_lists = _pairs_are_lists(listed, counts)
    else:
        some_stand_alone = any(label.isdecimal() for label in counts)
        are_lists = some_stand_alone or any(label.count(",") > 1 for label in listed)
    return listed if are_lists else set()


def _pairs_are_lists(listed: set[str], counts: Counter[str]) -> bool:
    """Whether labels such as `3,27` are two classes, and not one number with a decimal comma."""
    pairs = [label.split(",") for label in listed]
    # Decimals, unlike lists, may repeat a number or have a leading zero, and most scores have them.
    if any(left == right or re.match(r"0\d", right) for left, right in pairs):
        return False
    in_few_rows = 2 * sum(counts[label] for label in listed) < counts.total()
    rising_classes = all(int(left) < int(right) and left in counts and right in counts for left, right in pairs)
    return in_few_rows or rising_classes


def _listed_names(counts: Counter[str]) -> set[str]:
    """A part is a class if it also stands alone, or in another place. `Paris, France` has none such."""
    parts = {label: _parts(label) for label in counts}
    joined = {label: names for label, names in parts.items() if len(names) > 1 and not WHOLE_NUMBERS.fullmatch(label)}
    alone = {names[0] for names in parts.values() if len(names) == 1}
    leading = {names[0] for names in joined.values()}
    following = {name for names in joined.values() for name in names[1:]}
    classes = alone | (leading & following)
    listed = {label for label, names in joined.items() if len(classes.intersection(names)) > 1}
    return listed if 2 * len(listed) >= len(joined) else set()


def _parts(label: str) -> list[str]:
    return [part.strip() for part in re.split("[,;|]", label.casefold())]
