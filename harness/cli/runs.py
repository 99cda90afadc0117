"""The commands that work on finished runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.exit_codes import REGRESSION, command, exit_if_failed, log
from harness.cli.flags import (
    ConfigFile,
    Device,
    FlagGroup,
    MovedFolders,
    Verbose,
    listed,
    option,
    settings_file,
    switch,
)
from reports.errors import InputError
from reports.markup import times
from reports.ownership import JUNIT, check_own


@dataclass(frozen=True, kw_only=True)
class ClockFlags(FlagGroup):
    """What to measure, and how. The fields are `ClockSettings`'."""

    device: Device = None
    precision: Annotated[str | None, option("Default: the run's, on a like device.", "auto|fp32|bf16|fp16")] = None
    runtime: Annotated[str | None, option("Default: the run's.", "auto|native|packed|onnx|reference")] = None
    threads: Annotated[int | None, option("CPU threads. Default: torch's choice.", "N")] = None
    batch_sizes: Annotated[str | None, option("Besides 1. Default: 8,32 and the run's.", "N,...")] = None
    rows: Annotated[int | None, option("Examples to time, a split. Default: the run's.", "N")] = None
    seconds: Annotated[float | None, option("The budget for a split's rounds. Default: the run's.", "S")] = None
    rate: Annotated[float | None, option("Serve this many requests a second.", "R")] = None
    p99_ms: Annotated[float | None, option("Find the highest rate that holds this p99.", "MS", "--p99-ms")] = None
    requests: Annotated[int | None, option("In each trial of the server. Default: 256.", "N")] = None
    memory: Annotated[bool | None, switch("Measure peak memory. Default: yes.", "--memory/--no-memory")] = None
    energy: Annotated[bool | None, switch("Measure a GPU's energy. Default: yes.", "--energy/--no-energy")] = None
    control: Annotated[
        bool | None, switch("Time the baseline against itself. Default: yes.", "--control/--no-control")
    ] = None


def time(
    run: Annotated[Path | None, typer.Argument(help="A run folder.", metavar="[RUN]", show_default=False)] = None,
    *,
    synthetic: Annotated[bool, switch("Time random weights of BERT-base's shape.", "--synthetic")] = False,
    methods: Annotated[str | None, option("Only these and the baseline.", "NAME,...")] = None,
    task: Annotated[str | None, option("Only these tasks.", "NAME,...")] = None,
    split: Annotated[str | None, option("Only these splits.", "NAME,...")] = None,
    seeds: Annotated[str | None, option("Only these seeds.", "N,...")] = None,
    clock: ClockFlags,
    out: Annotated[Path | None, option("Default: a new folder in RUN/timed, or runs/synthetic.", "DIR")] = None,
    moved: MovedFolders,
    verbose: Verbose = False,
) -> None:
    """Time a run's stored models again: single requests, batches, a server under load, and memory."""
    with command(verbose):
        settings: dict[str, Any] = clock.given() | {"batch_sizes": listed(clock.batch_sizes), "out": out}
        of_run: dict[str, Any] = {
            "methods": listed(methods) or (),
            "tasks": listed(task) or (),
            "splits": listed(split) or (),
            "seeds": listed(seeds) or (),
            **moved.given(),
        }
        if synthetic == (run is not None):
            raise InputError("Give either a run folder or --synthetic.")
        if synthetic and any(of_run.values()):
            raise InputError("--methods, --task, --split, --seeds, --cache-dir and --data-dir need a run folder.")
        timings = harness.time_run(run, **of_run, **settings) if run else harness.time_synthetic(**settings)
        typer.echo(harness.render_timings(timings, "terminal"), nl=False)
        exit_if_failed([model.method for model in timings.failed])


def report(
    runs: Annotated[
        list[Path] | None, typer.Argument(help="Run folders.", metavar="RUN...", show_default=False)
    ] = None,
    methods: Annotated[str | None, option("Show only these and the baseline.", "NAME,...")] = None,
    format: Annotated[str, option("Default: markdown.", "markdown|latex|html|csv|terminal")] = "markdown",
    published: Annotated[bool, switch("Add the paper's Table 1, as a block of its own.", "--published")] = False,
    test_scores: Annotated[Path | None, option("Make the table from the GLUE server's scores.", "FILE")] = None,
    out: Annotated[Path | None, option("Write every format and figure there too.", "DIR")] = None,
) -> None:
    """Print the tables of one or more runs, merged."""
    with command():
        text = harness.report(
            runs or (), listed(methods) or (), format, published=published, test_scores=test_scores, out=out
        )
        typer.echo(text, nl=False)


def check(
    baseline: Annotated[Path, typer.Argument(help="The run to hold to.", metavar="BASELINE")],
    current: Annotated[Path, typer.Argument(help="The run to judge.", metavar="CURRENT")],
    config: ConfigFile = None,
    junit: Annotated[Path | None, option("Write JUnit XML there too.", "FILE")] = None,
    require_timing: Annotated[bool, switch("Exit with 2 if clocks can't be compared.", "--require-timing")] = False,
) -> None:
    """Compare two runs. Exit with 1 for a regression, and with 2 where nothing can be compared."""
    with command():
        from reports.files import check_writable, write_file

        file = settings_file(config)
        if junit:
            check_own([junit], flag="--junit", form=JUNIT)
            check_writable(junit.parent, "--junit")
        log.info("Tolerances from %s.", file or "the defaults")
        try:
            verdict = harness.check(baseline, current, config=file, require_timing=require_timing)
        except InputError:
            raise
        except Exception as error:  # Python's own exit code is that of a regression
            raise InputError(f"These runs are damaged ({error!r}). Repeat `bench run`.") from error
        typer.echo(harness.verdict_markdown(verdict), nl=False)
        if junit:
            write_file(junit, harness.verdict_junit(verdict))
    if not verdict.passed:
        raise typer.Exit(REGRESSION)


def submit(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, of different tasks.", metavar="RUN...")],
    *,
    method: Annotated[str, option("Whose predictions.", "NAME", "--method")],
    target: Annotated[float | None, option("Its target, if it has several.", "X")] = None,
    seed: Annotated[int | None, option("Its seed, if it has several.", "N")] = None,
    placeholders: Annotated[bool, switch("Fill the missing files with a constant.", "--placeholders")] = False,
    moved: MovedFolders,
) -> None:
    """Write the GLUE server's zip of test predictions for one method and target."""
    with command():
        file, submission = harness.submit(runs, method, target, seed=seed, placeholders=placeholders, **moved.given())
        for name, made in submission.files.items():
            speedups = f"{times(made.speedup_layers)} in layers, {times(made.speedup_flops)} in FLOPs"
            typer.echo(f"{name}.tsv: {made.rows:,} predictions; {speedups}.")
        for name, reason in submission.missing.items():
            typer.echo(f"{name}.tsv: {'PLACEHOLDER, one constant answer' if placeholders else 'missing'}. {reason}")
        advice = "" if placeholders else " The server wants all files: --placeholders fills in the others."
        typer.echo(f"Written to {file}.{advice}")


COMMANDS = time, report, check, submit
