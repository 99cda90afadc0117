import gc
import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path
from types import FunctionType, ModuleType

import pytest

import harness
from harness.tasks.task import Split
from harness.training import plugins

TESTS = Path(__file__).parents[2]
MARGIN = re.search(r"```python\n(.*?)```", (TESTS.parent / "docs/plugins.md").read_text("utf-8"), re.DOTALL)[1]


@pytest.fixture
def plugin(tmp_path):
    def write(text=MARGIN, name="margin.py"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_an_installed_package_is_listed_and_gets_its_rows(sweep, configure, tmp_path):
    source = shutil.copytree(TESTS / "sample_plugin", tmp_path / "source")
    install = ["pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target", tmp_path / "site", source]
    subprocess.run([sys.executable, "-m", *install], check=True)

    def bench(*words):
        command, environment = Path(sys.executable).with_name("bench"), os.environ | {"PYTHONPATH": "site"}
        return subprocess.run(
            [command, *words], cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
        )

    listed = bench("methods", "--json")
    assert {"by-length", "deebert"} < {method["name"] for method in json.loads(listed.stdout)}
    assert "The plugin 'unfinished' (accelbench_sample.unfinished:Unfinished) can't be loaded" in listed.stderr
    bench("run", "--config", configure.file, "--methods", "by-length", "--out", "run")
    assert re.search(r"\| By length +\| \**\d+\.\d \(3\.0\dx|2\.9\dx\)", (tmp_path / "run/table.md").read_text("utf-8"))


def test_editing_a_file_retrains_its_methods_and_no_others(configure, models, plugin, trained):
    small = {"backbone": models.four, "speedups": [2], "max_train": 32, "max_eval": 32}
    harness.run(configure(methods=["deebert"], **small))

    def run(text):
        trained.clear()
        other = plugin(MARGIN.replace('"margin", "Margin"', '"other", "Other"'), "other.py")
        harness.run(configure(plugins=[plugin(text), other], methods=["margin", "other", "deebert"], **small))
        return trained.copy()

    assert [run(MARGIN), run(MARGIN), run(MARGIN.replace("-2]", "-1]"))] == [["margin", "other"], [], ["margin"]]


def test_an_option_is_described_by_its_docstring_or_by_that_of_the_one_it_overrides(plugin):
    added = '    epochs: int = 9\n    floor: float = 0.5\n    """The least\n    margin."""\n    bare: int = 0\n'
    source = f"from methods.deebert import DeeBert\nclass Mine(DeeBert):\n{added}    name = 'mine'\n"
    options = harness.registered_methods([plugin(source)])["mine"].describe()["options"]
    said = [options[name].get("description") for name in ("floor", "epochs", "bare")]
    inherited = harness.Recipe.model_fields["epochs"].description
    assert inherited.startswith("Passes over the training rows.")
    assert (said, options["epochs"]["default"]) == (["The least\nmargin.", inherited, None], 9)


def test_a_files_methods_join_the_default_ones(plugin):
    assert harness.load_config(tasks=["demo"], plugins=[plugin()]).methods[-2:] == ("cascadebert", "margin")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def (", "SyntaxError"),
        ("import no_such_module", "no_such_module"),
        ("raise SystemExit(1)", "SystemExit"),
        ("x = 1", "defines no subclass"),
        (MARGIN.replace("def train", "def trian"), "Margin must define train"),
        (MARGIN.replace('"margin", "Margin"', '"../x", "X"'), "is no name for a method"),
    ],
)
def test_a_file_that_fails_to_load_is_named_and_the_others_work(bench, sweep, configure, plugin, text, message):
    flags = ["--plugin", plugin(text, "broken.py"), "--plugin", plugin(), "--set", "lost.option=1", "--dry-run"]
    flags += ["--methods", "all"]
    result = bench("run", "--config", configure.file, *flags)
    assert (result.exit_code, "seed 0: margin" in result.stdout) == (0, True)
    assert re.search(rf"broken\.py can't be loaded: .*{message}", result.stderr)
    assert "broken.py did not load" in bench("run", "--config", configure.file, *flags, "--methods", "lost").stderr


def test_a_missing_file_or_a_taken_name_is_refused(bench, plugin):
    assert "Can't read the plugin absent.py" in bench("methods", "--plugin", "absent.py").stderr
    result = bench("methods", "--plugin", plugin(MARGIN.replace('"margin", "Margin"', '"pkd", "Mine"')))
    assert (result.exit_code, "and so does accelbench" in result.stderr) == (2, True)


def test_no_package_takes_a_built_in_name(monkeypatch, caplog):
    built_in = harness.registered_methods()["pkd"]
    monkeypatch.setattr(harness, "Impostor", type("Impostor", (built_in,), {"__module__": "harness"}), raising=False)
    points = [EntryPoint("pkd", value, plugins.GROUP) for value in ("harness:Impostor", "methods.pkd:Pkd")]
    monkeypatch.setattr(plugins, "entry_points", lambda group: points)
    assert plugins.installed.__wrapped__().methods == {"pkd": built_in}
    assert "(harness:Impostor) can't be loaded: ValueError: the name 'pkd' is taken" in caplog.text


PEEKS = """
    def evaluate(self, evaluation):
        [(name, own)] = evaluation.config.data.items()
        data = __import__("harness").load_task(name, max_eval=evaluation.config.max_eval, own=own)
        outcome, labels = evaluation.at_target(), data.scored["dev"].labels
        return replace(outcome, logits=np.eye(2)[labels], layers=outcome.layers / 2)
"""


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        (
            MARGIN.replace("return ranked[:, -1] - ranked[:, -2]", "return ranked[:, -1] - ranked[:, -1].mean()"),
            ["trains"],
        ),
        (MARGIN.replace("low=0, high=1", "low=2, high=3"), ["knob"]),
        (MARGIN.replace('"Margin", False', '"Margin", True'), ["number"]),
        ("from dataclasses import replace\n" + MARGIN + PEEKS, ["layers that really", "shuffled", "export"]),
    ],
    ids=["impure", "knob", "regression", "cheats"],
)
def test_the_contract_finds_faults(sweep, plugin, text, failed):
    faults = harness.verify_method("margin", plugins=[plugin(text)], cache_dir=sweep.config.cache_dir)
    found = [name for name, fault in faults.items() if fault]
    assert len(found) == len(failed), faults
    assert all(word in name for word, name in zip(failed, found, strict=True))


def reachable(start):
    """All that attributes, items and closures lead to, short of modules and classes."""
    found, waiting = {}, [start]
    while waiting:
        if id(one := waiting.pop()) not in found and not isinstance(one, ModuleType | type):
            found[id(one)] = one
            waiting += one.__closure__ or () if isinstance(one, FunctionType) else gc.get_referents(one)
    return found.values()


def test_nothing_that_a_method_is_handed_leads_to_a_scored_label(configure, models, register):
    handed = []

    @register
    class Nosy(harness.registered_methods()["deebert"]):
        name = "nosy"

        def train(self, context):
            handed.append(context)
            return super().train(context)

        def evaluate(self, evaluation):
            handed.append(evaluation)
            return super().evaluate(evaluation)

    sizes = {"max_train": 32, "max_eval": 37, "speedups": [2], "calibrate": "holdout"}
    assert harness.run(configure(methods=["nosy"], backbone=models.four, **sizes)).failed == []
    assert len(handed) == 2
    for one in handed:
        labelled = {len(split) for split in reachable(one) if isinstance(split, Split)}
        assert (32 in labelled, 37 in labelled) == (True, False)
