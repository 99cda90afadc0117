import pytest

import harness
from harness.store import Store
from harness.tasks import demo
from reports.records import TABLE1


def test_an_interrupted_entry_leaves_nothing_and_is_made_again(tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    store = Store(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        store.ensure("key", interrupted)
    assert "key" not in store
    assert not list(tmp_path.rglob("half"))
    store.ensure("key", lambda folder: {"made": 1})
    store.ensure("key", lambda folder: {"made": 2})
    assert store.entry("key") == {"made": 1, "files": {}}


def keys(config):
    entries = next(iter(harness.plan(config).entries.values()))
    return {entry.method.name: entry.node.key for entry in reversed(entries) if entry.node}


@pytest.fixture
def changed_by(configure):
    before = keys(configure())
    return lambda **settings: {name for name, key in keys(configure(**settings)).items() if key != before[name]}


@pytest.mark.parametrize(
    "settings",
    [{"seeds": [1]}, {"max_train": 255}, {"max_length": 9}, {"precision": "bf16"}, {"training": {"epochs": 2}}],
)
def test_the_experiment_is_in_every_key(changed_by, settings):
    assert changed_by(**settings) == set(TABLE1)


def test_a_change_reaches_the_models_that_depend_on_it_and_no_others(changed_by, models):
    dependants = {"baseline", "pkd", "theseus", "deebert", "cascadebert"}
    assert changed_by(options={"baseline": {"epochs": 2}}) == dependants
    assert changed_by(options={"pkd": {"alpha": 0.1}}) == {"pkd"}
    assert changed_by(options={"cascadebert": {"small_model": models.four}}) == {"cascadebert"}
    assert changed_by(backbone=models.distilled, methods=["pabee"]) == {"baseline", "pabee"}


def test_what_cannot_change_a_model_is_in_no_key(changed_by):
    assert not changed_by(max_eval=5, runtime="reference", match="flops", options={"pabee": {"tolerance": 0.5}})


def test_one_changed_training_label_changes_every_key(changed_by, monkeypatch):
    splits = demo.generate()
    splits["train"].labels[harness.load_task("demo", max_train=2).train.ids[0]] ^= 1
    monkeypatch.setattr(demo, "generate", lambda: splits)
    assert changed_by() == set(TABLE1)


def test_a_trace_is_keyed_by_its_runtime_and_inputs(configure):
    def key(**settings):
        plan = harness.plan(configure(methods=["baseline"], **settings))
        evaluation = plan.evaluation(next(iter(plan.entries.values()))[0], "dev")
        return evaluation.trace_key(evaluation.inputs)

    assert len({key(), key(timing=True), key(runtime="reference"), key(max_eval=5), key(seeds=[1])}) == 4
