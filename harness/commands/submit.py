"""`bench submit`: one method's predictions on GLUE's test splits, as the zip that the server takes."""

import io
import logging
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from harness.device import Device
from harness.sweep.evaluation import baseline_costs
from harness.sweep.stored_run import StoredRun, narrowed
from harness.tasks import glue
from reports import metrics
from reports.errors import InputError
from reports.files import check_writable
from reports.folder import SUBMISSIONS, run_folder, write_submission
from reports.ownership import check_own
from reports.privacy import without_folders
from reports.records import Row
from reports.submissions import TEST_ROWS, Submission, SubmittedFile

log = logging.getLogger(__name__)
PLACEHOLDERS = dict.fromkeys(TEST_ROWS, "0") | dict.fromkeys(("MNLI-m", "MNLI-mm", "QNLI", "RTE", "AX"), "entailment")
SIMILARITY_RANGE = 0, 5


def submit(
    runs: Sequence[Path | str],
    method: str,
    target: float | None = None,
    *,
    seed: int | None = None,
    placeholders: bool = False,
    cache_dir: Path | str | None = None,
    data_dir: Path | str | None = None,
) -> tuple[Path, Submission]:
    """Write the zip and its record into the first run's `submissions`, and give both. Nothing is trained.

    Args:
        runs: Run folders, of different tasks.
        method, target, seed: Whose predictions. The last two may be left out where there is only one.
        placeholders: Fill the files that can't be made with a constant answer, as the server wants all eleven.
        cache_dir, data_dir: Where the store and the data are now, if they have moved.

    Raises:
        InputError: If the choice is not clear, a model is gone, or no test split can be read.
    """
    stored = [StoredRun(run, cache_dir, data_dir) for run in runs]
    chosen = _chosen(stored, method.lower(), target, seed)
    first = chosen[0][1].model_dump(include={"method", "title", "kind", "target", "seed"})
    submission = Submission(**first, files={}, missing={}, placeholders=placeholders)
    folder = run_folder(runs[0]) / SUBMISSIONS
    file = folder / f"{submission.stem}.zip"
    check_own([file, file.with_suffix(".json")], flag="run folder")
    check_writable(folder, "run folder")
    answers, files, unread = {}, {}, {}
    for run, row in chosen:
        for name, made in _predict(run, row):
            if isinstance(made, InputError):
                unread[name] = str(made)
            else:
                answers[name], files[name] = made
    if not files:
        raise InputError(f"No test split could be read. {next(iter(unread.values()))}")
    why = without_folders(unread) | {"WNLI": "accelbench has no such task."}
    missing = {name: why.get(name, "These runs have no model for it.") for name in TEST_ROWS if name not in files}
    submission = submission.model_copy(update={"files": files, "missing": missing})
    answers |= {name: [PLACEHOLDERS[name]] * TEST_ROWS[name] for name in missing if placeholders}
    write_submission(folder, submission, _zipped(answers))
    return file, submission


def _zipped(answers: dict[str, list[str]]) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, said in answers.items():
            lines = (f"{index}\t{answer}\n" for index, answer in enumerate(said))
            archive.writestr(f"{name}.tsv", "index\tprediction\n" + "".join(lines))
    return content.getvalue()


def _chosen(runs: list[StoredRun], method: str, target: float | None, seed: int | None) -> list[tuple[StoredRun, Row]]:
    """One row for each task."""
    tasks = {task.name for task in glue.TASKS}
    found = [(run, row) for run in runs for row in run.results.rows if row.task in tasks and row.score is not None]
    if not found:
        raise InputError("These runs have no scored GLUE task.")
    kept = narrowed([row for _, row in found], method=method, target=target, seed=seed)
    found = [(run, row) for run, row in found if row in kept]
    by_task = {row.task: (run, row) for run, row in found}
    for run, row in found:
        run.model_folder(row)
        if row.model_key != by_task[row.task][1].model_key:
            raise InputError(f"These runs have different {method} models for {row.task}. Give one run for each task.")
    return list(by_task.values())


def _predict(run: StoredRun, row: Row) -> Iterator[tuple[str, tuple[list[str], SubmittedFile] | InputError]]:
    """Each of the task's files. The knob is set as it was for the scores: on these inputs, or on the holdout."""
    run.config.require_counted_match("submit")
    Device.choose(run.config.device, run.config.precision)  # refuses a device that this machine lacks
    work = run.plan([row])
    [(experiment, entries)] = work.entries.items()
    entry = next(entry for entry in entries if entry.target == row.target)
    task = experiment.data.task
    changed = InputError(f"{row.title}'s code, data or checkpoints have changed since this run. Repeat `bench run`.")
    if not (entry.node and row.model_key and isinstance(task, glue.GlueTask)):
        raise changed
    if entry.node.key != row.model_key:  # as after an upgrade: the stored model serves while its answers hold
        holdout = run.results.tasks[row.task].conditions.data["holdout"]
        if row.exit_counts is None or experiment.data.holdout.fingerprint != holdout:
            raise changed
        run.subject(row, entry)  # refuses an exit rule that is not the scored one
        entry = replace(entry, node=replace(entry.node, stored_as=row.model_key))
    for name in glue.test_files(task):
        try:
            inputs = glue.read_test(task, name, run.config.data_dir)
        except InputError as error:
            yield name, error
            continue
        if len(inputs) != TEST_ROWS[name]:
            log.warning("%s has %d test rows here. The server expects %d.", name, len(inputs), TEST_ROWS[name])
        outcome = entry.method.evaluate(replace(work.evaluation(entry, row.split), inputs=inputs))
        costs = baseline_costs(experiment.setup, inputs)
        speedups = {f"speedup_{cost}": metrics.speedup(costs[cost], getattr(outcome, cost)) for cost in costs}
        known = row.model_dump(include={"task", "match", "options", "model_key"}) | speedups
        known["calibrate"] = run.config.calibrate
        yield name, (_written(task, outcome.logits), SubmittedFile(rows=len(inputs), knob=outcome.knob, **known))


def _written(task: glue.GlueTask, logits: np.ndarray) -> list[str]:
    """As in GLUE's training files: a class's number or its name, or a similarity within the scale."""
    predicted = metrics.predictions(logits)
    if task.regression:
        return [f"{value:.3f}" for value in predicted.clip(*SIMILARITY_RANGE)]
    return [str(index) if task.tsv_numbered else task.labels[index] for index in predicted]
