"""What changes a job's key, and what doesn't."""

import importlib
import shutil
from pathlib import Path
from typing import Annotated

import pytest

import harness
from harness.training.registry import Composed, Registry
from harness.training.versions import FIRST_DIGESTS, code_digest
from methods.albert import AlbertPabee
from methods.pabee import Pabee

PLUGIN = """\
import harness

class Mine(harness.Method):
    name, title = "mine", "Mine"

    def train(self, context):
        return harness.Predictor([context.pretrained()])
"""
VERSIONED = PLUGIN + "\n    version = 1\n"
fresh_digest = code_digest.__wrapped__


@pytest.fixture
def digest_of(tmp_path):
    def of(text, file="mine.py", name="mine"):
        (tmp_path / file).write_text(text)
        return code_digest(harness.registered_methods([tmp_path / file])[name])

    return of


def test_a_file_without_a_version_has_the_digest_that_the_first_release_gave_it(digest_of):
    assert digest_of(PLUGIN) == "cd606db5ea17929bc1891908"
    assert digest_of(PLUGIN + "# edited\n") != digest_of(PLUGIN)


def test_a_package_is_keyed_by_all_its_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(shutil.copytree(Path(__file__).parents[2] / "sample_plugin", tmp_path / "source"))
    kind = importlib.import_module("accelbench_sample").ByLength
    before = fresh_digest(kind)
    with (tmp_path / "source/accelbench_sample/rule.py").open("a") as rule:
        rule.write("# edited")
    assert fresh_digest(kind) != before


def test_a_users_module_in_a_folder_named_methods_shares_no_model_with_a_built_in(tmp_path, monkeypatch):
    (tmp_path / "own_pabee.py").write_text(VERSIONED.replace("class Mine", "class Pabee"))
    monkeypatch.setattr("methods.__path__", [*importlib.import_module("methods").__path__, str(tmp_path)])
    assert code_digest(importlib.import_module("methods.own_pabee").Pabee) != code_digest(Pabee)


def test_a_declared_version_stands_for_the_source(digest_of):
    assert digest_of(VERSIONED + "# edited\n") == digest_of(VERSIONED)
    assert digest_of(VERSIONED.replace("version = 1", "version = 2")) != digest_of(VERSIONED)


def test_plugins_of_one_class_name_and_version_share_no_model(digest_of):
    other_name = digest_of(VERSIONED.replace('"mine"', '"yours"'), name="yours")
    as_built_in = digest_of(VERSIONED.replace("class Mine", "class Pabee"))
    assert len({digest_of(VERSIONED), digest_of(VERSIONED, "yours.py"), other_name}) == 3
    assert as_built_in != code_digest(Pabee)


@pytest.mark.parametrize("base", ["from methods.pabee import Pabee as Base\n", VERSIONED + "Base = Mine\n"])
def test_an_inherited_version_does_not_hide_an_edit(digest_of, base):
    source = base + "class Sub(Base):\n    name = 'sub'\n"
    assert digest_of(source + "    title = 'Edited'\n", name="sub") != digest_of(source, name="sub")


def test_a_raised_version_reaches_the_subclasses(monkeypatch):
    monkeypatch.setattr(Pabee, "version", Pabee.version + 1)
    assert not {fresh_digest(Pabee), fresh_digest(AlbertPabee)} & {*FIRST_DIGESTS.values(), code_digest(AlbertPabee)}


def test_a_composed_method_has_the_digest_of_its_original():
    assert code_digest(Registry(compose={"mine": Composed(method="pabee")}).named("mine")) == code_digest(Pabee)


def test_a_later_option_at_its_former_value_trains_nothing_and_merges(configure, models, register, trained):
    def define(**more):
        fields = {"__module__": __name__, "name": "grown", "title": "Grown", "version": 1}
        return register(type("Grown", (harness.registered_methods()["bert-nl"],), fields | more))

    def run(**options):
        trained.clear()
        sizes = {"max_train": 16, "max_eval": 16, "speedups": [2], "backbone": models.four}
        config = configure(methods=["grown"], options={"grown": options}, **sizes)
        assert not harness.run(config).failed
        return config.run_folder, [label for label in trained if label != "baseline"]

    define()
    before, _ = run()
    define(__annotations__={"noise": Annotated[float, harness.Formerly(0)]}, noise=0.5)
    (same, retrained), (other, trained_anew) = run(noise=0), run()
    assert (retrained, trained_anew) == ([], ["grown (2 layers)"])
    assert "Grown" in harness.report([before, same])
    with pytest.raises(harness.InputError, match=r"grown\.noise"):
        harness.report([before, other])
