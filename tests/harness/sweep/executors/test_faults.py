"""A full disk, too little memory, damaged entries, and runs that share a store."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import harness
from harness.sweep.graph import Node
from methods.bert_nl import BertNL
from reports.page import settings_text


def sound(config):
    return not any(
        item.damage or item.kind == "draft" for item in harness.list_cache(config.cache_dir, verify=True).items
    )


@pytest.fixture
def disk(tmp_path):
    """A real file system, and a way to set its size in kB."""
    (folder := tmp_path / "disk").mkdir()
    if sys.platform != "linux" or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", folder]).returncode:
        pytest.skip("this user can't mount a small disk")
    yield folder, lambda size: subprocess.run(["mount", "-o", f"remount,size={size}k", folder], check=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_stops_the_sweep_clearly_and_leaves_the_store_sound(small, disk, bench, undisturbed, findings):
    folder, resize = disk
    config = small(cache_dir=folder / "store", out=folder / "run")
    Path("bench.toml").write_text(settings_text(config.public() | {"cache_dir": "disk/store", "out": "disk/run"}))
    said = []
    for size in (4, 16, 100, 300, 420, 520, 560, 600, 640, 680, 720, 2000):
        resize(size)
        said.append(outcome := bench("run"))
        if outcome.exit_code == 0:
            break
        assert outcome.exit_code == 2 and "is full. What was finished is kept" in outcome.stderr, outcome.stderr
        assert sound(config) and not (config.run_folder / "results.json").exists()
    assert "This sweep needs roughly" in said[2].stderr and sum(one.stderr.count("done in") for one in said) == 2
    assert findings(harness.read_results(config.run_folder)) == findings(undisturbed)


def test_a_full_disk_leaves_an_earlier_run_whole(small, disk):
    folder, resize = disk
    resize(1000)
    harness.run(config := small(out=folder))
    before = {file: file.read_bytes() for file in folder.rglob("*.*")}
    with pytest.raises(OSError, match="No space"):
        (folder / "filler").write_bytes(bytes(10**6))
    with pytest.raises(harness.DiskFull):
        harness.run(config)
    assert {file: file.read_bytes() for file in folder.rglob("*.*")} == before


def gpu_runs_out():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize("allocate", [lambda: torch.empty(2**55), lambda: bytearray(2**55), gpu_runs_out])
def test_running_out_of_memory_fails_one_method_and_says_what_to_lower(small, monkeypatch, allocate):
    monkeypatch.setattr(BertNL, "train", lambda *_: allocate())
    baseline, failed = harness.run(config := small()).rows
    assert baseline.status == "ok" and failed.reason.startswith("Out of memory. Lower batch_size")
    assert sound(config)


def flip(file):
    content = bytearray(file.read_bytes())
    content[random.Random(0).randrange(len(content) // 2, len(content))] ^= 1
    file.write_bytes(content)


@pytest.fixture(scope="module")
def finished(small):
    harness.run(config := small())
    return config


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("weights.safetensors", lambda file: os.truncate(file, 1000)),
        ("weights.safetensors", flip),
        ("tokenizer-0.json", Path.unlink),
        ("entry.json", lambda file: os.truncate(file, 0)),
        ("entry.json", lambda file: file.write_text(file.read_text().replace('"parameters": ', '"parameters": 1'))),
        ("trace.npz", flip),
    ],
)
def test_a_damaged_entry_is_named_and_made_again(finished, bench, undisturbed, findings, trained, caplog, name, harm):
    model = harness.plan(finished).store.folder(undisturbed.rows[1].model_key)
    harm(file := next(finished.cache_dir.rglob(name)) if name == "trace.npz" else model / name)
    listed = bench("cache", "--verify", "--cache-dir", finished.cache_dir)
    assert listed.exit_code == 3 and f"{file} fails its checksum" in listed.stdout
    if name != "trace.npz":
        with pytest.raises(harness.InputError, match="is damaged"):
            harness.export(finished.run_folder, "model", "bert-nl")
    assert findings(harness.run(finished)) == findings(undisturbed)
    assert f"{file} fails its checksum. It is removed" in caplog.text
    assert trained == ["bert-nl (2 layers)"] * (name != "trace.npz") and sound(finished)


def test_a_model_that_is_made_again_otherwise_is_traced_again(small, monkeypatch):
    first = harness.run(config := small()).rows[1]
    harness.plan(config).store.remove(first.model_key)
    monkeypatch.setattr(BertNL, "train", lambda _, context: harness.Predictor([context.pretrained(depth=1)]))
    again = harness.run(small(cache_dir=config.cache_dir)).rows[1]
    with pytest.raises(harness.InputError, match="trained again since this run"):
        harness.export(config.run_folder, config.run_folder / "model", "bert-nl")
    assert (again.model_key, first.mean_layers, again.mean_layers) == (first.model_key, 2, 1)


@pytest.mark.parametrize("one_folder", [False, True])
def test_two_runs_that_share_a_store_train_each_model_once(small, fork, findings, tmp_path, monkeypatch, one_folder):
    def noted(node, store):
        made = store.ensure
        object.__setattr__(store, "ensure", lambda key, make: made(key, lambda at: note(key) or make(at)))
        train(node, store)
        object.__delattr__(store, "ensure")

    def note(key):
        with (tmp_path / "trained").open("a") as file:
            print(key, file=file)

    train = Node.train
    monkeypatch.setattr(Node, "train", noted)
    outs = [tmp_path / name for name in ("a", "a" if one_folder else "b")]
    configs = [small(methods=["bert-nl", "theseus"], cache_dir=tmp_path / "store", out=out) for out in outs]
    assert [ended() for ended in [fork(lambda c=c: not harness.run(c)) for c in configs]] == [0, 0]
    assert sorted((tmp_path / "trained").read_text().split()) == sorted(n.key for n in harness.plan(configs[0]).nodes())
    first, second = map(harness.read_results, outs)
    assert findings(first) == findings(second) and not first.failed
