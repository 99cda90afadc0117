"""A worker lives as long as the command that leads it."""

import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from harness.sweep.executors import worker


@pytest.fixture
def leader():
    """A process that is not this one's parent, as a leader isn't behind a launcher."""
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


def watching(pid):
    thread = threading.Thread(target=worker.wait_for_end, args=[pid, 0.01], daemon=True)
    thread.start()
    return thread


def ends(thread, seconds=10):
    thread.join(seconds)
    return not thread.is_alive()


@pytest.mark.parametrize("waited_for", [True, False], ids=["gone", "zombie"])
def test_a_leader_that_is_not_the_parent_is_watched_until_it_ends(leader, monkeypatch, waited_for):
    younger, process = SimpleNamespace(create_time=lambda: time.time() + 60), psutil.Process
    patched = SimpleNamespace(**vars(psutil) | {"Process": lambda pid=None: process(pid) if pid else younger})
    monkeypatch.setattr(worker, "psutil", patched)
    thread = watching(leader.pid)
    assert not ends(thread, 0.2)
    leader.kill()
    if waited_for:
        leader.wait()
    assert ends(thread)


def test_a_later_process_with_the_leaders_id_is_not_taken_for_it(leader):
    assert ends(watching(leader.pid))


def test_a_worker_behind_a_launcher_outlives_its_start_and_ends_with_the_leader(fork, tmp_path):
    def work(leader):
        threading.Thread(target=worker._end_with, args=[leader], daemon=True).start()
        time.sleep(0.2)
        (tmp_path / "started").touch()
        time.sleep(20)

    def launch(leader):
        (tmp_path / "code").write_text(str(fork(lambda: work(leader))()))

    def lead():
        leader = os.getpid()
        fork(lambda: launch(leader))
        until(lambda: (tmp_path / "started").exists() or (tmp_path / "code").exists())

    fork(lead)()
    until(lambda: (tmp_path / "code").exists() and (tmp_path / "code").read_text())
    assert ((tmp_path / "started").exists(), (tmp_path / "code").read_text()) == (True, "-15")


def until(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
