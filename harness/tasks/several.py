"""Cells that list several labels, such as `billing;refund`, and how they differ from classes with such names."""

import ast
import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence

from reports.errors import InputError

log = logging.getLogger("harness")
WHOLE_NUMBERS = re.compile(r"\d+(\s*[,;| ]\s*\d+)+", re.ASCII)
ONE_NUMBER = re.compile(r"\d+,(0|5|25|50|75)|[1-9]\d{0,2}([, ]\d{3})+", re.ASCII)
"""Halves and quarters with a decimal comma, and thousands."""
DECIMAL_COMMA = re.compile(r"(\d{1,9}),(\d{1,30})", re.ASCII)
LIST = re.compile(r"\[.*\]", re.DOTALL)
BRACKETED = re.compile(r"\[.*\]|\{.*\}|\(.*\)", re.DOTALL)
ITEM = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,\s][^,]*""")
"""Quoted, or up to the next comma. NumPy writes its lists without commas."""
SEPARATORS = ";|,\n"
SURE_SHARE = 0.05
"""In fewer of the rows, lists may be slips in a column of single labels."""
HOW_TO_ASK = "give --metric micro-f1 or --label-separator"


def lists_labels(source: str, cells: Sequence[str], numbers: Sequence[int], objection: str) -> bool:
    """Whether a column that nobody has said anything of holds several labels a row.

    Raises:
        InputError: If it may, and is not surely to be read so. Each combination would become a class of its own.
    """
    counts = Counter(cell for cell in cells if cell)
    found = _lists(counts) or _listed_numbers(counts) or _listed_names(counts)
    if not found:
        return False
    rows = sum(counts[cell] for cell in found)
    may_be_scores = all(map(DECIMAL_COMMA.fullmatch, found))
    sure = all(map(LIST.fullmatch, counts)) or (len(found) > 1 and rows >= SURE_SHARE * len(cells))
    if sure and not may_be_scores and not objection:
        return True
    number, cell = next((number, cell) for number, cell in zip(numbers, cells, strict=True) if cell in found)
    otherwise = "give --metric spearman if they are scores" if may_be_scores else "rename such classes"
    raise InputError(
        f"{source}, row {number}: {cell[:60]!r} looks like several labels, as do {rows:,} of {len(cells):,} rows in "
        f"all. {objection or f'If they are, {HOW_TO_ASK}.'} Otherwise keep one in each row, or {otherwise}."
    )


def warn_of_lists(name: str, classes: Collection[str]) -> None:
    """Where classes might be lists, though too little speaks for it."""
    bracketed = all(map(BRACKETED.fullmatch, classes))
    alone = {label.casefold() for label in classes}
    for label in classes:
        parts = _parts(label)
        has_a_class = len(parts) > 1 and alone.intersection(parts) and not ONE_NUMBER.fullmatch(label)
        if bracketed or has_a_class or ";" in label or "|" in label:
            log.warning("%s: %r is read as one class. If it lists labels, %s.", name, label[:60], HOW_TO_ASK)
            return


def split_cells(source: str, cells: Sequence[str], numbers: Sequence[int], separator: str) -> list[list[str]]:
    """Each row's labels. Without a `separator`, the cells must show theirs, or be lists in brackets."""
    filled = {cell for cell in cells if cell}
    if all(map(BRACKETED.fullmatch, filled)) and separator in ("", ","):
        return [_items(source, number, cell) for number, cell in zip(numbers, cells, strict=True)]
    separator = separator or _separator(source, filled)
    return [[part.strip() for part in cell.split(separator) if part.strip()] for cell in cells]


def _separator(source: str, cells: Collection[str]) -> str:
    present = [mark for mark in SEPARATORS if any(mark in cell for cell in cells)]
    if len(present) > 1:
        raise InputError(
            f"{source} has {' and '.join(map(repr, present))} in its labels. Say which of them is between two labels "
            "with --label-separator."
        )
    if present:
        return present[0]
    return " " if any(map(WHOLE_NUMBERS.fullmatch, cells)) else SEPARATORS[0]


def _items(source: str, number: int, cell: str) -> list[str]:
    """Of a list as JSON, Python, NumPy or PostgreSQL writes it."""
    inside = cell[1:-1].strip()
    if WHOLE_NUMBERS.fullmatch(inside):
        return re.findall(r"\d+", inside)
    try:
        items = [_unquoted(item.strip()).strip() for item in ITEM.findall(inside)]
    except (SyntaxError, ValueError):
        raise InputError(f'{source}, row {number}: {cell[:60]!r} is no list such as ["a", "b"].') from None
    return [item for item in items if item]


def _unquoted(item: str) -> str:
    if item.startswith('"'):
        return str(json.loads(item, strict=False))
    if item.startswith("'"):
        return str(ast.literal_eval(item))
    if "[" in item or "'" in item or '"' in item:
        raise ValueError(item)
    return item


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
