"""Cutting a run down until its estimated time fits `--budget`."""

import math
from collections.abc import Callable, Iterable, Iterator

from harness.progress import duration
from harness.sweep.config import Config, Values
from harness.tasks.catalog import TaskData
from reports.errors import InputError

TIMING_SHARE, FEWEST_TIMED_ROWS = 0.1, 32
EPOCH_SHARES = {"two thirds": 2 / 3, "half": 1 / 2, "a third": 1 / 3}
ROWS_KEPT = 0.75
"""At each step."""
FEWEST_ROWS, FEWEST_ROWS_PER_CLASS, FEWEST_SCORED = 500, 10, 5000
LEAST_SAVING = 0.02
"""Of the budget. A cut that saves less is passed over, as with fewer rows under `min_updates`."""
Cut = tuple[str, str, Values]
"""What is cut, how the run then describes that, and the settings that do it."""


def within_budget(config: Config, tasks: Iterable[TaskData], estimate: Callable[[Config], float]) -> Config:
    """The settings after the fewest cuts, with no `budget` left to apply and with the cuts in `budget_cuts`.

    Raises:
        InputError: If all the cuts are not enough.
    """
    if not config.budget:
        return config
    minutes = config.budget
    said: dict[str, str] = {}
    seconds = estimate(config)
    for kind, text, settings in _cuts(config, list(tasks), 60 * minutes):
        if seconds <= 60 * minutes:
            break
        shorter = config.model_copy(update=settings)
        if (fewer_seconds := estimate(shorter)) <= seconds - LEAST_SAVING * 60 * minutes:
            config, seconds, said[kind] = shorter, fewer_seconds, text
    if seconds > 60 * minutes:
        enough = math.ceil(seconds / 60 / (1 - TIMING_SHARE))  # a larger budget times for longer
        raise InputError(
            f"--budget {minutes:g} can't be met. The smallest plan ({'; '.join(said.values()) or 'with no cut'}) takes "
            f"about {duration(seconds)} here. Give --budget {enough} or more, fewer seeds or tasks, "
            "or a lower --max-length."
        )
    note = f"to fit {minutes:g} minutes: {'; '.join(said.values())}" if said else ""
    return config.model_copy(update={"budget": None, "budget_cuts": note or config.budget_cuts})


def _cuts(config: Config, tasks: list[TaskData], seconds: float) -> Iterator[Cut]:
    """In the order in which they are made. A later one of a kind takes the earlier one's place."""
    if config.timing:
        clock = min(config.timing_seconds, TIMING_SHARE * seconds)
        rows = min(config.timed_rows, FEWEST_TIMED_ROWS)
        yield "timing", f"timing on {rows} rows for {duration(clock)}", {"timing_seconds": clock, "timed_rows": rows}
    for words, share in EPOCH_SHARES.items():
        yield "epochs", f"{words} of the encoders' epochs", {"epoch_share": share * config.epoch_share}
    yield from _fewer_rows(tasks)
    for count in range(len(config.methods) - 1, 1, -1):  # the baseline and one more stay
        yield "methods", f"no {' or '.join(config.methods[count:])}", {"methods": config.methods[:count]}


def _fewer_rows(tasks: list[TaskData]) -> Iterator[Cut]:
    fewest = max(FEWEST_ROWS, *(FEWEST_ROWS_PER_CLASS * data.task.outputs for data in tasks))
    rows = max(len(data.train) for data in tasks)
    scored = max(len(split) for data in tasks for split in data.scored.values())
    while rows > fewest or scored > FEWEST_SCORED:
        if scored > max(rows, FEWEST_SCORED):
            scored = max(int(ROWS_KEPT * scored), FEWEST_SCORED)
            yield "scored", f"{scored:,} scored rows", {"max_eval": scored}
        elif rows > fewest:
            rows = max(int(ROWS_KEPT * rows), fewest)
            limits = {data.task.name: min(rows, len(data.train)) for data in tasks}
            yield "rows", f"{rows:,} training rows", {"max_train": limits}
        else:
            return
