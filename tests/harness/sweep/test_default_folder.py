"""The run folder that is taken without `--out`."""

import json
import shutil
from pathlib import Path

import pytest

import harness
from harness.sweep import config as config_module
from harness.sweep import config_layers

SAMPLE = Path(__file__).parents[2] / "formats/v1"
REQUESTS = [
    {},
    {"timing": False},
    {"max_eval": 5},
    {"max_train": 5},
    {"data_dir": "glue"},
    {"methods": ["pkd"]},
    {"training": {"epochs": 1}},
    {"options": {"pkd": {"beta": 3}}},
    {"train": "rows.csv", "tasks": None},
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def edit_presets(monkeypatch):
    def edit(changes):
        original = config_module.preset_values
        for module in (config_module, config_layers):
            monkeypatch.setattr(module, "preset_values", lambda name: config_module.merged(original(name), changes))

    return edit


def folder(**settings):
    return harness.load_config(**{"tasks": ["mnli"], "device": "cpu", "precision": "fp32"} | settings).run_folder


def test_each_request_has_its_own_however_it_is_spelt():
    assert len({folder(**request) for request in REQUESTS}) == len(REQUESTS)
    assert folder(speedups=[3, 2], methods=["pkd", "table1"], preset="laptop") == folder()


def test_an_edited_preset_renames_none(edit_presets):
    before = [folder(**request) for request in REQUESTS]
    rows = {"mnli": 9, "own": 9}
    edit_presets({"max_eval": 77, "max_train": rows, "training": {"warmup": 0.2}, "options": {"kd": {"epochs": 4}}})
    assert [folder(**request) for request in REQUESTS] == before


def test_a_new_setting_renames_only_the_folders_of_those_who_use_it(monkeypatch):
    class Later(harness.Config):
        novelty: int = 1

    before = folder()
    for module in (config_module, config_layers):
        monkeypatch.setattr(module, "Config", Later)
    assert folder() == before != folder(novelty=2)


@pytest.mark.parametrize("finished", [True, False])
def test_the_first_releases_folder_is_found(edit_presets, finished):
    shutil.copy(SAMPLE / "bench.toml", ".")
    shutil.copytree(SAMPLE / "backbone", "backbone")
    released = shutil.copytree(SAMPLE / "run", Path("runs/demo-smoke-0a1b2c"))
    local = json.loads((released / "local.json").read_text())
    local["config"]["backbone"] = str(Path("backbone").absolute())  # the sample names no machine's path
    (released / "local.json").write_text(json.dumps(local))
    if finished:
        edit_presets({"training": {"warmup": 0.2}, "options": {"kd": {"epochs": 4}}})
    else:
        (released / "results.json").unlink()
    assert folder(file="bench.toml", tasks=None) == released
    for other in ({"seeds": [1]}, {"options": {"pabee": {"epochs": 2}}}, {"data_dir": "glue"}):
        assert folder(file="bench.toml", tasks=None, **other) != released
