"""The commands that train, and the flags that they share."""

import gc
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli.data import DataFlags, EvalSource
from harness.cli.exit_codes import command, exit_if_failed, log
from harness.cli.flags import (
    CacheDir,
    ConfigFile,
    Device,
    FlagGroup,
    LabelMap,
    Options,
    Overwrite,
    Plugins,
    RunFolder,
    Verbose,
    assignments,
    label_pairs,
    listed,
    option,
    settings_file,
    switch,
)
from reports.errors import InputError

Calibrate = Annotated[str | None, option("Whose inputs the knobs are set on.", "scored|holdout")]


@dataclass(frozen=True, kw_only=True)
class SweepFlags(FlagGroup):
    """What to train, and on what. A field reaches `load_config` under its own name, unless `load` says otherwise."""

    methods: Annotated[
        str | None, option("all, table1, families, or names. Default: table1, or the preset's.", "NAME,...")
    ] = None
    plugins: Plugins = None
    task: Annotated[
        str | None, option("glue, demo, or names: see `bench tasks`. With --train, its name.", "NAME,...")
    ] = None
    train: Annotated[str | None, option("Your own training rows: a file, or hub:NAME.", "FILE")] = None
    eval: EvalSource = None
    unlabelled: Annotated[str | None, option("More texts, without labels, for students to learn from.", "FILE")] = None
    reading: DataFlags
    speedups: Annotated[
        str | None, option("Target speed-ups, each above 1. Default: 2,3, or the preset's.", "X,...")
    ] = None
    match: Annotated[str | None, option("The speed-up that targets refer to.", "layers|flops|latency|throughput")] = (
        None
    )
    seeds: Annotated[str | None, option("Training seeds. Default: 0.", "N,...")] = None
    preset: Annotated[
        str | None,
        option("Default: own-data for your own rows, smoke for demo; else paper with a GPU, laptop without.", "NAME"),
    ] = None
    backbone: Annotated[str | None, option("The pre-trained model.", "NAME|DIR")] = None
    baseline: Annotated[
        str | None,
        option(
            "A fine-tuned classifier, to be the baseline as it stands. "
            "Students start from it, unless --backbone names another model or the methods are own-data's.",
            "NAME|DIR",
        ),
    ] = None
    label_map: LabelMap = None
    data_dir: Annotated[Path | None, option("GLUE's TSV folders. Default: $BENCH_DATA_DIR, else the Hub.", "DIR")] = (
        None
    )
    max_train: Annotated[int | None, option("Train on a sample of this many rows.", "N")] = None
    max_eval: Annotated[int | None, option("Score a sample of this many rows a split.", "N")] = None
    max_length: Annotated[
        int | None,
        option("Cut inputs at this many tokens. Default: 128, or more where your own texts are longer.", "N"),
    ] = None
    options: Options = None
    precision: Annotated[str | None, option("auto takes bf16 where the hardware has it.", "auto|fp32|bf16|fp16")] = None
    runtime: Annotated[str | None, option("Default: auto, the fastest here.", "auto|native|packed|onnx|reference")] = (
        None
    )
    cache_dir: CacheDir = None
    config: ConfigFile = None

    def load(self, **more: Any) -> "harness.Config":
        """The settings: these flags and a command's own (`more`), over the settings file."""
        values = self.given()
        file = settings_file(values.pop("config", None))
        values["tasks"] = listed(values.pop("task", None))
        values["methods"] = listed(self.methods)
        values["seeds"] = listed(self.seeds)
        if self.speedups is not None:
            values["speedups"] = listed(self.speedups.lower().replace("x", ""))  # 2x is 2
        values["options"] = assignments(self.options or [])
        values["training"] = values["options"].pop("training", None)
        values["label_map"] = label_pairs(self.label_map)

        settings = harness.load_config(file, **values, **more)
        source = f"Settings from {file}" if file else "No bench.toml"
        log.info("%s; preset %s; %s on %s.", source, settings.preset, settings.precision, settings.device)
        return settings


def run(
    flags: SweepFlags,
    calibrate: Calibrate = None,
    device: Annotated[str | None, option("Default: auto. Several give a worker each.", "auto|cpu|cuda:N,...")] = None,
    executor: Annotated[str | None, option("Where the jobs run. Default: local.", "local|slurm")] = None,
    perturb: Annotated[list[str] | None, option("Also score noisy inputs, at the same knobs.", "typos")] = None,
    timing: Annotated[bool | None, switch("Measure the clock. Default: yes.", "--timing/--no-timing")] = None,
    budget: Annotated[float | None, option("Cut the run down to fit about this time.", "MINUTES")] = None,
    out: RunFolder = None,
    overwrite: Overwrite = False,
    dry_run: Annotated[bool, switch("List the jobs, what is stored, and the time.", "--dry-run")] = False,
    verbose: Verbose = False,
) -> None:
    """Train the methods, sweep them at each target, and print the tables."""

    def load_settings() -> "harness.Config":
        return flags.load(
            calibrate=calibrate,
            device=device,
            executor=executor,
            perturb=perturb or None,
            timing=timing,
            budget=budget,
            out=out,
        )

    with command(verbose):
        if dry_run:
            with _without_garbage_collection():
                _dry_run(load_settings(), overwrite)
            return
        settings = load_settings()
        results = harness.run(settings, overwrite=overwrite)
        typer.echo(harness.report([settings.run_folder], format="terminal"), nl=False)
        log.info("Written to %s.", settings.run_folder)
        if command_line := _next_command(settings):
            log.info("Next, for the fastest model that loses at most a point: %s", command_line)
        exit_if_failed([row.method for row in results.failed])


def tune(
    flags: SweepFlags,
    device: Device = None,
    trials: Annotated[int, option("For each method and task. Default: 20.", "N")] = 20,
    out: Annotated[Path, option("The settings to write. Default: tuned.toml.", "FILE")] = Path("tuned.toml"),
    verbose: Verbose = False,
) -> None:
    """Search each method's options on the holdout, with one budget for all, and write them for `bench run`."""
    with command(verbose):
        tuning = harness.tune(flags.load(device=device), trials, out)
        typer.echo(tuning.describe(), nl=False)
        log.info("Written to %s, for `bench run --config`.", out)
        exit_if_failed([search.method for search in tuning.failed])


def analyze(
    flags: SweepFlags,
    calibrate: Calibrate = None,
    device: Device = None,
    depths: Annotated[str | None, option("Of Figures 1 and 2. Default: 2,4,6,8.", "N,...")] = None,
    out: Annotated[Path | None, option("Default: `analysis` in the run's folder.", "DIR")] = None,
    verbose: Verbose = False,
) -> None:
    """The paper's analyses: score and DIS by depth, the margin loss's effect, and ELUE scores."""
    with command(verbose):
        settings = flags.load(calibrate=calibrate, device=device, for_papers=True)
        numbers = listed(depths) or []
        if not all(number.isdecimal() for number in numbers):
            raise InputError(f"Bad --depths {depths!r}. Give numbers of layers, as in 2,4,6.")
        analysis = harness.analyze(settings, [int(number) for number in numbers], out=out)
        typer.echo(harness.render_analysis(analysis, "terminal"), nl=False)
        log.info("Written to %s.", out or harness.analysis_folder(settings))
        exit_if_failed(analysis.failed)


def _next_command(config: "harness.Config") -> str:
    """After a run on the user's own data."""
    own = [task for task in config.tasks if task in config.data]
    if not own:
        return ""
    which = ["--task", own[0]] if len(config.tasks) > 1 else []
    return shlex.join(["bench", "recommend", str(config.run_folder), *which, "--max-drop", "1", "--export", "model"])


def _dry_run(config: "harness.Config", overwrite: bool) -> None:
    from harness.sweep.overwrites import check_run_files, check_same_run

    work = harness.plan(config)
    typer.echo(work.describe())
    try:
        check_run_files(work)
        if not overwrite:
            check_same_run(work)
    except InputError as refusal:
        log.warning("This run would be refused: %s", refusal)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """For a short command, of which the garbage collector would spend a quarter on the libraries' objects."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


COMMANDS = run, tune, analyze
