"""The commands that take a model from a run into service."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from harness.cli import data
from harness.cli.common import Device, LabelMap, Overwrite, Plugins, Verbose, command, label_pairs, listed, log, option
from harness.cli.runs import MovedData, MovedStore

Run = Annotated[Path, typer.Argument(help="A run folder.", metavar="RUN")]
ModelName = Annotated[str, typer.Argument(help="An export, or a fine-tuned classifier.", metavar="MODEL")]
OneTask = Annotated[str | None, option("Where the run has several.", "NAME")]
OneSplit = Annotated[str | None, option("Default: the run's first.", "NAME")]
OneSeed = Annotated[int | None, option("Default: the run's first.", "N")]
Onnx = Annotated[bool, option("Export ONNX files too.", None, "--onnx")]
Precision = Annotated[str | None, option("Default: the export's, else fp32.", "auto|fp32|bf16|fp16")]
Runtime = Annotated[str | None, option("Default: the export's, else packed.", "packed|reference|onnx")]
BatchSize = Annotated[int | None, option("The mean batch. Default: the export's, else 32.", "N")]
MaxLength = Annotated[int | None, option("In tokens, if it is no export. Default: its tokenizer's.", "N")]
READING = ("text", "encoding", "separator", "quoting", "sheet")


def recommend(
    run: Run,
    max_drop: Annotated[float | None, option("The most that the score may lose. Default: 1.", "POINTS")] = None,
    min_speedup: Annotated[float | None, option("The least speed-up over the baseline.", "X")] = None,
    clock: Annotated[str, option("Default: latency.", "latency|throughput")] = "latency",
    export: Annotated[Path | None, option("Write the recommended model there.", "DIR")] = None,
    onnx: Onnx = False,
    methods: Annotated[str | None, option("Choose among these and the baseline.", "NAME,...")] = None,
    task: OneTask = None,
    split: OneSplit = None,
    seed: OneSeed = None,
    cache_dir: MovedStore = None,
    data_dir: MovedData = None,
    verbose: Verbose = False,
) -> None:
    """Name the fastest model whose drop is within a limit at 95% confidence, or the best that is fast enough."""
    flags: dict[str, Any] = locals() | {"methods": listed(methods) or ()}
    with command(flags.pop("verbose")):
        typer.echo(harness.recommend(**flags).describe(), nl=False)
        if export:
            log.info("Exported to %s.", export)


def export(
    run: Run,
    out: Annotated[Path, typer.Argument(help="The folder to write.", metavar="DIR")],
    method: Annotated[str, option("Whose model.", "NAME", "--method")],
    target: Annotated[float | None, option("Its target, if it has several.", "X")] = None,
    onnx: Onnx = False,
    task: OneTask = None,
    split: OneSplit = None,
    seed: OneSeed = None,
    cache_dir: MovedStore = None,
    data_dir: MovedData = None,
) -> None:
    """Export the model of one row of a run's table, at that row's knob."""
    flags = locals()
    with command():
        harness.export(**flags)
        log.info("Exported to %s.", out)


def predict(
    model: ModelName,
    file: Annotated[str, typer.Argument(help="The texts, in any form that `bench data` reads.", metavar="FILE")],
    text: data.Text = None,
    keep: Annotated[list[str] | None, option("Pass this column through.", "COL")] = None,
    out: Annotated[Path | None, option("A .csv, .tsv or .jsonl file. Default: standard output.", "FILE")] = None,
    format: Annotated[str | None, option("Default: as --out is named, else csv.", "csv|tsv|jsonl")] = None,
    encoding: data.Encoding = None,
    separator: data.Separator = None,
    quoting: data.Quoting = None,
    sheet: data.Sheet = None,
    plugins: Plugins = None,
    device: Device = None,
    precision: Precision = None,
    runtime: Runtime = None,
    batch_size: BatchSize = None,
    max_length: MaxLength = None,
) -> None:
    """Answer each row of a file with its label, confidence and exit."""
    flags = locals()
    with command():
        from harness.deploy.predict import check_answers_file, format_of, write_predictions
        from reports.files import writing

        form, reading = format_of(out, format), {key: flags[key] for key in READING}
        loaded = _loaded(flags)
        if out:
            check_answers_file(out, loaded, file, keep or (), reading)
        rows = harness.predict_file(loaded, file, keep=keep or (), **reading)
        if out is None:
            write_predictions(rows, sys.stdout, form)
            return
        with writing(out) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
            write_predictions(rows, stream, form)


def eval(
    model: ModelName,
    file: Annotated[str, option("The labelled rows to score.", "FILE", "--eval")],
    text: data.Text = None,
    label: data.Label = None,
    metric: data.MetricName = None,
    positive: data.Positive = None,
    label_map: LabelMap = None,
    out: Annotated[Path | None, option("The run folder. Default: under ./runs.", "DIR")] = None,
    overwrite: Overwrite = False,
    max_eval: Annotated[int | None, option("Score a sample of this many rows.", "N")] = None,
    timing: Annotated[bool, option("Measure the clock. Default: yes.", None, "--timing/--no-timing")] = True,
    timed_rows: Annotated[int | None, option("Examples to time. Default: 128.", "N")] = None,
    timing_seconds: Annotated[float | None, option("How long to time it. Default: 60.", "S")] = None,
    encoding: data.Encoding = None,
    separator: data.Separator = None,
    quoting: data.Quoting = None,
    sheet: data.Sheet = None,
    plugins: Plugins = None,
    device: Device = None,
    precision: Precision = None,
    runtime: Runtime = None,
    batch_size: BatchSize = None,
    max_length: MaxLength = None,
) -> None:
    """Score and time a model as it stands, into a run folder for `bench check`."""
    flags = locals()
    with command():
        from reports.merge import merge
        from reports.render import render

        names = (*READING, "label", "metric", "positive", "out", "max_eval", "timing", "timed_rows", "timing_seconds")
        settings = {name: flags[name] for name in (*names, "overwrite")}
        results = harness.evaluate_model(_loaded(flags), file, label_map=label_pairs(label_map), **settings)
        typer.echo(render(merge({"eval": results}), "terminal"), nl=False)


def _loaded(flags: dict[str, Any]) -> "harness.Model":
    settings = {name: flags[name] for name in ("device", "precision", "runtime", "batch_size", "max_length")}
    return harness.load_model(flags["model"], plugins=flags["plugins"] or (), **settings)


COMMANDS = recommend, export, predict, eval
