"""A sweep on Slurm, through submitit. Slurm orders the jobs by their dependencies; this only submits and watches."""

import logging
import os
import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import submitit

from harness.store import Store
from harness.sweep.executor_settings import SlurmSettings
from harness.sweep.executors import cluster
from harness.sweep.executors.pool import report_end
from harness.sweep.ledger import JobRecord, Ledger
from reports.errors import DiskFull, InputError, needing_room

log = logging.getLogger(__name__)
LONGEST_POLL_SECONDS, GPU_JOB_CPUS = 30, 4


class SlurmJob(submitit.helpers.Checkpointable):
    """At Slurm's warning signal the training loop writes a checkpoint, and submitit then requeues the job."""

    def __call__(self, store: str, sweep: str, key: str) -> None:
        from harness.sweep.executors.worker import Worker  # slow, so submitit's signal handlers go first

        logging.getLogger("submitit").propagate = False  # it has handlers of its own
        ledger = Ledger(Store(Path(store)), sweep)
        Worker(ledger).do(key)
        if not ledger.done(key):
            sys.exit(1)  # so that Slurm starts nothing that needs it


def on_slurm(
    ledger: Ledger,
    missing: Sequence[JobRecord],
    queued: Mapping[str, cluster.Queued],
    settings: SlurmSettings,
    *,
    gpu: bool,
) -> None:
    """Submit the missing jobs, and return once the queue has none of the sweep's."""
    cluster.cancel(queued[job.key] for job in missing if job.key in queued)
    os.environ.pop("SBATCH_JOB_NAME", None)  # it would win over the name by which the jobs are found
    ids = {key: job.id for key, job in queued.items()}
    staying = ids.keys() - {job.key for job in missing}
    log.info("Submitting %d jobs to Slurm; %d are there already.", len(missing), len(staying))
    try:
        for number, job in enumerate(by_depth(ledger, missing), len(ids)):
            _stop_if_cancelled(ledger)
            needed = [ids[key] for key in job.needs if key in ids and not ledger.done(key)]
            slot = number % (settings.concurrency or 1)
            ids[job.key] = _submit(ledger, job, settings, parameters(ledger, job, needed, slot, settings, gpu=gpu))
        _watch(ledger, set(ids))
    except DiskFull:
        cluster.cancel_all(ledger)  # they would train with nowhere to put the result
        raise
    except KeyboardInterrupt:
        _stop_if_cancelled(ledger)
        raise KeyboardInterrupt(
            "The jobs stay on Slurm. The same command attaches to them, and `bench status --cancel` cancels them."
        ) from None


def by_depth(ledger: Ledger, jobs: Sequence[JobRecord]) -> list[JobRecord]:
    """Those that need least come first, so that no job waits in its slot behind one that can't start."""

    @cache
    def depth(key: str) -> int:
        return 1 + max(map(depth, ledger.jobs[key].needs), default=0)

    return sorted(jobs, key=lambda job: (job.kind == "measure", depth(job.key)))


def parameters(
    ledger: Ledger, job: JobRecord, needed: Sequence[str], slot: int, settings: SlurmSettings, *, gpu: bool
) -> dict[str, Any]:
    """submitit's, for one job. Scoring waits for the trainings however they end, so as to report those that fail."""
    dependencies = []
    if needed:
        condition = "afterok" if job.kind == "train" else "afterany"
        dependencies.append(":".join([condition, *needed]))
    if settings.concurrency:
        # Slurm runs one `singleton` of a name at a time, so the number of names limits the jobs.
        dependencies.append("singleton")
    usual_cpus = GPU_JOB_CPUS if gpu else ledger.sweep.threads
    timed_on_cpus = job.kind == "measure" and ledger.sweep.config["timing"] and not gpu
    return {
        "job_name": cluster.job_name(ledger, slot),
        "comment": job.key,
        "partition": settings.partition,
        "time": settings.minutes,
        "gres": f"gpu:{settings.gpus or 1}" if gpu else None,
        "ntasks_per_node": 1,
        "cpus_per_task": settings.cpus or usual_cpus,
        "mem": settings.memory,
        "exclusive": timed_on_cpus or None,
        "dependency": ",".join(dependencies) or None,
        "setup": list(settings.setup),
        "stderr_to_stdout": True,
        "additional_parameters": {"kill-on-invalid-dep": "yes", "requeue": True, **settings.sbatch},
    }


def _submit(ledger: Ledger, job: JobRecord, settings: SlurmSettings, values: dict[str, Any]) -> str:
    python = f"{shlex.quote(sys.executable)} -P"
    executor = submitit.SlurmExecutor(ledger.job_folder(job.key), max_num_timeout=settings.requeues, python=python)
    executor.update_parameters(**values)
    try:
        with needing_room(ledger.store.root):
            return executor.submit(SlurmJob(), str(ledger.store.root.resolve()), ledger.name, job.key).job_id
    except submitit.core.utils.FailedJobError as error:
        raise InputError(
            f"Slurm refused {job.title} ({' '.join(str(error).split())}). Mend [slurm] in bench.toml, and repeat the "
            "command: jobs that were submitted go on."
        ) from error


def _watch(ledger: Ledger, waiting: set[str]) -> None:
    pause = 1.0
    while waiting:
        time.sleep(pause)
        queued = cluster.queued(ledger)
        _stop_if_cancelled(ledger)
        ended = [key for key in ledger.jobs if key in waiting and key not in queued]
        for key in ended:
            report_end(ledger, key)
        waiting = waiting & queued.keys()
        pause = 1.0 if ended else min(1.1 * pause, LONGEST_POLL_SECONDS)


def _stop_if_cancelled(ledger: Ledger) -> None:
    if ledger.marked("cancelled"):
        cluster.cancel_all(ledger)
        raise KeyboardInterrupt("The sweep was cancelled. The work so far is stored: the same command goes on from it.")
