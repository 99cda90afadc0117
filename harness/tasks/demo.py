"""A generated task: the sentiment of made-up reviews, some easy and some hard.

An easy review says its verdict outright, so a shallow model can tell it. A hard one negates it, or turns on a "but",
so that the words alone mislead and their order decides.
"""

import random
from functools import cache

import numpy as np

from harness.tasks.task import Inputs, Split, Task

TASK = Task(
    name="demo",
    title="Demo (synthetic)",
    metric="accuracy",
    labels=("negative", "positive"),
    note="Its rows are synthetic: the scores show the harness at work and say nothing about the methods.",
)
TRAIN_ROWS, DEV_ROWS = 2000, 400
HARD_SHARE = 0.35

THINGS = ("film", "meal", "hotel", "book", "concert", "phone", "trip", "course", "show", "game", "album", "service")
OPENINGS = ("", "honestly ", "i think ", "we felt ", "to me ", "overall ", "in the end ", "my friends said ")
VERDICTS = (
    ("awful", "boring", "terrible", "poor", "dreadful", "bad", "disappointing", "horrible"),
    ("great", "wonderful", "excellent", "good", "superb", "lovely", "delightful", "brilliant"),
)
EASY = ("the {thing} was {true}", "the {thing} was {true} and {also}", "it was a really {true} {thing}")
HARD = (
    "the {thing} was not {false}",
    "the {thing} was not {false} , it was {true}",
    "the {thing} looked {false} but it was {true}",
)


def generate() -> dict[str, Split]:
    """The same rows on every machine. No text occurs twice, so none is in both splits."""
    texts, labels = zip(*_reviews(), strict=True)
    whole = Split(Inputs([(text,) for text in texts]), np.array(labels), np.arange(len(texts)))
    return {"train": whole.take(np.arange(TRAIN_ROWS)), "dev": whole.take(np.arange(TRAIN_ROWS, len(texts)))}


@cache
def _reviews() -> tuple[tuple[str, int], ...]:
    draw = random.Random(0)
    rows: dict[str, int] = {}
    while len(rows) < TRAIN_ROWS + DEV_ROWS:
        label = draw.randrange(2)
        true, also = draw.sample(VERDICTS[label], 2)
        template = draw.choice(HARD if draw.random() < HARD_SHARE else EASY)
        review = template.format(
            thing=draw.choice(THINGS), true=true, also=also, false=draw.choice(VERDICTS[1 - label])
        )
        rows[draw.choice(OPENINGS) + review] = label
    return tuple(draw.sample(list(rows.items()), len(rows)))
