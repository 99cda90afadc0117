"""The dry run of a large sweep, as a whole command."""

import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import pytest


@pytest.mark.parametrize(("seeds", "traces"), [(61, "with"), (109, "without")])
def test_5000_jobs_in_five_seconds(benchmark, figure, tmp_path, seeds, traces):
    words = [Path(sys.executable).with_name("bench"), "run", "--methods", "all", "--task", "demo", "--dry-run"]
    words += ["--seeds", ",".join(map(str, range(seeds))), "--cache-dir", "store"]
    where = {"cwd": tmp_path, "text": True}
    imports = []

    def import_torch():
        """Before each round, as a yardstick of how fast the machine is just then."""
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import torch"], check=True)
        imports.append(time.perf_counter() - started)
        return [words], where

    # The first round downloads the models' configurations and tokenizers.
    text = benchmark.pedantic(subprocess.check_output, setup=import_torch, rounds=9, warmup_rounds=1)
    jobs = int(re.search(r"(\d+) jobs to run", text)[1])
    if traces == "without":
        jobs -= text.count(", trace of ")
    assert jobs >= 5000
    figure(f"dry run {traces} traces: times a bare import of torch", benchmark.stats["median"] / median(imports[1:]))
    spread = f"{benchmark.stats['min']:.2f} to {benchmark.stats['max']:.2f}"
    assert figure(f"dry run of {jobs} jobs, {traces} traces: seconds", benchmark.stats["median"], spread) < 5
