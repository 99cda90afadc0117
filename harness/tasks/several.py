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
    if found := _lists(counts) or _listed_numbers(counts) or _listed_names(counts):
        number, label = next(pair for pair in zip(numbers, labels, strict=True) if pair[1] in found)
        hint = "give --metric spearman if they are scores" if DECIMAL_COMMA.fullmatch(label) else "rename such classes"
        raise InputError(
            f"{source}, row {number}: {label[:60]!r} looks like several labels, as do "
            f"{sum(counts[label] for label in found):,} of {len(labels):,} rows in all. A row can have only one. "
            f"Keep one in each, or {hint}."
        )


def _lists(counts: Counter[str]) -> set[str]:
    """As Python and JSON write them."""
    return {label for label in counts if "," in label} if all(map(LIST.fullmatch, counts)) else set()


def _listed_numbers(counts: Counter[str]) -> set[str]:
    listed = {label for label in counts if WHOLE_NUMBERS.fullmatch(label)}
    if all(map(ONE_NUMBER.fullmatch, listed)):
        return set()
    pairs = [pair for label in listed if (pair := DECIMAL_COMMA.fullmatch(label))]
    if len(pairs) < len(listed):
        return listed if any(map(str.isdecimal, counts)) or any(label.count(",") > 1 for label in listed) else set()
    # Decimals, unlike lists, may repeat a number or have a leading zero, and most scores have them.
    if any(pair[1] == pair[2] or re.match(r"0\d", pair[2]) for pair in pairs):
        return set()
    few = 2 * sum(counts[label] for label in listed) < counts.total()
    sorted_classes = all(int(pair[1]) < int(pair[2]) and {pair[1], pair[2]} <= counts.keys() for pair in pairs)
    return listed if few or sorted_classes else set()


def _listed_names(counts: Counter[str]) -> set[str]:
    """A part is a class if it also stands alone, or in another place. `Paris, France` has none such."""
    parts = {label: [part.strip() for part in re.split("[,;|]", label.casefold())] for label in counts}
    joined = {label: names for label, names in parts.items() if len(names) > 1 and not WHOLE_NUMBERS.fullmatch(label)}
    alone = {names[0] for names in parts.values() if len(names) == 1}
    leading = {names[0] for names in joined.values()}
    following = {name for names in joined.values() for name in names[1:]}
    classes = alone | (leading & following)
    listed = {label for label, names in joined.items() if len(classes.intersection(names)) > 1}
    return listed if 2 * len(listed) >= len(joined) else set()
