"""Matching a fine-tuned classifier's outputs to the labels of some data, by name."""

from collections import Counter
from collections.abc import Mapping, Sequence

from harness.errors import unknown
from harness.models.checkpoint import Checkpoint
from harness.tasks.labels import class_key
from harness.tasks.task import Task
from reports.errors import InputError
from reports.kinds import TaskKind

WAY_OUT = "Say which is which with --label-map OUTPUT=LABEL,... An output goes by its name or its number, from 0."


def output_labels(outputs: Sequence[str], labels: Sequence[str], mapping: Mapping[str, str]) -> tuple[str, ...]:
    """For each output, the label that it stands for, or its own name if none. Every label must have one output.

    Spelling (`Pos` or `pos`, `1` or `1.0`) counts only where it tells two outputs apart. transformers' LABEL_0,
    LABEL_1, ... are 0, 1, ... in data that has just those.
    """
    numbers = [str(number) for number in range(len(outputs))]
    numbered = set(map(class_key, labels)) == set(map(class_key, numbers))
    unnamed = numbered and list(outputs) == [f"LABEL_{number}" for number in numbers]
    names = list(numbers if unnamed else outputs)
    for output, label in mapping.items():
        if (index := _find(output, outputs)) is None and output not in numbers:
            raise unknown("output in --label-map:", output, outputs)
        names[int(output) if index is None else index] = label
    free = [label for label in labels if label not in names]
    names = [name if name in labels or (index := _find(name, free)) is None else free[index] for name in names]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{count} of the model's outputs ({_few(outputs)}) would be {name!r}. {WAY_OUT}")
    if unmatched := [label for label in labels if label not in names]:
        raise InputError(f"No output of the model ({_few(outputs)}) is named {_few(unmatched)}. {WAY_OUT}")
    return tuple(names)


def given_outputs(baseline: Checkpoint, task: Task, mapping: Mapping[str, str]) -> tuple[int, ...]:
    """For each of the task's outputs, that of a baseline which must have the same classes."""
    outputs = baseline.outputs
    if baseline.several_labels != task.several_labels:
        kind = TaskKind.of(len(outputs), baseline.several_labels)
        way_out = (
            "Give --metric micro-f1 to read the data as several labels."
            if baseline.several_labels
            else "If it was trained on several, set problem_type to multi_label_classification in its config.json."
        )
        raise InputError(f"The baseline gives a text {kind.value}, and {task.title} has {task.kind.value}. {way_out}")
    if len(outputs) != task.outputs:
        wanted = "one number to predict" if task.regression else f"{task.outputs} classes ({_few(task.labels)})"
        raise InputError(
            f"The baseline has {len(outputs)} outputs ({_few(outputs)}), and {task.title} has {wanted}. "
            "Give data with the labels that it was trained on."
        )
    return (0,) if task.regression else tuple(map(output_labels(outputs, task.labels, mapping).index, task.labels))


def _find(name: str, among: Sequence[str]) -> int | None:
    key = class_key(name.strip(), among)
    exact = [index for index, other in enumerate(among) if other == name]
    found = exact or [index for index, other in enumerate(among) if class_key(other.strip(), among) == key]
    if len(found) > 1:
        raise InputError(f"{name!r} could be any of {_few([among[index] for index in found])}. {WAY_OUT}")
    return found[0] if found else None


def _few(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + ", ..." * (len(names) > 10)
