import json
from pathlib import Path

import pytest

import harness


@pytest.fixture
def worse(sweep, tmp_path):
    """The sweep, with PKD at 5% more FLOPs."""
    values = json.loads((sweep.config.out / "results.json").read_text("utf-8"))
    next(row for row in values["rows"] if row["method"] == "pkd")["mean_flops"] *= 1.05
    (tmp_path / "worse.json").write_text(json.dumps(values))
    return tmp_path / "worse.json"


def test_a_run_passes_against_itself_clocks_and_all(sweep, bench, tmp_path):
    done = bench("check", sweep.config.out, sweep.config.out, "--require-timing", "--junit", "out/junit.xml")
    assert (done.exit_code, "14 by score and FLOPs, 14 by the clock" in done.stdout) == (0, True)
    assert 'failures="0"' in (tmp_path / "out" / "junit.xml").read_text()


def test_a_regression_exits_with_1_unless_the_file_allows_it(sweep, bench, worse, tmp_path):
    done = bench("check", sweep.config.out, worse)
    assert (done.exit_code, "+5.0% per example" in done.stdout) == (1, True)
    (tmp_path / "bench.toml").write_text("check.flops_percent = 6")
    assert bench("check", sweep.config.out, worse).exit_code == 0
    (tmp_path / "bench.toml").write_text("check.flop_percent = 6")
    assert "Did you mean 'flops_percent'" in bench("check", sweep.config.out, worse).stderr


def test_nothing_to_compare_exits_with_2(sweep, configure, bench):
    harness.run(other := configure(methods=["baseline"], max_eval=50))
    harness.run(untimed := configure())
    assert bench("check", sweep.config.out, untimed.out).exit_code == 0
    for words, cause in (
        (["nowhere"], "Can't read"),
        ([other.out], "differ in their scored rows"),
        ([untimed.out, "--require-timing"], "not timed"),
    ):
        done = bench("check", sweep.config.out, *words)
        assert (done.exit_code, cause in done.stderr) == (2, True)


def test_a_runs_settings_file_repeats_it(sweep, models, bench, tmp_path):
    settings = (sweep.config.out / "settings.toml").read_text("utf-8").replace("...", str(Path(models.base).parent))
    (tmp_path / "settings.toml").write_text(settings)
    assert harness.load_config("settings.toml").public() == sweep.plan.config.public()


def test_the_users_settings_and_figures_in_a_folder_stay(configure, bench, tmp_path):
    published = Path(__file__).parents[3] / "docs/results/sst2"
    (tmp_path / "figures").mkdir()
    for name in ("settings.toml", "figures/our_model_latency.pdf"):
        (tmp_path / name).write_text("# mine")
    assert bench("report", published, "--methods", "pkd", "--out", ".").exit_code == 0
    assert bench("run", "--config", configure.file, "--out", ".").exit_code == 2
    assert (tmp_path / "settings.toml").read_text() == (tmp_path / "figures/our_model_latency.pdf").read_text()
    assert (tmp_path / "figures" / "sst2_dev_flops.pdf").exists()
