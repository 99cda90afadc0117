"""The dry run of a large sweep, as a whole command."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("seeds", "traces"), [(61, "with"), (109, "without")])
def test_5000_jobs_in_five_seconds(benchmark, figure, tmp_path, seeds, traces):
    words = [Path(sys.executable).with_name("bench"), "run", "--methods", "all", "--task", "demo", "--dry-run"]
    words += ["--seeds", ",".join(map(str, range(seeds))), "--cache-dir", "store"]
    where = {"cwd": tmp_path, "text": True}
    # The first round downloads the models' configurations and tokenizers.
    text = benchmark.pedantic(subprocess.check_output, [words], where, rounds=5, warmup_rounds=1)
    jobs = int(re.search(r"(\d+) jobs to run", text)[1])
    if traces == "without":
        jobs -= text.count(", trace of ")
    assert jobs >= 5000
    spread = f"{benchmark.stats['min']:.2f} to {benchmark.stats['max']:.2f}"
    assert figure(f"dry run of {jobs} jobs, {traces} traces: seconds", benchmark.stats["median"], spread) < 5
