"""`bench submit`: one method's predictions on GLUE's test splits, as the zip that the server takes."""

import io
import logging
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from harness.sweep.evaluation import StoredEvaluation, baseline_costs
from harness.sweep.graph import Experiment, Node
from harness.sweep.stored_run import StoredRun, narrowed
from harness.tasks import glue
from harness.tasks.task import Inputs
from harness.training.method import Method
from harness.training.versions import code_digest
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


@dataclass
class Found:
    """By the names of the server's files."""

    answers: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, SubmittedFile] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    """Why a test split could not be read."""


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
    found = Found()
    for run, row in chosen:
        _predict(run, row, found)
    if not found.files:
        raise InputError(f"No test split could be read. {next(iter(found.unread.values()))}")
    why = without_folders(found.unread) | {"WNLI": "accelbench has no such task."}
    missing = {name: why.get(name, "These runs have no model for it.") for name in TEST_ROWS if name not in found.files}
    submission = submission.model_copy(update={"files": found.files, "missing": missing})
    if placeholders:
        found.answers |= {name: [PLACEHOLDERS[name]] * TEST_ROWS[name] for name in missing}
    write_submission(folder, submission, _zipped(found.answers))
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


def _predict(run: StoredRun, row: Row, found: Found) -> None:
    """Each of the task's files. The knob is set as it was for the scores: on these inputs, or on the holdout."""
    run.config.require_counted_match("submit")
    task = next(task for task in glue.TASKS if task.name == row.task)
    method = run.method(row)
    _check_as_scored(run, row, method)
    experiment = _experiment(run, row)
    node = Node(job=method, experiment=experiment, inputs={}, checkpoints={}, stored_as=row.model_key or "")
    rule = run.rule(row)

    def predict(inputs: Inputs) -> tuple[list[str], SubmittedFile]:
        outcome = method.evaluate(
            StoredEvaluation(node=node, rule=rule, target=row.target, inputs=inputs, config=run.config, store=run.store)
        )
        costs = baseline_costs(experiment.setup, inputs)
        record = SubmittedFile(
            **row.model_dump(include={"task", "match", "options", "model_key"}),
            rows=len(inputs),
            calibrate=run.config.calibrate,
            speedup_layers=metrics.speedup(costs["layers"], outcome.layers),
            speedup_flops=metrics.speedup(costs["flops"], outcome.flops),
            knob=outcome.knob,
        )
        return _written(task, outcome.logits), record

    for name in glue.test_files(task):
        try:
            inputs = glue.read_test(task, name, run.config.data_dir)
        except InputError as error:
            found.unread[name] = str(error)
            continue
        if len(inputs) != TEST_ROWS[name]:
            log.warning("%s has %d test rows here. The server expects %d.", name, len(inputs), TEST_ROWS[name])
        found.answers[name], found.files[name] = predict(inputs)


def _check_as_scored(run: StoredRun, row: Row, method: Method) -> None:
    """A method's stages and rule are held to its trace. One that evaluates itself has none, so its code must stand."""
    if row.exit_counts:
        run.subject(row)
    elif code_digest(type(method)) != run.store.entry(row.model_key or "")["identity"]["source"]:
        raise InputError(f"{row.title}'s code has changed since this run. Repeat `bench run`.")


def _experiment(run: StoredRun, row: Row) -> Experiment:
    """The row's, with no scored rows. The baseline's costs are counted from its stored model."""
    record, data = run.results.tasks[row.task], run.data(row.task)
    if data.holdout.fingerprint != record.conditions.data["holdout"]:
        raise InputError("The training rows have changed since this run. Put them back, or repeat `bench run`.")
    [baseline] = run.encoders(run.baseline_of(row))
    setup = replace(run.setup(row), baseline=baseline)
    if not record.baseline:
        setup = replace(setup, backbone=baseline)
    return Experiment(
        setup=setup, data=data, seed=row.seed, device=run.device(), checkpoint_seconds=0, scale=None
    ).blind


def _written(task: glue.GlueTask, logits: np.ndarray) -> list[str]:
    """As in GLUE's training files: a class's number or its name, or a similarity within the scale."""
    predicted = task.kind.predictions(logits)
    if task.regression:
        return [f"{value:.3f}" for value in predicted.clip(*SIMILARITY_RANGE)]
    return [str(index) if task.tsv_numbered else task.labels[index] for index in predicted]
