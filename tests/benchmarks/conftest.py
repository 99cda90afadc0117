"""What the benchmarks share: BERT-base, MNLI, and the table of figures that they end with.

pytest-benchmark's own table times whole rounds. The figures are ratios between arms that take turns within them.
"""

import os
import subprocess
import sys

import pytest
from tabulate import tabulate

import harness

LINES = []
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A small process in between, as a child's peak memory starts at its parent's."""


@pytest.fixture(scope="session")
def config():
    """The `laptop` preset, on this machine's best device. MNLI is from BENCH_DATA_DIR or the Hub."""
    return harness.load_config(tasks=["mnli"], preset="laptop", precision=os.environ.get("BENCH_PRECISION", "auto"))


@pytest.fixture(scope="session")
def device(config):
    chosen = harness.Device.choose(config.device, config.precision)
    LINES.append((f"{chosen.precision} on {chosen.hardware}",))
    return chosen


@pytest.fixture(scope="session")
def data(config):
    return harness.load_task("mnli", config.data_dir, config.train_rows("mnli"))


@pytest.fixture(scope="session")
def backbone(config):
    return harness.Checkpoint.find(config.backbone, config.max_length)


@pytest.fixture
def peak_gb():
    """Runs a command, and gives the most that it had resident."""
    return lambda *words: int(subprocess.check_output([sys.executable, "-c", PEAK, *words])) / 1e6


@pytest.fixture
def figure(benchmark):
    """Records a figure, and gives it back."""

    def record(name, value, detail=""):
        benchmark.extra_info[name] = value
        LINES.append((name, f"{value:.2f}", detail))
        return value

    return record


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    terminalreporter.write_line(tabulate(LINES, disable_numparse=True))
