"""One worker process for each device, each handed a job as soon as all that the job needs has ended."""

import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

from harness.errors import describe
from harness.sweep.ledger import SCORE_FILE, VANISHED, JobRecord, Ledger

log = logging.getLogger(__name__)
STREAMS = {"PYTHONIOENCODING": "utf-8", "PYTHONLEGACYWINDOWSSTDIO": "1"}
"""A worker points its streams at logs, which are read as UTF-8. Windows' console streams can't be pointed at a file."""


class Process:
    """A device's worker. One that dies is replaced for the next job."""

    def __init__(self, ledger: Ledger, device: str) -> None:
        self.ledger, self.device = ledger, device
        self.child: Any = None

    def give(self, key: str) -> None:
        if self.child is None or self.child.poll() is not None:
            self.stop()
            self.child = self._start()
        with suppress(OSError):  # a broken pipe, or on Windows EINVAL; `wait` then finds it dead
            self.child.stdin.write(f"{key}\n".encode())

    def _start(self) -> subprocess.Popen[bytes]:
        # -P keeps a `methods` or `reports` in the working folder from standing in for ours.
        command = [sys.executable, "-P", "-u", "-m", "harness.sweep.executors.worker"]
        arguments = [str(self.ledger.store.root.resolve()), self.ledger.name, self.device]
        environment = os.environ | STREAMS
        if self.device == "cpu":
            # Threads that spin while they wait would starve the other workers on the same cores.
            environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        return subprocess.Popen(
            command + arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, bufsize=0
        )

    def wait(self, key: str) -> None:
        if not self.child.stdout.readline():
            self.ledger.close(key, f"{VANISHED} Its exit code was {self.child.wait()}.")

    def stop(self) -> None:
        """A training writes a checkpoint first."""
        if self.child:
            self.child.terminate()
            self.child.wait()
            self.child.stdin.close()


def in_workers(ledger: Ledger, jobs: Sequence[JobRecord], devices: Sequence[str]) -> None:
    place = {job.key: number for number, job in enumerate(jobs)}
    order = TopologicalSorter({job.key: place.keys() & job.needs for job in jobs})
    order.prepare()
    idle = [Process(ledger, device) for device in reversed(devices)]
    everyone, started = list(idle), 0
    ready: list[str] = []
    running: dict[Future[None], tuple[Process, str]] = {}
    with ThreadPoolExecutor(len(devices)) as threads:
        try:
            while order.is_active():
                ready = sorted([*ready, *order.get_ready()], key=place.__getitem__)
                while ready and idle:
                    process, key = idle.pop(), ready.pop(0)
                    started += 1
                    log.info("[%d/%d] %s, on %s", started, len(jobs), ledger.jobs[key].title, process.device)
                    process.give(key)
                    running[threads.submit(process.wait, key)] = process, key
                for ended in wait(running, return_when=FIRST_COMPLETED).done:
                    ended.result()
                    process, key = running.pop(ended)
                    report_end(ledger, key)
                    if process.device != "cpu" and not ledger.done(key):
                        process.stop()  # after some faults, CUDA fails every later call of the process
                    idle.append(process)
                    order.done(key)
        finally:
            for process in everyone:
                process.stop()
            wait(running)
            for _, key in running.values():
                ledger.reset(key)  # it was stopped, and did not fail


def report_end(ledger: Ledger, key: str) -> None:
    """Say how a job of another process has ended. A full disk stops the sweep."""
    ledger.close(key)
    if failure := ledger.failure(key):
        log.error("  %s failed. %s", ledger.jobs[key].title, describe(failure))
    elif (score := ledger.job_folder(key) / SCORE_FILE).exists():
        log.info("  %s is done: %s.", ledger.jobs[key].title, score.read_text("utf-8"))
    else:
        log.info("  %s is done.", ledger.jobs[key].title)
