"""A sweep that is killed or cancelled goes on to the results that it would have had."""

import os
import random
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import harness
from harness.commands.verify.interruptions import Stop, Stopping, retrained_with_stops
from harness.device import Device
from harness.store import Store
from harness.training.loop import Loop
from reports.page import settings_text

INTERVAL, KILLS = 2, 20
SWEEP = {
    "methods": ["pabee", "theseus", "tinybert"],
    "options": {"theseus": {"epochs": 2, "keep": "best"}},
    "max_train": 48,
    "checkpoint_seconds": INTERVAL,
}


def run_watched(config, diary, die_at=None):
    """Notes each update and each change to a folder, and dies at the one with that number. An update takes a second."""
    file, update, events, clock = os.open(diary, os.O_WRONLY | os.O_CREAT | os.O_APPEND), Loop.update, [], [0]

    def event(kind, written=None):
        os.write(file, f"{kind}\n".encode())
        events.append(kind)
        if len(events) - 1 == die_at:
            for half in filter(Path.is_file, (written, *written.glob("*")) if written else ()):
                os.truncate(half, half.stat().st_size // 2)  # as a write that was under way leaves it
            os.kill(os.getpid(), signal.SIGKILL)

    def counted(loop, step):
        update(loop, step)
        clock[0] += 1
        event("update")

    def audit(name, arguments):
        if name == "os.rename":
            source = Path(arguments[0])
            event("write", source if "draft" in source.name + source.parent.name * source.is_dir() else None)
        elif name == "shutil.rmtree" and Path(arguments[0]).exists():
            event("removal")

    Loop.update, Device.clock = counted, lambda _: clock[0]
    sys.addaudithook(audit)
    harness.run(config)


@pytest.fixture(scope="module")
def undisturbed(small, fork, tmp_path_factory):
    config, diary = small(**SWEEP), tmp_path_factory.mktemp("diary") / "events"
    harness.run(small())  # so that each fork finds all that a run imports
    assert fork(lambda: run_watched(config, diary))() == 0
    assert not harness.read_results(config.run_folder).failed
    return config, diary.read_text().split()


def stored(config):
    store = harness.plan(config).store
    return {key: store.entry(key)["files"] for key in store if "identity" in store.entry(key)}


@pytest.mark.parametrize("kill", range(KILLS))
def test_a_killed_sweep_resumes_to_the_same_results(small, fork, undisturbed, tmp_path, kill):
    (reference, events), config, diary = undisturbed, small(**SWEEP), tmp_path / "events"
    # Kills take turns in training and in writing, and each has its own stretch of the sweep.
    moments = [number for number, kind in enumerate(events) if (kind == "update") == kill % 2]
    stretch = moments[len(moments) * (kill // 2) * 2 // KILLS : len(moments) * (kill // 2 + 1) * 2 // KILLS]
    assert fork(lambda: run_watched(config, diary, random.Random(kill).choice(stretch)))() == -signal.SIGKILL
    assert not any(item.damage for item in harness.list_cache(config.cache_dir, verify=True).items)
    assert fork(lambda: run_watched(config, diary))() == 0

    ours, theirs = (harness.read_results(one.run_folder) for one in (config, reference))
    assert (ours.rows, ours.curves) == (theirs.rows, theirs.curves)
    assert stored(config) == stored(reference)
    for name in ("results.csv", *(row.trace_file for row in theirs.rows)):
        assert (config.run_folder / name).read_bytes() == (reference.run_folder / name).read_bytes()
    assert 0 <= diary.read_text().split().count("update") - events.count("update") <= INTERVAL


def test_a_cancelled_sweep_writes_a_checkpoint_and_goes_on_from_it(small, fork, bench, findings, tmp_path, capsys):
    config, waiting = small(methods=["interrupted"]), tmp_path / "waiting"
    Path("bench.toml").write_text(settings_text(config.public() | {"cache_dir": str(config.cache_dir)}))

    def command():
        os.environ["WAIT_TO_BE_CANCELLED"] = str(waiting)
        return bench("run", "--out", config.run_folder).exit_code

    ended, deadline = fork(command), time.monotonic() + 60
    while not waiting.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert "under way; 1 done, 1 running, 1 waiting." in bench("status").stdout
    assert not harness.prune_cache(config.cache_dir, unused_days=0).items
    assert "only one of" in bench("status", "--cancel", "--log", 1).stderr
    assert bench("status", "--cancel").exit_code == 0
    assert ended() == 130
    assert "cancelled; 1 done, 2 stopped." in bench("status", config.run_folder).stdout
    assert bench("status", "--cancel").exit_code == 2

    capsys.readouterr()
    resumed = harness.run(config)
    assert capsys.readouterr().out == "update 3\nupdate 4\n"
    assert findings(resumed) == findings(harness.run(small(methods=["interrupted"])))
    assert "Going on" not in bench("status", "--log", 1).stdout
    assert "[2/2] demo, seed 0: interrupted" in bench("status", "--log", 2).stdout


def test_cancelling_interrupts_a_program_and_does_not_end_it(small, fork, monkeypatch):
    config = small()
    monkeypatch.setattr(harness.Context, "fit", lambda *_: harness.cancel(config.run_folder))

    def program():
        with pytest.raises(KeyboardInterrupt):
            harness.run(config)
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

    assert fork(program)() == 0


def test_a_mask_that_outlives_an_update_is_in_the_checkpoint(small, tmp_path):
    work = harness.plan(small(methods=["magnitude-pruning"], options={"magnitude-pruning": {"mask_every": 3}}))
    node = work.nodes()[-1]
    node = replace(node, job=node.job.model_copy(update={"prune_from": 0.0, "epochs": 2}))
    node.train(work.store)
    for stop in (2, 4):
        assert retrained_with_stops(node, work.store, tmp_path / str(stop), stop) == work.store.entry(node.key)["files"]


def test_a_damaged_checkpoint_is_named_and_not_used(small, bench, tmp_path, caplog):
    work = harness.plan(small(methods=["baseline"], checkpoint_seconds=0))
    [node] = work.nodes()
    with pytest.raises(Stop):
        node.train(Stopping(tmp_path, 2))
    *_, file = sorted(tmp_path.rglob("state.safetensors"))
    assert bench("cache", "--verify", "--cache-dir", tmp_path).exit_code == 0
    file.write_bytes(file.read_bytes()[:-400] + bytes(400))
    verified = bench("cache", "--verify", "--cache-dir", tmp_path)
    assert (verified.exit_code, f"{file} fails its checksum" in verified.stdout) == (3, True)
    for store in (Store(tmp_path), work.store):
        node.train(store)
    assert "'checkpoint at update 2' is damaged" in caplog.text
    assert Store(tmp_path).entry(node.key)["files"] == work.store.entry(node.key)["files"]
    assert not list(tmp_path.rglob("state.safetensors"))
