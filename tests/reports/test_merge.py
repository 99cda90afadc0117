import json

import pytest

from reports.errors import InputError
from reports.folder import read_results
from reports.merge import merge


def test_runs_of_other_tasks_and_other_methods_join(row, results):
    untimed = row("baseline", 1, 84, latency_ms=None)
    runs = {
        "a": results(row("baseline", 1, 84), row("pkd", 2, None)),
        "b": results(untimed, row("pkd", 2, 80), row("deebert", 3, 70)),
        "c": results(row("baseline", 1, 90, "sst2"), precision="bf16"),
    }
    joined = [(r.task, r.method, r.score, r.latency_ms) for r in merge(runs, ["pkd"]).rows]
    assert joined == [("rte", "baseline", 84, 90), ("rte", "pkd", 80, 45), ("sst2", "baseline", 90, 90)]
    with pytest.raises(InputError, match="No method 'theseus'"):
        merge(runs, ["theseus"])


@pytest.mark.parametrize(
    "change",
    [
        {"precision": "bf16"},
        {"backbone_revision": "other"},
        {"data": {"train": "other"}},
        {"runtime": "reference"},
        {"max_length": 64},
        {"match": "flops"},
        {"hardware": "A GPU"},
    ],
)
def test_unequal_footing_is_refused_by_name(row, results, change):
    with pytest.raises(InputError, match=f"a and b can't share RTE's column: they differ in {next(iter(change))}"):
        merge({"a": results(row("pkd", 2, 80)), "b": results(row("deebert", 2, 70), **change)})


@pytest.mark.parametrize("change", [{"metric": "f1"}, {"labels": ("yes", "no")}])
def test_seeds_that_were_scored_otherwise_are_not_averaged(row, results, change):
    other = results(row("pkd", 2, 70, seed=1))
    other.tasks["rte"] = other.tasks["rte"].model_copy(update=change)
    with pytest.raises(InputError, match=f"they differ in {next(iter(change))}"):
        merge({"a": results(row("pkd", 2, 80)), "b": other})


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ({"options": {"epochs": 1, "added": 5}}, r"baseline\.added"),
        ({"options": {"epochs": 2}}, r"baseline\.epochs"),
        ({"model_key": "other"}, "different models for baseline"),
        ({"seed": 1}, "seeds"),
    ],
)
def test_methods_of_one_column_must_share_baseline_and_seeds(row, results, baseline, message):
    first = results(row("baseline", 1, 84), row("pkd", 2, 80))
    second = results(row("baseline", 1, 84, **baseline), row("deebert", 2, 70, seed=baseline.get("seed", 0)))
    with pytest.raises(InputError, match=message):
        merge({"a": first, "b": second})


def test_seeds_of_one_cell_must_share_options(row, results):
    runs = {"a": results(row("pkd", 2, 80)), "b": results(row("pkd", 2, 81, seed=1))}
    assert len(merge(runs).rows) == 2
    with pytest.raises(InputError, match=r"pkd\.epochs"):
        merge(runs | {"c": results(row("pkd", 2, 82, seed=2, options={"epochs": 9}))})


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 99}, "format version 99"), ({"rows": [{}]}, "damaged at rows.0.task")]
)
def test_a_newer_or_damaged_run_is_refused(row, results, tmp_path, change, message):
    (tmp_path / "results.json").write_text(json.dumps(results(row("pkd", 2, 80)).model_dump() | change))
    with pytest.raises(InputError, match=message):
        read_results(tmp_path)


def test_a_composed_method_that_is_left_out_takes_its_options_along_unless_another_names_it(row, results):
    run = results(*(row(name, 2, 80) for name in ("pkd", "lean", "leaner", "int8")))
    changed = ["baseline.epochs=2", "lean.of=kd", "leaner.of=pkd", "int8.of=leaner"]
    record = run.tasks["rte"].model_copy(update={"changed_options": changed})
    run = run.model_copy(update={"tasks": {"rte": record}, "config": {"compose": {"lean": {}, "leaner": {}}}})
    assert merge({"run": run}).tasks["rte"].changed_options == changed
    assert merge({"run": run}, ["int8"]).tasks["rte"].changed_options == [changed[0], *changed[2:]]
