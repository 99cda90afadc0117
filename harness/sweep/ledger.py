"""A sweep's folder in the store: its jobs, how each has ended, and their logs. Any process may read it."""

import os
import shutil
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from harness.digest import digest
from harness.errors import Declined, JobFailed
from harness.store import Store
from reports.errors import DiskFull, InputError, needing_room
from reports.files import read_record, write_file
from reports.records import Record, Versioned

SWEEP_FILE, LEADER_FILE, NOTE_FILE, PART_FILE = "sweep.json", "leader.json", "note.json", "part.json"
SCORE_FILE = "score.txt"
"""What a training says of its model, for the command that leads to pass on."""
VANISHED = (
    "Its process was killed or crashed: at a time limit, for want of memory, or before it could start. "
    "`bench status` shows its log."
)


class JobRecord(Record):
    """A training; or the scoring and timing of all methods on one task and seed, which needs all their trainings."""

    key: str
    kind: Literal["train", "measure"]
    task: str
    seed: int
    label: str
    needs: tuple[str, ...]
    scored: tuple[str, ...] = ()
    """The fingerprints of the splits to score."""

    @property
    def title(self) -> str:
        return f"{self.task}, seed {self.seed}: {self.label}"


class SweepRecord(Versioned):
    """All that another process needs to plan the same jobs."""

    format_version: int = 2
    out: Path
    working_folder: Path
    config: dict[str, Any]
    threads: int
    revisions: dict[str, str]
    """Of the pre-trained models, by name."""
    mean_pooled: tuple[str, ...] = ()
    """Those of them that are read by their tokens' mean."""
    jobs: list[JobRecord]
    """Each after those that it needs."""


class Leader(Versioned):
    """The process that last led the sweep."""

    format_version: int = 1
    host: str
    pid: int


class Note(Versioned):
    """What a job last said of itself."""

    format_version: int = 1
    state: Literal["running", "done", "failed", "declined", "disk full"]
    reason: str = ""
    made_from: str = ""
    """A hash of the stored entries that it needed, as it found them."""


@dataclass(frozen=True)
class Ledger:
    store: Store
    name: str

    @classmethod
    def of(cls, store: Store, out: Path) -> "Ledger":
        """A run folder has one sweep at a time."""
        return cls(store, digest(str(out.resolve()))[:12])

    @classmethod
    def all(cls, store: Store) -> Iterator["Ledger"]:
        ledgers = (cls(store, folder.name) for folder in sorted(store.root.glob("sweeps/*")))
        return (ledger for ledger in ledgers if ledger.began)

    @property
    def folder(self) -> Path:
        return self.store.root / "sweeps" / self.name

    @property
    def began(self) -> float | None:
        """None where there has been no sweep, or its record is damaged."""
        try:
            _ = self.sweep
        except InputError:
            return None
        return (self.folder / SWEEP_FILE).stat().st_mtime

    @cached_property
    def sweep(self) -> SweepRecord:
        return read_record(SweepRecord, self.folder / SWEEP_FILE)

    @cached_property
    def jobs(self) -> dict[str, JobRecord]:
        return {job.key: job for job in self.sweep.jobs}

    def begin(self, sweep: SweepRecord) -> "Ledger":
        """The ledger of this sweep, in place of the last one. Logs stay."""
        for mark in ("cancelled", "finished"):
            (self.folder / mark).unlink(missing_ok=True)
        write_file(self.folder / SWEEP_FILE, sweep.model_dump_json())
        return Ledger(self.store, self.name)

    def mark(self, mark: Literal["cancelled", "finished"]) -> None:
        (self.folder / mark).touch()

    def marked(self, mark: Literal["cancelled", "finished"]) -> bool:
        return (self.folder / mark).exists()

    @property
    def left_on_slurm(self) -> bool:
        """Whether Slurm may have jobs of it, or have ended some that no command has yet gathered."""
        ended = self.marked("finished") or self.marked("cancelled")
        return not ended and bool(self.began) and self.sweep.config["executor"] == "slurm"

    def lock(self) -> FileLock:
        """Held by the command that leads the sweep."""
        return self.store.lock(f"sweep-{self.name}")

    @property
    def led(self) -> bool:
        try:
            with self.lock().acquire(blocking=False):
                return False
        except Timeout:
            return True

    def sign(self) -> None:
        """As the leader, on taking the lock."""
        with needing_room(self.store.root):
            self.folder.mkdir(parents=True, exist_ok=True)
        write_file(self.folder / LEADER_FILE, Leader(host=socket.gethostname(), pid=os.getpid()).model_dump_json())

    @property
    def leader(self) -> Leader:
        return read_record(Leader, self.folder / LEADER_FILE)

    def job_folder(self, key: str) -> Path:
        return self.folder / "jobs" / key

    def part_folder(self, key: str) -> Path:
        """What a `measure` job has found, until it is in the run folder."""
        return self.job_folder(key) / "part"

    def new_log(self, key: str) -> Path:
        with needing_room(self.store.root):
            self.job_folder(key).mkdir(parents=True, exist_ok=True)
        return self.job_folder(key) / "local_log.out"

    def log(self, key: str) -> Path | None:
        """Of the job's last try. submitit names those on Slurm."""
        return max(self.job_folder(key).glob("*_log.out"), key=lambda file: file.stat().st_mtime, default=None)

    def write(self, key: str, note: Note) -> None:
        write_file(self.new_log(key).with_name(NOTE_FILE), note.model_dump_json())

    def note(self, key: str) -> Note | None:
        with suppress(InputError):  # there is none before the job starts
            return read_record(Note, self.job_folder(key) / NOTE_FILE)
        return None

    def reset(self, key: str) -> None:
        """Before the job is tried again."""
        for name in (NOTE_FILE, SCORE_FILE):
            (self.job_folder(key) / name).unlink(missing_ok=True)
        shutil.rmtree(self.part_folder(key), ignore_errors=True)

    def done(self, key: str) -> bool:
        if self.jobs[key].kind == "train":
            return key in self.store
        return (self.part_folder(key) / PART_FILE).exists()

    def made_from(self, key: str) -> str:
        return digest([self.store.content(need) for need in self.jobs[key].needs])

    def outdated(self, key: str) -> bool:
        """Whether a model has been trained, or made again, since the job scored those that there were."""
        note = self.note(key)
        return note is None or note.made_from != self.made_from(key)

    def close(self, key: str, reason: str = VANISHED) -> None:
        """Give a job that has ended a note, if it could leave none. That fails too if the cause was a full disk."""
        note = self.note(key)
        if note and note.state == "disk full":
            raise DiskFull(note.reason)
        explained = note and note.reason
        if not self.done(key) and not explained:
            self.write(key, Note(state="failed", reason=self.failed_need(self.jobs[key]) or reason))

    def failed_need(self, job: JobRecord) -> str:
        """Why a training can't start, given that all it needs has ended."""
        if job.kind != "train":
            return ""
        for key in job.needs:
            if not self.done(key):
                return f"It needs {self.jobs[key].label}, which failed."
        return ""

    def failure(self, key: str) -> Exception | None:
        """Of a job that has ended, or that will never start."""
        if self.done(key):
            return None
        note = self.note(key)
        if note and note.reason:
            return Declined(note.reason) if note.state == "declined" else JobFailed(note.reason)
        return JobFailed(self.failed_need(self.jobs[key]) or VANISHED)

    def failures(self, keys: Iterable[str]) -> dict[str, Exception]:
        found = {key: self.failure(key) for key in keys}
        return {key: failure for key, failure in found.items() if failure}
