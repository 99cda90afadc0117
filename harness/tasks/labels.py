"""What labels mean: which are one class, their order, and signs that they are not what was meant."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from reports.errors import InputError

log = logging.getLogger("harness")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?", re.ASCII)
DECIMAL = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*|,00?)?|\.\d+)([eE][-+]\d{1,3})?", re.ASCII)
"""A number as programs write one. `01` and `1E3` are codes."""
FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
SECTION = re.compile(r"(\d+)\.([1-9]\d*0)", re.ASCII)
BINARY = ((0, 1), ("false", "true"), ("no", "yes"), ("negative", "positive"))
MANY_NUMBERS, SHOWN_LABELS = 20, 10
REGRESSION_HINT = "If they are scores, give --metric spearman."


def number(label: str) -> Decimal | None:
    return Decimal(label.replace(",", ".")) if NUMBER.fullmatch(label) else None


def class_key(label: str, among: Collection[str] = ()) -> Decimal | str:
    """Equal for spellings of one class: `Pos` and `pos`, or `1` and `1.0`. Among `1.9`, a `1.10` is the next code."""
    label = label.translate(FULL_WIDTH)
    section = SECTION.fullmatch(label)
    follows_a_code = section and f"{section[1]}.{Decimal(section[2]) - 1}" in among
    if DECIMAL.fullmatch(label) and not follows_a_code:
        return Decimal(label.replace(",", "."))
    return " ".join(unicodedata.normalize("NFD", label).casefold().split())


def one_spelling(counts: Counter[str]) -> dict[str, str]:
    """For each label, its class's name: a number's shortest spelling, or a word's commonest."""
    keys = {label: class_key(label, counts) for label in counts}

    def preference(label: str) -> tuple[int, int, str]:
        length = len(label.encode()) if isinstance(keys[label], Decimal) else 0
        return length, -counts[label], label

    names: dict[Decimal | str, str] = {}
    for label in sorted(counts, key=preference):
        names.setdefault(keys[label], label)
    return {label: names[key] for label, key in keys.items()}


def matched(labels: Iterable[str], classes: Collection[str]) -> dict[str, str]:
    """For each label that is one of the classes, that class: the one spelt the same, or the only one spelt alike."""
    labels, exact = set(labels), set(classes)
    among = labels | exact
    alike = defaultdict(list)
    for name in exact:
        alike[class_key(name, among)].append(name)
    found = {label: [label] if label in exact else alike[class_key(label, among)] for label in labels}
    return {label: names[0] for label, names in found.items() if len(names) == 1}


def ordered(labels: Iterable[str]) -> list[str]:
    """Numbers by their value, and then words."""

    def place(label: str) -> tuple[bool, Decimal | int, str]:
        value = number(label)
        return value is None, value or 0, label

    return sorted(labels, key=place)


def listing(labels: Sequence[str]) -> str:
    shown = ", ".join(repr(label[:60]) for label in labels[:SHOWN_LABELS])
    more = len(labels) - SHOWN_LABELS
    return f"{shown} and {more:,} more" if more > 0 else shown


def positive_last(name: str, classes: Sequence[str], positive: str) -> tuple[str, str]:
    """The two classes of an F1 task, with the one that it scores at index 1."""
    if len(classes) != 2:
        raise InputError(
            f"F1 needs two classes, but {name} has {len(classes)}: {listing(classes)}. "
            "Use --metric macro-f1 or accuracy."
        )
    positive = matched([positive], classes).get(positive, positive)
    if positive and positive not in classes:
        raise InputError(f"The positive class {positive!r} is not in {name}. Choose from: {listing(classes)}.")
    for first, second in (classes, classes[::-1]):
        if second == positive or (not positive and (class_key(first), class_key(second)) in BINARY):
            return first, second
    raise InputError(f"F1 scores one class of {name}. Choose it with --positive: {listing(classes)}.")


def warn_of_lookalikes(name: str, classes: Collection[str]) -> None:
    spellings: dict[Decimal | str, list[str]] = defaultdict(list)
    for label in ordered(classes):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        value = number(plain)
        spellings[plain if value is None else value].append(label)
    if alike := [listing(group) for group in spellings.values() if len(group) > 1]:
        log.warning(
            "%s: labels that look alike are read as different classes: %s. If they are one, spell them one way.",
            name,
            "; ".join(alike[:SHOWN_LABELS]),
        )


def warn_of_many(name: str, column: str, counts: Counter[str]) -> None:
    """Scores, identifiers or texts that were taken for classes."""
    values = [number(label) for label in counts]
    fractions = any(value is not None and value != value.to_integral_value() for value in values)
    rare = len(counts) > max(counts.total() / 2, 5)
    like_scores = len(counts) > MANY_NUMBERS or rare or (fractions and len(counts) > 2)
    if None not in values and like_scores:
        log.warning(
            "%s: %r has %d different numbers, each read as a class. %s", name, column, len(counts), REGRESSION_HINT
        )
    elif rare and len(counts) > MANY_NUMBERS:
        log.warning("%s: %r has %d classes in %d rows. Check --label.", name, column, len(counts), counts.total())
