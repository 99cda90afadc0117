"""What labels mean: their order as classes, their values as scores, and signs that they are not what was meant."""

import logging
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from reports.errors import InputError

log = logging.getLogger("harness")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,3})?", re.ASCII)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
BINARY = (("0", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"))
MANY_NUMBERS, SHOWN_LABELS = 20, 10
REGRESSION_HINT = "If they are scores, give --metric spearman."


def number(label: str) -> Decimal | None:
    return Decimal(label.replace(",", ".")) if NUMBER.fullmatch(label) else None


def ordered(labels: Iterable[str]) -> list[str]:
    """Numbers by their value, and then words."""
    return sorted(labels, key=lambda label: ((value := number(label)) is None, value or 0, label))


def listing(labels: Sequence[str]) -> str:
    shown = ", ".join(repr(label[:60]) for label in labels[:SHOWN_LABELS])
    return shown + f" and {len(labels) - SHOWN_LABELS:,} more" * (len(labels) > SHOWN_LABELS)


def positive_last(name: str, classes: Sequence[str], positive: str) -> tuple[str, str]:
    """The two classes of an F1 task, with the one that it scores at index 1."""
    if len(classes) != 2:
        raise InputError(
            f"F1 needs two classes, but {name} has {len(classes)}: {listing(classes)}. "
            "Use --metric macro-f1 or accuracy."
        )
    if positive and positive not in classes:
        raise InputError(f"The positive class {positive!r} is not in {name}. Choose from: {listing(classes)}.")
    for first, second in (classes, classes[::-1]):
        if second == positive or (not positive and (first.lower(), second.lower()) in BINARY):
            return first, second
    raise InputError(f"F1 scores one class of {name}. Choose it with --positive: {listing(classes)}.")


def scores(name: str, labels: Sequence[str], numbers: Sequence[int]) -> list[float]:
    """Regression labels. A comma is a decimal one where no score has a point and some can't be thousands."""
    decimal_commas = not any("." in label for label in labels) and any(
        "," in label and not THOUSANDS.fullmatch(label) for label in labels
    )
    values = []
    for row, label in zip(numbers, labels, strict=True):
        value = float(label.replace(",", ".")) if NUMBER.fullmatch(label) else math.nan
        if not math.isfinite(value):
            raise InputError(f"{name}, row {row}: the score {label[:60]!r} is not a number such as 3.8.")
        if "," in label and not decimal_commas:
            raise InputError(
                f"{name}, row {row}: the comma in the score {label!r} could mark decimals or thousands. "
                "Write every score with a decimal point and no comma."
            )
        values.append(value)
    return values


def warn_of_lookalikes(name: str, classes: Collection[str]) -> None:
    spellings: dict[Decimal | str, list[str]] = defaultdict(list)
    for label in ordered(classes):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        spellings[plain if (value := number(plain)) is None else value].append(label)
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
    if None not in values and (len(counts) > MANY_NUMBERS or rare or (fractions and len(counts) > 2)):
        log.warning(
            "%s: %r has %d different numbers, each read as a class. %s", name, column, len(counts), REGRESSION_HINT
        )
    elif rare and len(counts) > MANY_NUMBERS:
        log.warning("%s: %r has %d classes in %d rows. Check --label.", name, column, len(counts), counts.total())
