"""The command that leads a sweep: it lays the jobs out in the ledger, and has those that are missing done."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import Timeout

from harness.digest import digest
from harness.runtime.choice import libraries
from harness.runtime.runner import RUNTIME_VERSION
from harness.sweep.executors import cluster
from harness.sweep.executors.job import perform_all
from harness.sweep.executors.pool import in_workers
from harness.sweep.graph import Experiment, Node
from harness.sweep.ledger import JobRecord, Ledger, SweepRecord
from harness.sweep.plan import Plan, checkpoints_of
from harness.training.method import Method
from harness.training.snapshots import ending_as_interrupted
from reports.errors import InputError, needing_room

log = logging.getLogger(__name__)


@contextmanager
def leading(ledger: Ledger) -> Iterator[bool]:
    """One command at a time leads the sweep of a run folder. Gives whether this one had to wait for another."""
    ledger.store.create()
    lock = ledger.lock()
    with needing_room(ledger.store.root):
        try:
            held, waited = lock.acquire(timeout=1), False  # `bench status` takes the lock for a moment
        except Timeout:
            log.info("A sweep into this run folder is under way (see `bench status`). Waiting for it.")
            held, waited = lock.acquire(), True
    with held, ending_as_interrupted():
        ledger.sign()
        yield waited


def jobs_of(work: Plan) -> list[JobRecord]:
    """The trainings, and then one job for each task and seed that scores and times its methods side by side."""
    trainings = [
        JobRecord(
            key=node.key,
            kind="train",
            task=node.experiment.data.task.name,
            seed=node.experiment.seed,
            label=node.job.label,
            needs=tuple(dict.fromkeys(need.key for need in node.inputs.values())),
        )
        for node in sorted(work.nodes(), key=_is_quick, reverse=True)
    ]
    return trainings + [_measuring(work, experiment) for experiment in work.entries]


def _is_quick(node: Node) -> bool:
    """Such a job goes first, as it gives a first score in seconds."""
    return all(isinstance(one.job, Method) and one.job.fixed_speed for one in node.lineage())


def _measuring(work: Plan, experiment: Experiment) -> JobRecord:
    needs = tuple(node.key for node in work.nodes([experiment]))
    scored = tuple(split.fingerprint for split in experiment.data.scored.values())
    config = work.config
    machine = work.device.hardware if config.executor == "local" else config.executor
    return JobRecord(
        key=digest([config.public(), scored, needs, machine, RUNTIME_VERSION, libraries(config.runtime)]),
        kind="measure",
        task=experiment.data.task.name,
        seed=experiment.seed,
        label="scoring and timing" if config.timing else "scoring",
        needs=needs,
        scored=scored,
    )


def execute(work: Plan, ledger: Ledger, out: Path, jobs: list[JobRecord]) -> Ledger:
    """Have the missing jobs done, as the configuration says. Gives the ledger once all have ended. Call it leading."""
    config = work.config
    if ledger.marked("cancelled"):
        cluster.drain(ledger)
    queued = cluster.queued(ledger)
    if queued and (config.executor != "slurm" or ledger.sweep.jobs != jobs):
        raise InputError(
            f"Slurm has {len(queued)} jobs of another sweep into {out}. Repeat the command that began it, give "
            f"another --out, or cancel it with `bench status {out} --cancel`."
        )
    if ledger.marked("finished"):  # a repeated run scores and times afresh
        for job in jobs:
            if job.kind == "measure":
                ledger.reset(job.key)
    if queued:
        threads = ledger.sweep.threads
    elif config.executor == "slurm" and config.slurm.cpus:
        threads = config.slurm.cpus
    else:
        threads = torch.get_num_threads()
    settings = config.model_dump(mode="json") | {"cache_dir": str(work.store.root.resolve())}
    ledger = ledger.begin(
        SweepRecord(
            out=out.resolve(),
            working_folder=Path.cwd(),
            config=settings,
            threads=threads,
            revisions={model.name: model.revision for model in checkpoints_of(work.nodes())},
            mean_pooled=tuple(model.name for model in checkpoints_of(work.nodes()) if model.pooling == "mean"),
            jobs=jobs,
        )
    )
    missing = _missing(ledger, set(queued))
    trainings = [job for job in missing if job.kind == "train"]
    log.info("%d jobs to train, %d stored already.", len(trainings), sum(job.key in work.store for job in jobs))
    if config.executor == "slurm":
        from harness.sweep.executors.slurm import on_slurm  # submitit is an extra

        on_slurm(ledger, missing, queued, config.slurm, gpu=work.device.where.type == "cuda")
        return ledger
    # Workers may share a device to train. The clock has each device to itself.
    _on_this_machine(work, ledger, trainings, config.devices)
    measurements = [job for job in missing if job.kind == "measure"]
    _on_this_machine(work, ledger, measurements, list(dict.fromkeys(config.devices)))
    return ledger


def _on_this_machine(work: Plan, ledger: Ledger, jobs: Sequence[JobRecord], devices: Sequence[str]) -> None:
    if len(devices) > 1:
        in_workers(ledger, jobs, devices)
    else:
        perform_all(work, ledger, jobs)


def _missing(ledger: Ledger, queued: set[str]) -> list[JobRecord]:
    """The jobs to start, with their notes cleared. One that is queued is among them if it would not wait for a need."""
    missing: dict[str, JobRecord] = {}
    for key, job in ledger.jobs.items():
        needs_more = any(need in missing for need in job.needs)
        if job.kind == "measure" and ledger.done(key):
            wanted = needs_more or ledger.outdated(key)
        else:
            wanted = not ledger.done(key) and (needs_more or key not in queued)
        if wanted:
            missing[key] = job
            ledger.reset(key)
    return list(missing.values())
