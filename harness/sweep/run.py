"""A whole run: plan it, have its jobs done, and put what they found into the run folder."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from harness.errors import JobFailed, verdict
from harness.sweep.config import Config
from harness.sweep.executor_settings import require_slurm
from harness.sweep.executors.leader import execute, jobs_of, leading
from harness.sweep.ledger import PART_FILE, JobRecord, Ledger
from harness.sweep.overwrites import check_run_files, check_same_run, local_of, rows_kept
from harness.sweep.plan import Plan, plan
from harness.sweep.provenance import results_of
from harness.sweep.real_runs import Part
from harness.sweep.scores import empty_row
from reports.errors import InputError
from reports.files import check_writable, read_record
from reports.folder import read_local, read_results, write_local, write_run
from reports.kept_rows import is_kept, with_failures
from reports.records import Curve, Local, Results, Row, without_result
from reports.timings import Timings

log = logging.getLogger(__name__)


def run(config: Config, *, overwrite: bool = False) -> Results:
    """Do what `bench run` does. A method that fails gives `failed` rows, and the others go on.

    Where the run is a repeat, the folder keeps that method's earlier rows in their place.

    Args:
        overwrite: Whether the run folder may hold the results of other settings or data, which are then replaced.

    Raises:
        InputError: Before any training, for anything in the configuration that can't be had.
        JobFailed: If the folder keeps all of its earlier results: as no method of some task and seed could be scored,
            or as the earlier rows of one that failed can't stand beside the new ones.
        DiskFull: As soon as the store or the run folder has no room.
    """
    folder, work = config.run_folder, plan(config)
    if config.executor == "slurm":
        require_slurm()
    check_run_files(work)
    check_writable(work.store.root, "--cache-dir")
    ledger, jobs, local = Ledger.of(work.store, folder), jobs_of(work), local_of(work)
    with leading(ledger) as waited:
        if waited and ledger.marked("finished") and ledger.sweep.jobs == jobs:
            return with_failures(read_results(folder))
        if not overwrite:
            check_same_run(work)
        prepare(work, folder)
        _point_to_store(folder, local)
        ledger = execute(work, ledger, folder, jobs)
        if not overwrite:
            check_same_run(work)  # a sweep on another store may have written the folder meanwhile
        measured = [job for job in jobs if job.kind == "measure"]
        results, timings = _assemble(work, ledger, measured)
        try:
            written = rows_kept(work, results, overwrite)
        except JobFailed:
            for job in measured:
                ledger.reset(job.key)  # so that a repeat scores afresh
            raise
        write_run(folder, written, timings, local, _traces(ledger, measured, written))
        ledger.mark("finished")
        for job in measured:
            shutil.rmtree(ledger.part_folder(job.key), ignore_errors=True)
    return results


def prepare(work: Plan, out: Path) -> None:
    """Fail or warn now, rather than after hours: for weights that can't be had, or a disk that won't do."""
    check_writable(work.store.root, "--cache-dir")
    keys = [node.key for node in work.nodes()]
    with ThreadPoolExecutor() as threads:
        list(threads.map(work.store.discard_damaged, keys))
    for key in keys:
        work.store.mark_used(key)
    work.fetch_weights()
    check_writable(out, "--out")
    if warning := work.disk_warning():
        log.warning(warning)


def _point_to_store(folder: Path, local: Local) -> None:
    """For `bench status`. Earlier results keep their own store, from which their models are exported."""
    if not (folder / "results.json").exists():
        write_local(folder, local)
        return
    with suppress(InputError):  # a published run has no local.json
        earlier = read_local(folder)
        if (earlier.sweep_store or earlier.store) != local.store:
            write_local(folder, earlier.model_copy(update={"sweep_store": local.store}))


def _assemble(work: Plan, ledger: Ledger, measured: list[JobRecord]) -> tuple[Results, Timings | None]:
    config, timed = work.config, []
    rows: list[Row] = []
    curves: list[Curve] = []
    hardware: dict[str, list[str]] = {task: [] for task in config.tasks}
    for (experiment, entries), job in zip(work.entries.items(), measured, strict=True):
        if failure := ledger.failure(job.key):
            if (config.run_folder / "results.json").exists():
                raise JobFailed(f"{job.title}: {failure} {config.run_folder} keeps its earlier results.")
            empty = (empty_row(entry, split, config) for entry in entries for split in experiment.data.scored)
            rows += [without_result(row, *verdict(failure)) for row in empty]
            continue
        try:
            part = read_record(Part, ledger.part_folder(job.key) / PART_FILE)
        except InputError:
            ledger.reset(job.key)  # so that repeating the command mends it
            raise
        rows += part.rows
        curves += part.curves
        timed.append(part.timings)
        hardware[job.task].append(part.timings.hardware)
    results = results_of(config, list(work.entries), rows, curves, hardware)
    timings = None
    if timed:
        machines = {
            name: " and ".join(dict.fromkeys(getattr(one, name) for one in timed)) for name in ("hardware", "host")
        }
        timings = timed[0].model_copy(update=machines | {"models": [model for one in timed for model in one.models]})
    return results, timings


def _traces(ledger: Ledger, measured: list[JobRecord], results: Results) -> list[Path]:
    """The new ones. A row that is kept keeps its own."""
    kept = {Path(row.trace_file).name for row in results.rows if is_kept(row)}
    made = (file for job in measured if ledger.done(job.key) for file in ledger.part_folder(job.key).glob("traces/*"))
    return [file for file in made if file.name not in kept]
