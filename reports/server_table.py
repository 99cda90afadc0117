"""The paper's kind of table: the server's test scores, with the speed-ups that were counted on the test splits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean, stdev

from reports.errors import InputError
from reports.footing import footing_notes
from reports.grid import Line
from reports.markup import ABSENT, Cell, Group, Table, times
from reports.merge import Merged
from reports.metrics import TARGET_TOLERANCE, pooled_speedup
from reports.notes import MISSED_MARK, fixed_notes, width_notes
from reports.published import NAMES
from reports.records import at_target
from reports.server_scores import ServerScores
from reports.submissions import TEST_ROWS, Submission

Place = list[tuple[float, float]]
"""The score and speed-up at each seed."""


def server_table(merged: Merged, submissions: Sequence[Submission], given: Sequence[ServerScores]) -> Table:
    places: dict[Line, dict[str, Place]] = {}
    ignored, seen = [], set()
    seeds: dict[Line, set[int]] = {}
    for entry in given:
        submission = _submission_of(entry, submissions, merged)
        line = Line(submission.target, submission.kind, submission.method, submission.title)
        seeds.setdefault(line, set()).add(submission.seed)
        for name, score in entry.scores.items():
            if (submission.stem, name) in seen:
                raise InputError(f"{entry.where} gives a second {name} score for {submission.stem}.")
            seen.add((submission.stem, name))
            if not (file := submission.files.get(name)):
                ignored.append(name)
            elif any((row.task, row.method) == (file.task, line.method) for row in merged.rows):
                places.setdefault(line, {}).setdefault(name, []).append((score, getattr(file, f"speedup_{file.match}")))
    if not places:
        raise InputError("None of these scores is of a file that held the predictions of a chosen method.")
    names = [name for name in TEST_ROWS if any(name in found for found in places.values())]
    groups: dict[str, list[list[Cell]]] = {}
    for line in sorted(places, key=lambda line: line.order):
        cells = [Cell(line.title), *(_cell(line, name, places) for name in names)]
        if set(seven := NAMES[:-1]) <= set(names):
            whole = set(seven) <= places[line].keys()
            cells.append(Cell(f"{fmean(_score(places[line][name]) for name in seven):.1f}" if whole else ABSENT))
        groups.setdefault(line.heading, []).append(cells)
    notes = [
        "Scores are the GLUE server's, as typed in by the user. Speed-ups are counted on the whole test splits.",
        "Bold is the best score at a target, among the methods that are at least that fast. The server keeps the "
        "labels, so there is no interval or test. ± is the standard deviation over the seeds that were submitted.",
        f"{MISSED_MARK} More than 1% from the target.",
    ]
    notes += [f"Left out, as no model made those files: scores for {', '.join(dict.fromkeys(ignored))}."] * bool(
        ignored
    )
    notes += [f"Seeds: {'; '.join(f'{at_target(k.title, k.method, k.target)} {sorted(seeds[k])}' for k in places)}."]
    shown = replace(merged, rows=[row for row in merged.rows if Line.of(row) in places])
    notes += fixed_notes(shown)
    notes += width_notes([row for row in shown.rows if row.match == "layers"]) + footing_notes(shown, dev=False)
    header = ["Method", *names, *["Average"] * (set(NAMES[:-1]) <= set(names))]
    caption = "Test-set score in percent (speed-up reached) at each target"
    return Table(caption, header, [Group(*group) for group in groups.items()], list(dict.fromkeys(notes)))


def _submission_of(entry: ServerScores, submissions: Sequence[Submission], merged: Merged) -> Submission:
    same_line = [s for s in submissions if entry.method in (s.method, s.title.lower()) and s.target == entry.target]
    if len(found := [s for s in same_line if entry.seed in (None, s.seed)]) != 1:
        have = ", ".join(submission.stem for submission in submissions) or "none"
        way_out = "Add a seed column, or remove one" if found else "Run `bench submit` first"
        raise InputError(
            f"{entry.where} fits {len(found)} submissions: {entry.method!r} at {entry.target:g}x. "
            f"These runs have: {have}. {way_out}."
        )
    [submission] = found
    for row, file in product(merged.rows, submission.files.values()):
        if (row.method, row.target, row.seed, row.task) == (
            submission.method,
            submission.target,
            submission.seed,
            file.task,
        ):
            now = row.model_key, row.match, merged.tasks[row.task].conditions.calibrate, row.options
            if now != (file.model_key, file.match, file.calibrate, file.options):
                raise InputError(
                    f"{submission.stem} was made with another {row.task} model or setting. Submit it again."
                )
    return submission


def _score(place: Place) -> float:
    return fmean(score for score, _ in place)


def _reached(place: Place) -> float:
    return pooled_speedup([speedup for _, speedup in place])


def _cell(line: Line, name: str, places: dict[Line, dict[str, Place]]) -> Cell:
    if not (place := places[line].get(name)):
        return Cell(ABSENT)
    rivals = {other: found[name] for other, found in places.items() if other.target == line.target and name in found}
    fast = {other: _score(p) for other, p in rivals.items() if _reached(p) >= (1 - TARGET_TOLERANCE) * line.target}
    spread = f" ±{stdev(score for score, _ in place):.1f}" if len(place) > 1 else ""
    aims = line.kind not in ("baseline", "fixed")
    mark = MISSED_MARK * (aims and abs(_reached(place) / line.target - 1) > TARGET_TOLERANCE)
    best = aims and line in fast and fast[line] == max(fast.values())
    return Cell(f"{_score(place):.1f}{spread} ({times(_reached(place))}){mark}", best)
