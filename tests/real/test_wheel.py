"""accelbench as it is installed, beside a user's own code, in an environment without this checkout.

The demo downloads its models.
"""

import csv
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
TABLE1 = {"baseline", "bert-nl", "bert-small", "pkd", "theseus", "deebert", "pabee", "cascadebert"}
NEVER_RUN = "raise SystemExit('a file of the user ran in place of ours')"
OWN = {"reports/monthly.py": "WHOSE = 'mine'", "methods/mine.py": "WHOSE = 'mine'"}
NAMED_LIKE_OURS = {"reports/errors.py": NEVER_RUN, "methods/baseline.py": NEVER_RUN}
IMPORT_OWN = "import methods.mine; from reports import monthly; assert methods.mine.WHOSE == monthly.WHOSE == 'mine'"
IMPORT_OURS = "import harness; harness.InputError"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def call(command, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def copy_of_the_checkout(folder):
    left_out = shutil.ignore_patterns(".*", "build", "runs", "docs", "tests", "*.egg-info")
    return shutil.copytree(ROOT, folder / "source", ignore=left_out)


def environment_with(home, *what):
    """The libraries are linked one by one, so that this checkout's install can't stand in for what the wheel lacks."""
    venv.create(home)
    [site] = home.glob("lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if "accelbench" not in library.name:
            (site / library.name).symlink_to(library)
    install = [home / "bin/python", *PIP[1:], "install", "--no-deps", "--no-build-isolation", *what]
    done = call(install, home)
    assert done.returncode == 0, done.stderr
    return home / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = copy_of_the_checkout(folder)
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, source], check=True)
    shutil.rmtree(source)
    return environment_with(folder / "environment", *folder.glob("*.whl"))


@pytest.fixture(scope="module")
def editable(tmp_path_factory):
    folder = tmp_path_factory.mktemp("editable")
    return environment_with(folder / "environment", "--editable", copy_of_the_checkout(folder))


@pytest.fixture(params=["wheel", "editable"])
def python(request):
    return request.getfixturevalue(request.param) / "python"


def test_the_demo_runs_from_the_wheel_among_a_users_files(wheel, tmp_path):
    write(tmp_path, OWN | NAMED_LIKE_OURS)
    command = "run --methods table1 --task demo --speedups 2 --max-train 16 --max-eval 16 --no-timing --cache-dir store"
    done = call([wheel / "bench", *command.split()], tmp_path, PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stderr
    [results] = tmp_path.glob("runs/*/results.csv")
    assert {row["method"] for row in csv.DictReader(results.read_text().splitlines()) if row["score"]} == TABLE1


@pytest.mark.parametrize("lines", [[IMPORT_OWN, IMPORT_OURS], [IMPORT_OURS, IMPORT_OWN]], ids=["before", "after"])
def test_a_users_modules_import_beside_their_script_and_in_the_working_folder(python, tmp_path, lines):
    code = "\n".join(lines)
    write(tmp_path / "project", OWN | NAMED_LIKE_OURS | {"script.py": code})
    for done in (call([python, "project/script.py"], tmp_path), call([python, "-c", code], tmp_path / "project")):
        assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ["reports/__init__.py", "methods/__init__.py", "reports.py", "methods.py"])
def test_a_users_package_or_module_in_the_way_is_named_and_never_run(python, tmp_path, name):
    write(tmp_path, {name: NEVER_RUN})
    named = tmp_path / name.removesuffix("/__init__.py")
    done = call([python, "-c", "import harness"], tmp_path)
    assert f"ImportError: {named} is in the way of accelbench's own package" in done.stderr
