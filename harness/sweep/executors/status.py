"""`bench status`: how far a sweep has come, seen from another process, and cancelling it."""

import logging
import os
import signal
import socket
from collections import Counter
from pathlib import Path
from textwrap import shorten

from tabulate import tabulate

from harness.store import Store
from harness.sweep.executors import cluster
from harness.sweep.ledger import VANISHED, JobRecord, Ledger
from reports.errors import InputError
from reports.folder import read_local, run_folder
from reports.records import Record

log = logging.getLogger(__name__)
BROKEN = ("failed", "declined", "blocked")


class JobStatus(Record):
    title: str
    state: str
    """`waiting`, `running`, `done`, `failed`, `declined`, `blocked` by a need that failed, `stopped` or `unknown`."""
    detail: str = ""
    slurm_id: str | None = None
    log: Path | None = None


class SweepStatus(Record):
    """The last sweep into a run folder."""

    out: Path
    state: str
    """`under way`, `finished`, `cancelled`, `stopped` before it wrote the run folder, or `unknown` without Slurm."""
    jobs: list[JobStatus]

    @property
    def summary(self) -> str:
        counts = ", ".join(f"{count} {state}" for state, count in Counter(job.state for job in self.jobs).items())
        advice = " Repeat `bench run` to go on." if self.state in ("stopped", "cancelled") else ""
        return f"{self.out}: {self.state}; {counts}.{advice}"

    def describe(self) -> str:
        lines = [
            (
                number,
                job.title,
                job.state,
                job.slurm_id or "",
                shorten(job.detail, 100, placeholder=" ..."),
                job.log or "",
            )
            for number, job in enumerate(self.jobs, 1)
        ]
        table = tabulate(lines, ("", "job", "state", "Slurm", "detail", "log"), disable_numparse=True)
        return f"{table}\n\n{self.summary}"

    def log_of(self, number: int) -> str:
        """By the job's place in `jobs`, from 1."""
        if not 1 <= number <= len(self.jobs):
            raise InputError(f"There is no job {number}. Give a number from 1 to {len(self.jobs)}.")
        job = self.jobs[number - 1]
        if not job.log:
            raise InputError(f"{job.title} has no log: this sweep has not run it.")
        return job.log.read_text("utf-8", errors="replace")


def status(run: Path | str | None = None, *, cache_dir: Path | str | None = None) -> list[SweepStatus]:
    """The sweep of a run folder; or without one, all of the store and of the folders in ./runs, the latest last."""
    return [_status(ledger) for ledger in _ledgers(run, cache_dir)]


def cancel(run: Path | str | None = None, *, cache_dir: Path | str | None = None) -> Path:
    """Stop a sweep, by default the only one under way, and give its run folder. Trainings write a checkpoint first."""
    live = [ledger for ledger in _ledgers(run, cache_dir) if under_way(ledger)]
    if not live:
        raise InputError("No such sweep is under way.")
    if len(live) > 1:
        names = ", ".join(str(ledger.sweep.out) for ledger in live)
        raise InputError(f"Name one of the sweeps under way: {names}.")
    [ledger] = live
    here = ledger.leader.host == socket.gethostname()
    on_slurm = ledger.left_on_slurm
    if not here and not on_slurm:
        raise InputError(f"That sweep runs on {ledger.leader.host}. Cancel it there.")
    cluster.queued(ledger)  # fails on a machine that can't reach them
    ledger.mark("cancelled")
    if here and ledger.led:
        os.kill(ledger.leader.pid, signal.SIGTERM)
    if on_slurm:
        cluster.cancel_all(ledger)
    return ledger.sweep.out


def under_way(ledger: Ledger) -> bool:
    return ledger.left_on_slurm or (ledger.led and not ledger.marked("finished"))


def _ledgers(run: Path | str | None, cache_dir: Path | str | None) -> list[Ledger]:
    def of_run(folder: Path) -> Ledger:
        if cache_dir or not (folder / "local.json").exists():
            return Ledger.of(Store.open(cache_dir), folder)
        local = read_local(folder)
        return Ledger.of(Store.open(local.sweep_store or local.store), folder)

    if run is not None:
        ledger = of_run(run_folder(run))
        if not ledger.began:
            raise InputError(
                f"The store {ledger.store.root} knows of no sweep into {run}, or its logs were pruned. "
                "Check the folder's name, or give its store as --cache-dir."
            )
        return [ledger]
    ledgers = list(Ledger.all(Store.open(cache_dir)))
    for file in Path("runs").glob("*/local.json"):
        try:
            ledgers.append(of_run(file.parent))
        except InputError as error:
            log.warning("%s is left out: %s", file.parent, error)
    found = {ledger.folder.resolve(): ledger for ledger in ledgers if ledger.began}
    return sorted(found.values(), key=lambda ledger: ledger.began or 0)


def _status(ledger: Ledger) -> SweepStatus:
    queued, unreachable = {}, ""
    try:
        queued = cluster.queued(ledger)
    except InputError as error:
        unreachable = str(error)
    finished, cancelled = ledger.marked("finished"), ledger.marked("cancelled")
    led = ledger.led and not finished
    on_slurm = ledger.sweep.config["executor"] == "slurm"
    jobs: dict[str, JobStatus] = {}

    def state_and_detail(job: JobRecord) -> tuple[str, str]:
        note, place = ledger.note(job.key), queued.get(job.key)
        if note and (note.state == "done" or ledger.done(job.key)):
            return "done", ""
        if not note and (finished or ledger.done(job.key)):
            return "done", "stored before"
        broken = [ledger.jobs[key].label for key in job.needs if jobs[key].state in BROKEN]
        if broken and job.kind == "train":
            return "blocked", f"It needs {broken[0]}, which failed."
        if place and place.state == "PENDING":
            return "waiting", place.reason
        if note and note.reason:
            return "declined" if note.state == "declined" else "failed", note.reason
        if unreachable:
            return "unknown", unreachable
        if place or (note and led and not on_slurm):
            return "running", _last_line(ledger.log(job.key))
        if finished or (on_slurm and note and not cancelled):
            return "failed", VANISHED
        return "waiting" if led else "stopped", ""

    for key, job in ledger.jobs.items():
        state, detail = state_and_detail(job)
        slurm_id = queued[key].id if key in queued else None
        jobs[key] = JobStatus(title=job.title, state=state, detail=detail, log=ledger.log(key), slurm_id=slurm_id)
    if unreachable:
        whole = "unknown"
    elif finished:
        whole = "finished"
    elif cancelled:
        whole = "cancelled"
    elif led or queued:
        whole = "under way"
    else:
        whole = "stopped"
    return SweepStatus(out=ledger.sweep.out, state=whole, jobs=list(jobs.values()))


def _last_line(file: Path | None) -> str:
    return file.read_text("utf-8", errors="replace").strip().rpartition("\n")[2] if file else ""
