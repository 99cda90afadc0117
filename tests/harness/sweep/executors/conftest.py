import os
import shutil
import socket
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

import harness

HERE = Path(__file__).parent
CLOCK = ("latency", "throughput", "clock", "matmul", "train_seconds")


@pytest.fixture(scope="session")
def small(configure, models, tmp_path_factory):
    """Makes the configuration of a sweep of a second or two, with a store of its own unless given one."""
    usual = {"backbone": models.four, "max_train": 80, "max_eval": 40, "speedups": [2], "timed_rows": 4}
    usual |= {"methods": ["bert-nl"], "plugins": [HERE / "troubled.py"]}
    return lambda **settings: configure(**usual | {"cache_dir": tmp_path_factory.mktemp("store")} | settings)


@pytest.fixture(scope="session")
def undisturbed(small):
    return harness.run(small())


@pytest.fixture(scope="session")
def findings():
    """All of a run but what a clock said."""

    def of(results):
        rows = [{k: v for k, v in row if not any(word in k for word in CLOCK)} for row in results.rows]
        return rows, results.curves, results.tasks, results.config

    return of


@pytest.fixture(scope="session")
def fork():
    """Calls a function in a process of its own, which need not import torch again. Gives a way to wait for its code."""

    def start(function):
        if not (pid := os.fork()):
            try:
                os._exit(function() or 0)
            except BaseException:
                traceback.print_exc(file=sys.__stderr__)
                os._exit(99)
        return lambda: os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    return start


@pytest.fixture(scope="module")
def slurm():
    if os.geteuid() or not all(shutil.which(name) for name in ("slurmctld", "slurmd", "sbatch", "munged")):
        pytest.skip("Slurm is not installed, or this user can't start it")
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [str(free.getsockname()[1]) for free in (one, other)]
    # pytest's own folders have names too long for a socket's.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        try:
            subprocess.run([HERE / "slurm.sh", "start", folder, *ports], check=True, timeout=60)
            yield
        finally:
            subprocess.run([HERE / "slurm.sh", "stop", folder], check=True, timeout=60)
