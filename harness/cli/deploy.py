"""The commands that take a model from a run into service."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli.data import DataFlags, TextFlags
from harness.cli.exit_codes import command, log
from harness.cli.flags import (
    Device,
    FlagGroup,
    LabelMap,
    MovedFolders,
    Overwrite,
    Plugins,
    RunFolder,
    Verbose,
    label_pairs,
    listed,
    option,
    switch,
)

Run = Annotated[Path, typer.Argument(help="A run folder.", metavar="RUN")]
ModelName = Annotated[str, typer.Argument(help="An export, or a fine-tuned classifier.", metavar="MODEL")]
Onnx = Annotated[bool, switch("Export ONNX files of any model, and of each stage too.", "--onnx")]


@dataclass(frozen=True, kw_only=True)
class RowFlags(FlagGroup):
    """Which of a run's rows to take, and where their models are."""

    task: Annotated[str | None, option("Where the run has several.", "NAME")] = None
    split: Annotated[str | None, option("Default: the run's first.", "NAME")] = None
    seed: Annotated[int | None, option("Default: the run's first.", "N")] = None
    moved: MovedFolders


@dataclass(frozen=True, kw_only=True)
class ModelFlags(FlagGroup):
    """How to load and run a model. The fields are `load_model`'s arguments."""

    plugins: Plugins = None
    device: Device = None
    precision: Annotated[str | None, option("Default: the export's, else fp32.", "auto|fp32|bf16|fp16")] = None
    runtime: Annotated[
        str | None, option("Default: the export's graph or runtime, else auto.", "auto|native|packed|onnx|reference")
    ] = None
    batch_size: Annotated[int | None, option("The mean batch. Default: the export's, else 32.", "N")] = None
    max_length: Annotated[int | None, option("In tokens, if it is no export. Default: its tokenizer's.", "N")] = None


def recommend(
    run: Run,
    *,
    max_drop: Annotated[float | None, option("The most that the score may lose. Default: 1.", "POINTS")] = None,
    min_speedup: Annotated[float | None, option("The least speed-up over the baseline.", "X")] = None,
    clock: Annotated[str, option("Default: latency.", "latency|throughput")] = "latency",
    unlabelled: Annotated[str | None, option("More texts like the scored ones, for the bound.", "FILE")] = None,
    export: Annotated[Path | None, option("Write the recommended model there.", "DIR")] = None,
    onnx: Onnx = False,
    methods: Annotated[str | None, option("Choose among these and the baseline.", "NAME,...")] = None,
    rows: RowFlags,
    verbose: Verbose = False,
) -> None:
    """Name the fastest model whose drop is within a limit at 95% confidence, or the best that is fast enough."""
    with command(verbose):
        recommendation = harness.recommend(
            run,
            max_drop=max_drop,
            min_speedup=min_speedup,
            clock=clock,
            unlabelled=unlabelled,
            export=export,
            onnx=onnx,
            methods=listed(methods) or (),
            **rows.given(),
        )
        moved = [f"--{name.replace('_', '-')}={folder}" for name, folder in rows.moved.given().items()]
        typer.echo(recommendation.describe(run=[str(run), *moved]), nl=False)
        if export:
            log.info("Exported to %s.", export)


def export(
    run: Run,
    out: Annotated[Path, typer.Argument(help="The folder to write.", metavar="DIR")],
    *,
    method: Annotated[str, option("Whose model.", "NAME", "--method")],
    target: Annotated[float | None, option("Its target, if it has several.", "X")] = None,
    knob: Annotated[float | None, option("Its exit rule's setting. Default: the row's.", "VALUE")] = None,
    onnx: Onnx = False,
    rows: RowFlags,
) -> None:
    """Export the model of one row of a run's table, at that row's knob or another."""
    with command():
        harness.export(run, out, method, target, knob=knob, onnx=onnx, **rows.given())
        log.info("Exported to %s.", out)


def predict(
    model: ModelName,
    file: Annotated[str, typer.Argument(help="The texts, in any form that `bench data` reads.", metavar="FILE")],
    *,
    reading: TextFlags,
    keep: Annotated[list[str] | None, option("Pass this column through.", "COL")] = None,
    out: Annotated[Path | None, option("A .csv, .tsv or .jsonl file. Default: standard output.", "FILE")] = None,
    format: Annotated[str | None, option("Default: as --out is named, else csv.", "csv|tsv|jsonl")] = None,
    loading: ModelFlags,
) -> None:
    """Answer each row of a file with its label, confidence and exit."""
    with command():
        from harness.deploy.predict import check_answers_file, format_of, write_predictions
        from reports.files import writing

        form = format_of(out, format)
        loaded = harness.load_model(model, **loading.given())
        if out:
            check_answers_file(out, loaded, file, keep or (), reading.given())
        rows = harness.predict_file(loaded, file, keep=keep or (), **reading.given())
        if out is None:
            write_predictions(rows, sys.stdout, form)
            return
        with writing(out) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
            write_predictions(rows, stream, form)


def eval(
    model: ModelName,
    *,
    file: Annotated[str, option("The labelled rows to score.", "FILE", "--eval")],
    reading: DataFlags,
    label_map: LabelMap = None,
    out: RunFolder = None,
    overwrite: Overwrite = False,
    max_eval: Annotated[int | None, option("Score a sample of this many rows.", "N")] = None,
    timing: Annotated[bool, switch("Measure the clock. Default: yes.", "--timing/--no-timing")] = True,
    timed_rows: Annotated[int | None, option("Examples to time. Default: 128.", "N")] = None,
    timing_seconds: Annotated[float | None, option("How long to time it. Default: 60.", "S")] = None,
    loading: ModelFlags,
) -> None:
    """Score and time a model as it stands, into a run folder for `bench check`."""
    with command():
        from reports.merge import merge
        from reports.render import render

        results = harness.evaluate_model(
            harness.load_model(model, **loading.given()),
            file,
            label_map=label_pairs(label_map),
            out=out,
            overwrite=overwrite,
            max_eval=max_eval,
            timing=timing,
            timed_rows=timed_rows,
            timing_seconds=timing_seconds,
            **reading.given(),
        )
        typer.echo(render(merge({"eval": results}), "terminal"), nl=False)


COMMANDS = recommend, export, predict, eval
