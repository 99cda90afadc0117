"""Doing one job, in whichever process, and noting how it ended."""

import logging
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.errors import JobFailed, verdict
from harness.models.storage import load_predictor
from harness.progress import duration
from harness.runtime.runner import Runner
from harness.sweep.graph import Experiment, Node
from harness.sweep.ledger import PART_FILE, SCORE_FILE, JobRecord, Ledger, Note
from harness.sweep.plan import Plan
from harness.sweep.real_runs import measure
from harness.training.method import Method
from reports import metrics
from reports.errors import DiskFull
from reports.files import write_file

log = logging.getLogger(__name__)
LOG_FORMAT = "%(asctime)s %(message)s"


def perform_all(work: Plan, ledger: Ledger, jobs: Sequence[JobRecord]) -> None:
    """In this process, one after another."""
    for number, job in enumerate(jobs, 1):
        with logging_to(ledger.new_log(job.key)):
            log.info("[%d/%d] %s", number, len(jobs), job.title)
            with noting(ledger, job):
                perform(work, ledger, job)


def perform(work: Plan, ledger: Ledger, job: JobRecord) -> None:
    if lacking := ledger.failed_need(job):
        raise JobFailed(lacking)
    experiment = next(one for one in work.entries if (one.data.task.name, one.seed) == (job.task, job.seed))
    nodes = {node.key: node for node in work.nodes([experiment])}
    if not _is_as_planned(job, experiment, list(nodes)):
        raise RuntimeError("The code, the data or a checkpoint has changed since the sweep began. Repeat `bench run`.")
    if job.kind == "train":
        nodes[job.key].train(work.store)
        said = _holdout_score(nodes[job.key], work) if job.task in work.config.data else ""
        log.info("  done in %s%s", duration(work.store.entry(job.key)["seconds"]), said and f": {said}")
        if said:
            write_file(ledger.job_folder(job.key) / SCORE_FILE, said)
    else:
        folder = ledger.part_folder(job.key)
        part = measure(work, experiment, ledger.failures(job.needs), folder)
        write_file(folder / PART_FILE, part.model_dump_json())


def _holdout_score(node: Node, work: Plan) -> str:
    """A first look at a model. Empty for a job that gives none."""
    if not isinstance(node.job, Method) or node.job.evaluates_itself:
        return ""
    experiment, predictor = node.experiment, load_predictor(work.store.folder(node.key))
    task, holdout = experiment.data.task, experiment.data.holdout
    logits = (
        Runner(predictor, experiment.device).run(holdout.inputs, work.config.eval_batch_size, title=node.title).logits
    )
    score = metrics.score(task.metric, holdout.labels, task.kind.predictions(logits))
    stage = " at its last stage" if len(predictor.stages) > 1 else ""
    seen = ", which the baseline may have seen" if experiment.setup.given_outputs else ""
    return f"{task.metric} {score:.1f}{stage}, on the holdout of {len(holdout):,}{seen}"


def _is_as_planned(job: JobRecord, experiment: Experiment, keys: list[str]) -> bool:
    """Whether the ledger's job is one of this process's own plan, whose trainings have those keys."""
    if job.kind == "train":
        return job.key in keys
    scored = tuple(split.fingerprint for split in experiment.data.scored.values())
    return job.needs == tuple(keys) and job.scored == scored


@contextmanager
def noting(ledger: Ledger, job: JobRecord) -> Iterator[None]:
    """Around a job's work. Its failure is noted and goes no further, unless the disk is full."""
    made_from = ledger.made_from(job.key)
    try:
        ledger.write(job.key, Note(state="running", made_from=made_from))
        yield
    except DiskFull as error:
        with suppress(DiskFull):
            ledger.write(job.key, Note(state="disk full", reason=str(error)))
        raise
    except Exception as error:  # one method's fault must not cost the others' results
        state, reason = verdict(error)
        log.error("  %s %s. %s", job.title, state, reason)
        log.debug("", exc_info=True)
        with suppress(OSError):
            file = ledger.log(job.key) or ledger.new_log(job.key)
            with file.open("a", encoding="utf-8") as stream:
                traceback.print_exc(file=stream)
        ledger.write(job.key, Note(state=state, reason=reason))
    else:
        ledger.write(job.key, Note(state="done", made_from=made_from))


@contextmanager
def logging_to(file: Path) -> Iterator[None]:
    handler, logger = logging.FileHandler(file, encoding="utf-8"), logging.getLogger("harness")
    handler.setFormatter(logging.Formatter(LOG_FORMAT))
    handler.handleError = lambda record: None  # type: ignore[method-assign]  # a full disk has a message of its own
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()
