"""Noisy copies of the scored inputs."""

import random
import re
from dataclasses import replace

from harness.tasks.catalog import TaskData
from harness.tasks.task import Inputs

RATE = 0.2
"""The share of the words of three letters or more that get one slip."""
KEYS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
BESIDE = {key: row[max(at - 1, 0) : at] + row[at + 1 : at + 2] for row in KEYS for at, key in enumerate(row)}


def with_typos(data: TaskData) -> TaskData:
    """With a split `NAME+typos` beside each scored one."""
    noisy = {
        f"{name}+typos": replace(split, inputs=Inputs([tuple(map(mistyped, row)) for row in split.inputs.texts]))
        for name, split in data.scored.items()
    }
    note = f"{data.task.note} With typos, {RATE:.0%} of the words of three letters or more have one seeded slip."
    return replace(data, scored=data.scored | noisy, task=replace(data.task, note=note.strip()))


def mistyped(text: str) -> str:
    """A letter is dropped, doubled, swapped with the next, or replaced by a key beside it. The text is its own seed."""
    draw = random.Random(text).random  # the one draw that is frozen across Python's versions

    def slip(match: re.Match[str]) -> str:
        word = match[0]
        if draw() >= RATE:
            return word
        at = int(draw() * (len(word) - 1))
        this, following = word[at], word[at + 1]
        near = BESIDE.get(this.lower(), "")
        slips = [following, this + this + following]
        if this != following:
            slips.append(following + this)
        if near:
            slips.append(near[int(draw() * len(near))] + following)
        return word[:at] + slips[int(draw() * len(slips))] + word[at + 2 :]

    return re.sub(r"[^\W\d_]{3,}", slip, text)
