"""A process that does a sweep's jobs for the command that leads it. It plans them again from the ledger's settings.

As a program, it is one of a pool: it reads a job's key on each line, and answers with a line when the job has ended.
"""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from harness.device import Device
from harness.store import Store
from harness.sweep.config import Config
from harness.sweep.executors.job import LOG_FORMAT, noting, perform
from harness.sweep.ledger import Ledger
from harness.sweep.plan import Planner
from reports.errors import DiskFull

log = logging.getLogger("harness")


class Worker:
    """Its log goes to standard error."""

    def __init__(self, ledger: Ledger, device: str | None = None) -> None:
        logging.basicConfig(format=LOG_FORMAT)
        log.setLevel(logging.INFO)
        log.getChild("training").setLevel(logging.DEBUG)  # the holdout's scores, which `--verbose` shows elsewhere
        os.chdir(ledger.sweep.working_folder)
        self.ledger = ledger
        self.config = Config.parse(ledger.sweep.config | ({"device": device} if device else {}), "setting")
        self.planner = Planner(self.config, ledger.sweep)
        if self.planner.device.where.type == "cpu":
            torch.set_num_threads(ledger.sweep.threads)  # the order of a sum, and so its rounding, depends on them

    def do(self, key: str) -> None:
        job = self.ledger.jobs[key]
        log.info("%s", job.title)
        with noting(self.ledger, job):
            device = Device.choose(self.config.device, self.config.precision)  # refuses one that this machine lacks
            if device.where.type == "cuda":
                torch.cuda.set_device(device.where)
            work = self.planner.plan(self.config.model_copy(update={"tasks": (job.task,), "seeds": (job.seed,)}))
            perform(work, self.ledger, job)


def serve(store: str, sweep: str, device: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a method prints is no answer
    worker = Worker(Ledger(Store(Path(store)), sweep), device)
    threading.Thread(target=_end_with, args=[worker.ledger.leader.pid], daemon=True).start()
    for key in map(str.strip, sys.stdin):
        with worker.ledger.new_log(key).open("ab") as file:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(file.fileno(), stream.fileno())
        with suppress(DiskFull):  # which is noted
            worker.do(key)
        print(key, file=answers, flush=True)


def _end_with(leader: int) -> None:
    wait_for_end(leader)
    signal.raise_signal(signal.SIGTERM)  # on Windows, `os.kill` would leave a training no time for its checkpoint


def wait_for_end(leader: int, pause_seconds: float = 1) -> None:
    """Of the process that started this one. It need not be the parent, which in a venv on Windows is a launcher."""
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it has ended, or its id is another user's by now
        process = psutil.Process(leader)
        if process.create_time() > psutil.Process().create_time():  # its id was given out again
            return
        # `is_running` is not misled by a later process with the same id, but does count one that nobody has waited for.
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(pause_seconds)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        serve(*sys.argv[1:])
