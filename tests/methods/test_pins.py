"""A stored model is reused while its key stands, so a job that trains to other numbers must have another key."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pins
import pytest

import harness
import methods
from harness.training.versions import code_digest

PINNED = json.loads(pins.FILE.read_text())
ROUNDING = {"int8": 5e-3, "int8-ladder": 5e-3, "q8bert": 5e-3, "gobo": 5e-3}  # int8 kernels differ by processor
PRINT_DIGESTS = """
import harness, methods
from harness.training.versions import code_digest
print(methods.__file__)
print([code_digest(kind) for kind in harness.registered_methods().values()])
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return pins.measure(tmp_path_factory.mktemp("pins"))


def subclasses(kind):
    return [one for direct in kind.__subclasses__() for one in (direct, *subclasses(direct))]


@pytest.mark.parametrize("method", harness.registered_methods())
def test_a_method_keeps_its_key_and_its_numbers(found, method):
    pin = PINNED.get(method, {})
    assert found[method]["key"] == pin.get("key"), "Users' models of it would train again. If meant, run `make pins`."
    assert found[method]["logits"] == pytest.approx(pin["logits"], abs=ROUNDING.get(method, 1e-4)), (
        "It trains to other numbers under the same key. Raise the `version` of the job that changed, then `make pins`."
    )


def test_every_built_in_job_declares_its_own_version():
    harness.registered_methods()
    built_in = [kind for kind in subclasses(harness.Job) if kind.__module__.startswith("methods.")]
    declared = [getattr(sys.modules[kind.__module__], kind.__name__) for kind in built_in]  # not its composed copy
    assert len(declared) > len(PINNED)
    assert [
        kind for kind in (*declared, harness.FineTune, harness.BaselineOutputs) if "version" not in vars(kind)
    ] == []


def test_a_comment_in_every_methods_file_changes_no_key(tmp_path):
    for package in ("harness", "methods", "reports"):
        shutil.copytree(Path(methods.__file__).parents[1] / package, tmp_path / package)
    for file in (tmp_path / "methods").glob("*.py"):
        file.write_text(file.read_text("utf-8") + "# a comment\n", "utf-8")
    where, digests = subprocess.check_output(
        [sys.executable, "-c", PRINT_DIGESTS], cwd=tmp_path, text=True
    ).splitlines()
    assert Path(where).is_relative_to(tmp_path)
    assert digests == str([code_digest(kind) for kind in harness.registered_methods().values()])
