"""What Slurm's queue says of a sweep. It is the only record of what is submitted, and needs no accounting."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass

from harness.sweep.ledger import Ledger
from reports.errors import InputError


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    reason: str


def job_name(ledger: Ledger, slot: int = 0) -> str:
    """Where a sweep's concurrency is limited, the jobs of one slot run one after another."""
    return f"{_prefix(ledger)}{slot}"


def _prefix(ledger: Ledger) -> str:
    return f"bench-{ledger.name}-"


def queued(ledger: Ledger) -> dict[str, Queued]:
    """By key, which a job has as its comment."""
    return _listed(ledger) if ledger.left_on_slurm else {}


def drain(ledger: Ledger) -> None:
    """Wait for the jobs of a cancelled sweep, which have some seconds to write their checkpoints."""
    if ledger.began and ledger.sweep.config["executor"] == "slurm" and shutil.which("squeue"):
        while cancel_all(ledger):
            time.sleep(1)


def cancel_all(ledger: Ledger) -> bool:
    """Whether there were any."""
    jobs = _listed(ledger).values()
    cancel(jobs)
    return bool(jobs)


def _listed(ledger: Ledger) -> dict[str, Queued]:
    listing = _ask("squeue", "--all", "--me", "--noheader", "--format=%i|%T|%k|%j|%r")
    ours = []
    for line in listing.splitlines():
        match line.split("|", 4):
            case [id, state, key, name, reason] if name.startswith(_prefix(ledger)):
                ours.append((key, Queued(id, state, reason)))
    # An earlier try that was cancelled may linger beside the latest, which has the higher id.
    return dict(sorted(ours, key=lambda pair: int(pair[1].id)))


def cancel(jobs: Iterable[Queued]) -> None:
    if ids := [job.id for job in jobs]:
        _ask("scancel", "--quiet", *ids)


def _ask(*command: str) -> str:
    # A user's own defaults for these commands could hide jobs, which would then pass for ended.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        return subprocess.run(command, capture_output=True, check=True, env=environment, errors="replace").stdout
    except (OSError, subprocess.CalledProcessError) as error:
        said = getattr(error, "stderr", "").strip() or error
        raise InputError(
            f"Slurm's {command[0]} failed ({said}). Submitted jobs go on: repeat the command on a login node. "
            "To go on without Slurm, from the same store, give `bench run` another --out."
        ) from error
