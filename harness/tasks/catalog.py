"""Finding tasks by name, and choosing the rows that a run uses."""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from harness.errors import unknown
from harness.tasks import demo, glue
from harness.tasks.sources import source_name
from harness.tasks.spec import HUB_PREFIX, DataSpec, VerbatimSpec
from harness.tasks.splits import class_of_row, copied, stratified, text_key
from harness.tasks.task import Inputs, Split, Task
from harness.tasks.unlabelled import Pool, read_pool
from harness.tasks.user_data import read_own
from reports.errors import InputError

TASKS: dict[str, Task] = {task.name: task for task in (*glue.TASKS, demo.TASK)}
GLUE = ("mnli", "mrpc", "qnli", "qqp", "rte", "sst2")
RESERVED = (*TASKS, "glue", "own", "labelmap")
HOLDOUT_SHARE, MAX_HOLDOUT = 0.1, 2000


@dataclass(frozen=True, kw_only=True)
class TaskData:
    """The rows of one task that a run uses."""

    task: Task
    source: str
    train: Split
    holdout: Split
    """Training rows set aside for every choice that needs labels."""
    scored: dict[str, Split]
    available: dict[str, int]
    """The rows that the source has, by split."""
    whole_train: Inputs
    """All the source's training rows, used or not."""
    pool: Pool | None = None
    """The unlabelled rows. None of them is a copy of another, or of a training, holdout or scored text."""

    @property
    def unlabelled(self) -> Inputs | None:
        """Those that may be trained on."""
        return self.pool.train if self.pool and self.pool.train else None

    @property
    def unlabelled_held_out(self) -> Inputs | None:
        """Those that no job is handed, so that models can be compared on them."""
        return self.pool.held_out if self.pool and self.pool.held_out else None

    @property
    def used(self) -> dict[str, Split]:
        """The rows that are trained on or scored, by split."""
        return {"train": self.train, **self.scored}

    @property
    def splits(self) -> dict[str, Split]:
        """With the holdout."""
        return {"train": self.train, "holdout": self.holdout, **self.scored}

    def novelty(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        """[scored rows] whether each text is in no training row, and whether it is in no earlier scored row."""
        texts = self.scored[split].inputs.texts
        first_rows: dict[Hashable, int] = {}
        for row, text in enumerate(texts):
            first_rows.setdefault(text_key(text), row)
        unseen = ~copied(texts, self.whole_train.texts)
        distinct = np.isin(np.arange(len(texts)), list(first_rows.values()))
        return unseen, distinct


def task_names(names: Iterable[str], own: Collection[str] = ()) -> list[str]:
    """Canonical names, without repeats, from spellings such as `SST-2` and the groups `glue` and `own`."""
    groups = {"glue": GLUE, "own": tuple(own)}
    found: list[str] = []
    for written in names:
        name = written.lower() if written.lower() in own else _squeezed(written)
        if name not in (*TASKS, *own, *groups):
            raise unknown("task", written, (*TASKS, *own, "glue"))
        found += groups.get(name, [name])
    return list(dict.fromkeys(found))


def own_name(source: str) -> str:
    """A task's name from that of its file or data set."""
    stem = source.split(":")[1] if source.startswith(HUB_PREFIX) else source
    stem = Path(stem).name.lower().partition(".")[0]
    name = re.sub(r"[^a-z0-9_]+", "-", stem)[:40].strip("-_") or "data"
    return f"my-{name}" if _squeezed(name) in RESERVED else name


def check_own_name(name: str) -> None:
    if _squeezed(name) in RESERVED:
        raise InputError(f"The task name {name!r} is taken. Give a task on your own data another.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,49}", name):
        raise InputError(f"{name!r} is no name for a task. Use up to 50 letters, digits, - and _.")


def load_task(
    name: str,
    data_dir: Path | str | None = None,
    max_train: int | None = None,
    max_eval: int | None = None,
    *,
    own: DataSpec | None = None,
    unseen_only: bool = False,
    recorded: Mapping[str, str] | None = None,
) -> TaskData:
    """Read a task and sample its rows. The samples depend on the rows alone, and every class is trained on.

    Args:
        own: Where the rows of a task on your own data are.
        unseen_only: Whether such a task leaves out the scored rows whose text is in its training rows too.
        recorded: A stored run's fingerprints, by split. Its rows are given even if it read or sampled them otherwise.
    """
    load = partial(_load, name, Path(data_dir) if data_dir else None, max_train, max_eval, unseen_only)
    if not recorded:
        return load(own, every_class=True)
    for spec, every_class in _readings(own):
        with suppress(InputError):
            data = load(spec, every_class)
            if all(split.fingerprint == recorded.get(part) for part, split in data.splits.items()):
                return data
    return load(own, every_class=True)


def _readings(own: DataSpec | None) -> list[tuple[DataSpec | None, bool]]:
    """How a stored run may have got its rows: by which spec, and whether its sample had to have every class."""
    if own is None:
        return [(None, True), (None, False)]
    verbatim = [VerbatimSpec(**own.model_dump() | {"quoting": way}) for way in ("auto", "csv", "none")]
    return [(own, True), *((spec, False) for spec in verbatim)]


def _load(
    name: str,
    data_dir: Path | None,
    max_train: int | None,
    max_eval: int | None,
    unseen_only: bool,
    own: DataSpec | None,
    every_class: bool,
) -> TaskData:
    if own:
        task, splits = read_own(name, own)
        source = " and ".join(source_name(one) for one in (own.train, own.eval) if one)
    else:
        task, source, splits = _read_built_in(TASKS[name], data_dir)
    all_scored = [splits[split].inputs for split in task.splits]
    if own and unseen_only:
        task, splits["dev"] = _unseen(task, splits["train"], splits["dev"])
    train, holdout = _train_and_holdout(task, splits["train"], max_train, bool(own), every_class)
    pool = None
    if own and own.unlabelled:
        judged = [holdout.inputs, *all_scored]
        pool = read_pool(own, task, judged=judged, train=train.inputs, whole_train=splits["train"].inputs)
    return TaskData(
        task=task,
        source=source,
        train=train,
        holdout=holdout,
        scored={split: sample(splits[split], max_eval) for split in task.splits},
        available={split: len(rows) for split, rows in splits.items()},
        whole_train=splits["train"].inputs,
        pool=pool,
    )


def _read_built_in(task: Task, data_dir: Path | None) -> tuple[Task, str, dict[str, Split]]:
    """With the name of its source, and its rows."""
    if not isinstance(task, glue.GlueTask):
        return task, "generated", demo.generate()
    task = replace(task, text_columns=task.hub_texts)
    if data_dir:
        return task, "GLUE's TSV files", glue.read_folder(task, data_dir)
    return task, glue.HUB_NAME, glue.read_hub(task)


def _train_and_holdout(task: Task, rows: Split, limit: int | None, own: bool, every_class: bool) -> tuple[Split, Split]:
    """The two ends of one shuffle. Each class's first row goes first, which changes no sample that had it."""
    order = _shuffled(rows)
    count = int(np.clip(HOLDOUT_SHARE * len(rows), 1, MAX_HOLDOUT))
    every_class = every_class and not task.regression
    classes = len(np.unique(class_of_row(rows.labels))) if every_class else 0
    if own:
        held = stratified(rows, count / len(rows), task.regression)[order]
    else:
        if every_class:
            order = _classes_first(order, rows.labels)
        held = np.arange(len(rows)) >= max(len(rows) - count, classes)
    if held.all() or not held.any():
        raise InputError(f"{task.title} has too few training rows ({len(rows)}): some are held out. Give more.")
    kept = order[~held]
    if every_class and limit:
        if limit < classes:
            raise InputError(
                f"{task.title} has {classes:,} classes, but training is limited to {limit:,} rows, which would leave "
                f"some out. Give a --max-train of {classes:,} at the very least."
            )
        kept = _classes_first(kept, rows.labels)
    return rows.take(np.sort(kept[:limit])), rows.take(np.sort(order[held]))


def sample(split: Split, rows: int | None) -> Split:
    """A smaller sample is part of a larger one."""
    return split.take(np.sort(_shuffled(split)[:rows]))


def _unseen(task: Task, train: Split, scored: Split) -> tuple[Task, Split]:
    kept = np.flatnonzero(~copied(scored.inputs.texts, train.inputs.texts))
    if not len(kept):
        raise InputError("Every --eval text is in the training rows, which the baseline may have seen. Give others.")
    if len(kept) < len(scored):
        task = replace(task, note=f"{task.note} They are left out, as the baseline may have seen them.")
    return task, scored.take(kept)


def _classes_first(order: np.ndarray, labels: np.ndarray) -> np.ndarray:
    firsts = np.unique(class_of_row(labels)[order], return_index=True)[1]
    return np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)])


def _squeezed(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())


def _shuffled(split: Split) -> np.ndarray:
    # RandomState's stream is frozen across NumPy's versions; Generator's is not.
    return np.random.RandomState(0).permutation(len(split))
