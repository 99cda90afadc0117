"""The built wheel, in an environment that has accelbench's dependencies but not its checkout. Models are downloaded."""

import csv
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
TABLE1 = {"baseline", "bert-nl", "bert-small", "pkd", "theseus", "deebert", "pabee", "cascadebert"}


def test_the_demo_runs_from_the_wheel_in_an_empty_folder(tmp_path):
    source, home, empty = (tmp_path / name for name in ("source", "environment", "empty"))
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "runs", "docs", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True)
    shutil.rmtree(source)
    venv.create(home)
    subprocess.run([*pip, "--python", home, "install", "--no-deps", *tmp_path.glob("*.whl")], check=True)
    # The libraries are linked one by one, so that the editable install can't stand in for what the wheel lacks.
    [site] = home.glob("lib/*/site-packages")
    for library in Path(sysconfig.get_path("purelib")).iterdir():
        if "accelbench" not in library.name and not (site / library.name).exists():
            (site / library.name).symlink_to(library)

    empty.mkdir()
    command = "run --methods table1 --task demo --speedups 2 --max-train 16 --max-eval 16 --no-timing"
    subprocess.run([home / "bin/bench", *command.split(), "--cache-dir", tmp_path / "store"], cwd=empty, check=True)
    [results] = empty.glob("runs/*/results.csv")
    assert {row["method"] for row in csv.DictReader(results.read_text().splitlines()) if row["score"]} == TABLE1
