"""`bench check` as a call."""

from pathlib import Path

from harness.sweep.tolerances import Tolerances
from reports.errors import InputError
from reports.folder import read_results
from reports.gate import Verdict, compare
from reports.kept_rows import with_failures


def check(
    baseline: Path | str,
    current: Path | str,
    *,
    config: Path | str | None = None,
    require_timing: bool = False,
    **tolerances: float,
) -> Verdict:
    """Compare two runs, given their folders or their `results.json`.

    Args:
        config: A `bench.toml` whose `[check]` table gives the tolerances.
        require_timing: Whether it is an error that a run would pass with any clock left out.
        tolerances: `score_points`, `clock_percent` or `flops_percent`, over the file's.

    Raises:
        InputError: Where nothing can be compared.
    """
    if config:
        from harness.sweep.config_layers import read_settings  # it loads torch

        tolerances = read_settings(Path(config)).get("check", {}) | tolerances
    limits = Tolerances.parse(tolerances, "check key")
    verdict = compare(read_results(baseline), with_failures(read_results(current)), **limits.model_dump())
    if require_timing and verdict.passed and verdict.clocks_left_out:
        raise InputError(f"--require-timing, but clocks can't be compared. {'. '.join(verdict.clocks_left_out)}.")
    return verdict
