"""What the benchmarks share: BERT-base, MNLI, and the table of figures that they end with.

pytest-benchmark's own table times whole rounds. The figures are ratios between arms that take turns within them.
"""

import os

import pytest
from tabulate import tabulate

import harness

LINES = []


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
