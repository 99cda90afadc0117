"""The commands that train, and the flags that they share."""

from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli import data
from harness.cli.common import (
    CacheDir,
    ConfigFile,
    Device,
    LabelMap,
    Options,
    Overwrite,
    Plugins,
    Verbose,
    assignments,
    briefly,
    command,
    exit_if_failed,
    label_pairs,
    listed,
    log,
    option,
    settings_file,
)
from reports.errors import InputError

Methods = Annotated[str | None, option("all, table1 (the default), families, or names.", "NAME,...")]
Task = Annotated[str | None, option("glue, demo, or names: see `bench tasks`. With --train, its name.", "NAME,...")]
Speedups = Annotated[str | None, option("Target speed-ups, each above 1. Default: 2,3.", "X,...")]
Match = Annotated[str | None, option("The speed-up that targets refer to.", "layers|flops|latency|throughput")]
Calibrate = Annotated[str | None, option("Whose inputs the knobs are set on.", "scored|holdout")]
Seeds = Annotated[str | None, option("Training seeds. Default: 0.", "N,...")]
Preset = Annotated[str | None, option("Default: paper with a GPU, laptop without, smoke for demo.", "NAME")]
Backbone = Annotated[str | None, option("The pre-trained model.", "NAME|DIR")]
DataDir = Annotated[Path | None, option("GLUE's TSV folders. Default: $BENCH_DATA_DIR, else the Hub.", "DIR")]
MaxTrain = Annotated[int | None, option("Train on a sample of this many rows.", "N")]
MaxEval = Annotated[int | None, option("Score a sample of this many rows a split.", "N")]
MaxLength = Annotated[int | None, option("Cut inputs at this many tokens. Default: 128.", "N")]
Baseline = Annotated[str | None, option("A fine-tuned classifier, to be the baseline as it stands.", "NAME|DIR")]
Train = Annotated[str | None, option("Your own training rows: a file, or hub:NAME.", "FILE")]
Precision = Annotated[str | None, option("auto takes bf16 where the hardware has it.", "auto|fp32|bf16|fp16")]
Runtime = Annotated[str | None, option("Default: packed.", "packed|reference|onnx")]
Devices = Annotated[str | None, option("Default: auto. Several give a worker each.", "auto|cpu|cuda:N,...")]


def run(
    methods: Methods = None,
    plugins: Plugins = None,
    task: Task = None,
    train: Train = None,
    eval: data.EvalSource = None,
    text: data.Text = None,
    label: data.Label = None,
    metric: data.MetricName = None,
    positive: data.Positive = None,
    encoding: data.Encoding = None,
    separator: data.Separator = None,
    quoting: data.Quoting = None,
    sheet: data.Sheet = None,
    speedups: Speedups = None,
    match: Match = None,
    calibrate: Calibrate = None,
    seeds: Seeds = None,
    preset: Preset = None,
    backbone: Backbone = None,
    baseline: Baseline = None,
    label_map: LabelMap = None,
    data_dir: DataDir = None,
    max_train: MaxTrain = None,
    max_eval: MaxEval = None,
    max_length: MaxLength = None,
    options: Options = None,
    device: Devices = None,
    executor: Annotated[str | None, option("Where the jobs run. Default: local.", "local|slurm")] = None,
    precision: Precision = None,
    runtime: Runtime = None,
    cache_dir: CacheDir = None,
    config: ConfigFile = None,
    perturb: Annotated[list[str] | None, option("Also score noisy inputs, at the same knobs.", "typos")] = None,
    timing: Annotated[bool | None, option("Measure the clock. Default: yes.", None, "--timing/--no-timing")] = None,
    out: Annotated[Path | None, option("The run folder. Default: under ./runs.", "DIR")] = None,
    overwrite: Overwrite = False,
    dry_run: Annotated[bool, option("List the jobs, what is stored, and the time.", None, "--dry-run")] = False,
    verbose: Verbose = False,
) -> None:
    """Train the methods, sweep them at each target, and print the tables."""
    with command(verbose):
        if dry_run:
            with briefly():
                _dry_run(_settings(locals()), overwrite)
            return
        settings = _settings(locals())
        results = harness.run(settings, overwrite=overwrite)
        typer.echo(harness.report([settings.run_folder], format="terminal"), nl=False)
        log.info("Written to %s.", settings.run_folder)
        exit_if_failed([row.method for row in results.failed])


def tune(
    methods: Methods = None,
    plugins: Plugins = None,
    task: Task = None,
    train: Train = None,
    eval: data.EvalSource = None,
    text: data.Text = None,
    label: data.Label = None,
    metric: data.MetricName = None,
    positive: data.Positive = None,
    encoding: data.Encoding = None,
    separator: data.Separator = None,
    quoting: data.Quoting = None,
    sheet: data.Sheet = None,
    speedups: Speedups = None,
    match: Match = None,
    seeds: Seeds = None,
    preset: Preset = None,
    backbone: Backbone = None,
    baseline: Baseline = None,
    label_map: LabelMap = None,
    data_dir: DataDir = None,
    max_train: MaxTrain = None,
    max_eval: MaxEval = None,
    max_length: MaxLength = None,
    options: Options = None,
    device: Device = None,
    precision: Precision = None,
    runtime: Runtime = None,
    cache_dir: CacheDir = None,
    config: ConfigFile = None,
    trials: Annotated[int, option("For each method and task. Default: 20.", "N")] = 20,
    file: Annotated[Path, option("The settings to write. Default: tuned.toml.", "FILE", "--out")] = Path("tuned.toml"),
    verbose: Verbose = False,
) -> None:
    """Search each method's options on the holdout, with one budget for all, and write them for `bench run`."""
    with command(verbose):
        tuning = harness.tune(_settings(locals()), trials, file)
        typer.echo(tuning.describe(), nl=False)
        log.info("Written to %s, for `bench run --config`.", file)
        exit_if_failed([search.method for search in tuning.failed])


def analyze(
    methods: Methods = None,
    plugins: Plugins = None,
    task: Task = None,
    train: Train = None,
    eval: data.EvalSource = None,
    text: data.Text = None,
    label: data.Label = None,
    metric: data.MetricName = None,
    positive: data.Positive = None,
    encoding: data.Encoding = None,
    separator: data.Separator = None,
    quoting: data.Quoting = None,
    sheet: data.Sheet = None,
    speedups: Speedups = None,
    match: Match = None,
    calibrate: Calibrate = None,
    seeds: Seeds = None,
    preset: Preset = None,
    backbone: Backbone = None,
    baseline: Baseline = None,
    label_map: LabelMap = None,
    data_dir: DataDir = None,
    max_train: MaxTrain = None,
    max_eval: MaxEval = None,
    max_length: MaxLength = None,
    options: Options = None,
    device: Device = None,
    precision: Precision = None,
    runtime: Runtime = None,
    cache_dir: CacheDir = None,
    config: ConfigFile = None,
    depths: Annotated[str | None, option("Of Figures 1 and 2. Default: 2,4,6,8.", "N,...")] = None,
    folder: Annotated[Path | None, option("Default: `analysis` in the run's folder.", "DIR", "--out")] = None,
    verbose: Verbose = False,
) -> None:
    """The paper's analyses: score and DIS by depth, the margin loss's effect, and ELUE scores."""
    with command(verbose):
        settings, numbers = _settings(locals()), listed(depths) or []
        if not all(number.isdecimal() for number in numbers):
            raise InputError(f"Bad --depths {depths!r}. Give numbers of layers, as in 2,4,6.")
        analysis = harness.analyze(settings, list(map(int, numbers)), out=folder)
        typer.echo(harness.render_analysis(analysis, "terminal"), nl=False)
        log.info("Written to %s.", folder or harness.analysis_folder(settings))
        exit_if_failed(analysis.failed)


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


def _settings(flags: dict[str, Any]) -> "harness.Config":
    """From a command's arguments, which are named as the settings are."""
    file, options = settings_file(flags["config"]), assignments(flags["options"] or [])
    known = {*harness.Config.model_fields, *harness.DataSpec.model_fields}
    values = {name: value for name, value in flags.items() if name in known and value != []} | {
        "label_map": label_pairs(flags["label_map"]),
        "methods": listed(flags["methods"]),
        "tasks": listed(flags["task"]),
        "speedups": listed(flags["speedups"] and flags["speedups"].lower().replace("x", "")),
        "seeds": listed(flags["seeds"]),
        "training": options.pop("training", None),
        "options": options,
    }
    settings = harness.load_config(file, **values)
    source = f"Settings from {file}" if file else "No bench.toml"
    log.info("%s; preset %s; %s on %s.", source, settings.preset, settings.precision, settings.device)
    return settings


COMMANDS = run, tune, analyze
