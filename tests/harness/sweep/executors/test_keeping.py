"""What is kept and what is replaced: run folders, and the store."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

import harness
import harness.sweep.run
from harness.store import Store
from harness.sweep.config import merged
from harness.sweep.executors.job import perform
from harness.sweep.ledger import Ledger
from harness.sweep.overwrites import check_same_run
from harness.tasks import demo
from methods.bert_nl import BertNL
from reports.page import settings_text


def test_a_run_folder_is_replaced_by_other_settings_only_on_request(small):
    config = small(methods=["bert-nl", "theseus"])
    harness.run(config)
    (config.run_folder / "mine.txt").touch()

    def again(overwrite=False, **changes):
        return harness.run(config.model_copy(update=changes), overwrite=overwrite)

    before = (config.run_folder / "results.json").read_bytes()
    for changes in (
        {"seeds": (1,)},
        {"methods": ("baseline", "bert-nl")},
        {"training": {"epochs": 2}},
        {"data_dir": Path("other")},
    ):
        with pytest.raises(harness.InputError, match=f"holds a run with {next(iter(changes))} = .* --overwrite"):
            again(**changes)
    assert (config.run_folder / "results.json").read_bytes() == before
    assert again(methods=("baseline", "theseus", "bert-nl"), timing=True).rows[1].speedup_latency
    with pytest.raises(harness.InputError, match="timing = True"):
        again()
    (config.run_folder / "local.json").unlink()  # as in a published run
    again(timing=True)
    [row] = again(overwrite=True, methods=("baseline",)).rows
    assert list(config.run_folder.glob("traces/*")) == [config.run_folder / row.trace_file]
    assert (config.run_folder / "mine.txt").exists()


def test_only_the_tables_of_the_methods_and_tasks_that_a_run_uses_make_it_another_run(small):
    compose = {"lean": {"method": "int8", "of": "bert-nl"}}
    config = small(methods=["lean"], compose=compose, max_train={"demo": 80})
    harness.run(config)

    def check(**changes):
        edited = {key: merged(getattr(config, key), table) for key, table in changes.items()}
        check_same_run(harness.plan(config.model_copy(update=edited)))

    unused = {"pabee": {"mix": True}}
    check(options=unused, task_options={"demo": unused, "rte": {"bert-nl": {"epochs": 9}}}, max_train={"rte": 9})
    for changes in (
        {"options": {"bert-nl": {"epochs": 9}}},  # of what is quantised
        {"options": {"int8": {"at": 4}}},  # of what the composed method is made of
        {"task_options": {"demo": {"baseline": {"epochs": 9}}}},
        {"max_train": {"demo": 79}},
    ):
        with pytest.raises(harness.InputError, match=f"holds a run with {next(iter(changes))} = "):
            check(**changes)


def test_a_run_from_before_a_setting_is_not_replaced_by_one_that_changes_it(small):
    later = {"standard_recipe": {"keep": "best"}, "epoch_share": 0.5}
    config = small(methods=["baseline"])
    harness.run(config)
    for file in (config.run_folder / "results.json", config.run_folder / "local.json"):
        record = json.loads(file.read_text("utf-8"))
        record["config"] = {key: value for key, value in record["config"].items() if key not in {*later, "pooling"}}
        file.write_text(json.dumps(record), "utf-8")
    check_same_run(harness.plan(config))
    check_same_run(harness.plan(config.model_copy(update={"pooling": "first"})))  # as that run pooled
    for key, value in later.items():
        with pytest.raises(harness.InputError, match=f"holds a run with {key} = "):
            check_same_run(harness.plan(config.model_copy(update={key: value})))


def test_a_run_folder_is_replaced_by_other_rows_or_another_backbone_only_on_request(
    small, models, tmp_path, monkeypatch
):
    backbone = shutil.copytree(models.four, tmp_path / "backbone")
    first = harness.run(config := small(methods=["baseline"], backbone=str(backbone)))
    (backbone / "added.json").write_text("{}")
    with pytest.raises(harness.InputError, match=r"another revision of .* --overwrite"):
        harness.run(config)
    splits = demo.generate()
    splits["train"].labels[:] ^= 1
    monkeypatch.setattr(demo, "generate", lambda: splits)
    with pytest.raises(harness.InputError, match=r"other rows of demo.* --overwrite"):
        harness.run(config)
    assert harness.read_results(config.run_folder) == first != harness.run(config, overwrite=True)


def test_a_dry_run_says_that_the_run_would_be_refused(small, bench):
    harness.run(config := small(methods=["baseline"]))
    Path("bench.toml").write_text(settings_text(config.public() | {"cache_dir": str(config.cache_dir)}))
    for flags, warned in (("", False), ("--seeds 1", True), ("--seeds 1 --overwrite", False)):
        result = bench("run", "--dry-run", "--out", config.out, *flags.split())
        assert (result.exit_code, "would be refused" in result.stderr) == (0, warned)


def test_seeds_that_are_planned_together_have_the_keys_that_each_has_alone(small):
    def keys(*seeds):
        return [(node.title, node.key) for node in harness.plan(small(methods=["all"], seeds=seeds)).nodes()]

    together = keys(0, 7)
    assert together == keys(0) + keys(7) and len({key for _, key in together}) == len(together)


def test_a_run_that_another_store_wrote_meanwhile_is_not_replaced(small, monkeypatch):
    config, execute = small(methods=["baseline"]), harness.sweep.run.execute

    def overtaken(*arguments):
        monkeypatch.undo()
        harness.run(small(methods=["baseline"], seeds=[1], out=config.out))
        return execute(*arguments)

    monkeypatch.setattr(harness.sweep.run, "execute", overtaken)
    with pytest.raises(harness.InputError, match="holds a run with seeds"):
        harness.run(config)
    assert [row.seed for row in harness.read_results(config.out).rows] == [1]


def test_stored_weights_are_as_readable_as_the_users_other_files(small):
    harness.run(config := small(methods=["baseline"]))
    assert len({file.stat().st_mode for file in config.cache_dir.glob("entries/*/*")}) == 1


def test_pruning_goes_by_last_use_and_spares_what_a_kept_run_needs(small, bench, trained):
    old = small(methods=["deebert"])
    recent, other = (small(cache_dir=old.cache_dir, seeds=[seed]) for seed in (1, 2))
    for config in (old, recent, other):
        harness.run(config)
    for path in old.cache_dir.rglob("*"):
        os.utime(path, (time.time() - 40 * 86_400,) * 2)
    harness.run(recent)
    (old.cache_dir / "drafts" / ("0" * 24)).mkdir()

    def cache(*flags):
        return json.loads(bench("cache", "--json", "--cache-dir", old.cache_dir, *flags).stdout)["items"]

    listed = cache()
    model = next(item for item in listed if item["title"] == "demo, seed 0: baseline")
    assert model["kind"] == "model" and round(model["unused_days"]) == 40
    assert model["size_bytes"] >= Path(model["folder"], "weights.safetensors").stat().st_size
    would = cache("--prune", "--keep", old.run_folder, "--dry-run")
    assert len(cache()) == len(listed)
    removed = cache("--prune", "--keep", old.run_folder)
    assert [item["key"] for item in removed] == [item["key"] for item in would]
    assert {item["title"][:12] for item in removed if item["kind"] not in ("logs", "draft")} == {"demo, seed 2"}
    assert len(cache()) == len(listed) - len(removed) and "draft" in {item["kind"] for item in removed}

    trained.clear()
    assert all(step.stored for config in (old, recent) for step in harness.plan(config).steps())
    cache("--prune", "--unused-days", 0)
    assert not cache()


def test_a_folder_that_is_no_store_is_left_alone(tmp_path):
    (tmp_path / "drafts" / "my novel").mkdir(parents=True)
    assert not harness.prune_cache(tmp_path, unused_days=0).items
    assert [path.name for path in tmp_path.rglob("*")] == ["drafts", "my novel"]


def test_the_estimate_of_disk_space_is_near_what_is_stored(small):
    config = small(methods=["table1"], seeds=[0])
    nodes = harness.plan(config).nodes()
    harness.run(config)
    real = sum(item.size_bytes for item in harness.list_cache(config.cache_dir).items if item.kind == "model")
    # Position tables and the tokenizer, which it leaves out, are a large part of these tiny models only.
    assert 0.4 < sum(node.job.disk_bytes(node.experiment.setup) for node in nodes) / real < 1.2


@pytest.fixture
def stop_before_writing(monkeypatch):
    def run(config):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr("harness.sweep.run.write_run", lambda *_: 1 / 0)
            harness.run(config)

    return run


def test_what_a_stopped_sweep_measured_is_used_only_while_it_holds(small, stop_before_writing, monkeypatch, caplog):
    caplog.set_level("INFO", "harness")
    stop_before_writing(config := small(seeds=[0, 1]))
    assert not harness.prune_cache(config.cache_dir, unused_days=0, keep=[config.run_folder]).items
    work = harness.plan(config)
    work.store.remove(work.nodes()[-1].key)
    monkeypatch.setattr(BertNL, "train", lambda _, context: harness.Predictor([context.pretrained(depth=1)]))
    work.nodes()[-1].train(work.store)  # as another run would
    caplog.clear()
    assert [row.mean_layers for row in harness.run(config).rows] == [4, 2, 4, 1]
    assert "seed 0: scoring" not in caplog.text
    stop_before_writing(config.model_copy(update={"figures": True}))
    assert not harness.run(config).failed


def test_a_scoring_job_that_dies_costs_no_earlier_results(small, monkeypatch):
    first = harness.run(config := small())
    monkeypatch.setattr("harness.sweep.executors.job.measure", lambda *_: 1 / 0)
    with pytest.raises(harness.JobFailed, match="keeps its earlier results"):
        harness.run(config)
    assert harness.read_results(config.run_folder) == first


def test_a_job_refuses_scored_rows_that_changed_while_it_waited(small, stop_before_writing, monkeypatch):
    stop_before_writing(config := small())
    splits = demo.generate()
    splits["dev"].labels[:] ^= 1
    monkeypatch.setattr(demo, "generate", lambda: splits)
    work = harness.plan(config)
    ledger = Ledger.of(work.store, config.run_folder)
    with pytest.raises(RuntimeError, match="has changed since the sweep began"):
        perform(work, ledger, ledger.sweep.jobs[-1])


def test_a_damaged_record_of_a_sweep_stops_nothing(small):
    harness.run(config := small())
    os.truncate(next(config.cache_dir.rglob("sweep.json")), 9)
    assert harness.list_cache(config.cache_dir).items and not harness.status(cache_dir=config.cache_dir)
    assert not harness.run(config).failed


def test_status_follows_a_repeat_into_another_store_while_the_results_keep_theirs(small, stop_before_writing, tmp_path):
    harness.run(config := small())
    stop_before_writing(config.model_copy(update={"cache_dir": tmp_path / "other"}))
    assert [sweep.state for sweep in harness.status(config.run_folder)] == ["stopped"]
    shutil.rmtree(tmp_path / "other")
    harness.export(config.run_folder, tmp_path / "model", "baseline")
    harness.run(config)
    assert [sweep.state for sweep in harness.status(config.run_folder)] == ["finished"]


def test_a_job_that_was_stored_before_stays_done_when_its_model_is_removed(small):
    harness.run(first := small())
    harness.run(config := small(cache_dir=first.cache_dir))
    shutil.rmtree(config.cache_dir / "entries")
    [sweep] = harness.status(config.run_folder)
    assert [job.state for job in sweep.jobs] == ["done"] * 3


def test_status_outlives_a_slurm_out_of_reach_and_a_damaged_run(small, stop_before_writing, monkeypatch, tmp_path):
    stop_before_writing(config := small())
    ledger = Ledger.of(Store(config.cache_dir), config.run_folder)
    ledger.begin(ledger.sweep.model_copy(update={"config": ledger.sweep.config | {"executor": "slurm"}}))
    ledger.reset(ledger.sweep.jobs[-1].key)
    monkeypatch.setenv("PATH", "")
    [sweep] = harness.status(cache_dir=config.cache_dir)
    assert (sweep.state, [job.state for job in sweep.jobs]) == ("unknown", ["done", "done", "unknown"])
    assert "squeue failed" in sweep.jobs[-1].detail

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BENCH_CACHE_DIR", str(config.cache_dir))
    Path("runs/damaged").mkdir(parents=True)
    Path("runs/damaged/local.json").write_text("{")
    assert harness.status() == [sweep]
