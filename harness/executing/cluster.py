"""What Slurm's queue says of a sweep. It is the only record of what is submitted, and needs no accounting."""

import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from harness.executing.ledger import Ledger
from reports.errors import InputError


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    reason: str


def job_name(ledger: Ledger, lane: int = 0) -> str:
    return f"bench-{ledger.name}-{lane}"


def queued(ledger: Ledger) -> dict[str, Queued]:
    """By key, which a job has as its comment."""
    if not ledger.began or ledger.sweep.config["executor"] != "slurm" or ledger.marked("finished"):
        return {}
    lines = (
        line.split("|", 4) for line in _ask("squeue", "--me", "--noheader", "--format=%i|%T|%k|%j|%r").splitlines()
    )
    ours = (line for line in lines if len(line) == 5 and line[3].startswith(job_name(ledger)[:-1]))
    # An earlier try that was cancelled may linger beside the latest.
    return {key: Queued(id, state, reason) for id, state, key, _, reason in sorted(ours, key=lambda line: int(line[0]))}


def cancel(jobs: Iterable[Queued]) -> None:
    if ids := [job.id for job in jobs]:
        _ask("scancel", "--quiet", *ids)


def _ask(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, check=True, encoding="utf-8", errors="replace").stdout
    except (OSError, subprocess.CalledProcessError) as error:
        said = getattr(error, "stderr", "").strip() or error
        raise InputError(f"Slurm's {command[0]} failed ({said}). Submitted jobs go on: repeat the command.") from error
