"""Reading the scores that GLUE's server gave, as a person has typed them into a CSV file."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from reports.errors import InputError
from reports.submissions import TEST_ROWS

KEYS = ("method", "target", "seed")
PAIRS = {"MRPC": 0, "QQP": 0, "STS-B": 1}
"""The server gives F1/accuracy for the first two, and Pearson/Spearman for the last. This is the place of ours."""
MAX_BYTES = 2**20
EXAMPLE = "method,target,MNLI-m,RTE"


@dataclass(frozen=True, kw_only=True)
class ServerScores:
    """A line of the file."""

    where: str
    method: str
    target: float
    seed: int | None
    scores: dict[str, float]


def read_server_scores(file: Path) -> list[ServerScores]:
    """A header names `method`, `target`, perhaps `seed`, and GLUE's files. Lines above it are passed over."""
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ValueError("it is over 1 MB")
        text = file.read_text("utf-8-sig")
        header = re.search(r"^(?=.*\bmethod\b)(?=.*\btarget\b)(?=.*[,;\t]).*", text, re.IGNORECASE | re.MULTILINE)
        if not header:
            raise ValueError("no line names the columns method and target")
        above = text.count("\n", 0, header.start())
        reader = csv.reader(io.StringIO(text[header.start() :]), delimiter=max(",;\t", key=header[0].count))
        (_, names), *rows = ((above + reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(
            f"Can't read {file} ({error}). Give a UTF-8 CSV file with a header such as {EXAMPLE}."
        ) from error
    columns = _columns(file, names)
    lines = [_line(f"{file}, line {number}", columns, cells) for number, cells in rows if any(cells)]
    if not (scores := [score for line in lines for score in line.scores.values()]):
        raise InputError(f"{file} has no scores.")
    if max(scores) <= 1:
        raise InputError(f"No score in {file} is above 1. Give them in percent, as the server does.")
    return lines


def _columns(file: Path, names: list[str]) -> list[str]:
    def plain(name: str) -> str:
        return re.sub(r"[-_\s]", "", name.lower())

    known = {plain(name): name for name in (*KEYS, *TEST_ROWS, "")}
    for name in names:
        if plain(name) not in known:
            raise InputError(f"{file} has the unknown column {name!r}. Choose from: {', '.join([*KEYS, *TEST_ROWS])}.")
        if name and [plain(other) for other in names].count(plain(name)) > 1:
            raise InputError(f"{file} has the column {name!r} twice.")
    return [known[plain(name)] for name in names]


def _line(where: str, columns: list[str], cells: list[str]) -> ServerScores:
    if any(cell and not name for name, cell in zip([*columns, *[""] * len(cells)], cells, strict=False)):
        raise InputError(f"{where} has a value under no column. Quote a number that has a decimal comma.")
    values = {name: cell for name, cell in zip(columns, cells, strict=False) if cell not in ("", "-")}

    def number(name: str, text: str, low: float, high: float) -> float:
        if not (
            re.fullmatch(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?", text := text.strip())
            and low <= float(text.replace(",", ".")) <= high
        ):
            raise InputError(f"{where}: the {name} {text!r} is not a number from {low:g} to {high:g}.")
        return float(text.replace(",", "."))

    def score(name: str) -> float:
        parts = values[name].split("/")
        text = (
            parts[PAIRS[name]]
            if name in PAIRS and len(parts) == 2 and parts[0].lstrip("-")[:1].isdigit()
            else values[name]
        )
        return number(f"{name} score", text.removesuffix("%"), -100, 100)

    return ServerScores(
        where=where,
        method=values.get("method", "").lower(),
        target=number("target", values.get("target", "").lower().removesuffix("x"), 1, 1e6),
        seed=int(number("seed", values["seed"], 0, 2**32)) if "seed" in values else None,
        scores={name: score(name) for name in TEST_ROWS if name in values},
    )
