"""The `bench` command: a thin layer over the Python API. Heavy imports wait until a command needs them."""

import json
import logging
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import harness
from reports.errors import InputError

BAD_INPUT, FAILED_JOBS, INTERRUPTED = 2, 3, 130
log = logging.getLogger("harness")
app = typer.Typer(
    help="Compare ways of speeding up BERT-style classifiers: by score, by counted cost and on the clock.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


@app.command()
def run(
    methods: Annotated[str | None, _option("all, table1 (the default), or names.", "NAME,...")] = None,
    task: Annotated[str | None, _option("glue, demo, or names: see `bench tasks`.", "NAME,...")] = None,
    speedups: Annotated[str | None, _option("Target speed-ups, each above 1. Default: 2,3.", "X,...")] = None,
    match: Annotated[str | None, _option("The speed-up that targets refer to.", "layers|flops")] = None,
    calibrate: Annotated[str | None, _option("Whose inputs the knobs are set on.", "scored|holdout")] = None,
    seeds: Annotated[str | None, _option("Training seeds. Default: 0.", "N,...")] = None,
    preset: Annotated[str | None, _option("Default: paper with a GPU, laptop without, smoke for demo.", "NAME")] = None,
    config: Annotated[Path | None, _option("Settings. Default: ./bench.toml, if there is one.", "FILE")] = None,
    backbone: Annotated[str | None, _option("The pre-trained model.", "NAME|DIR")] = None,
    data_dir: Annotated[
        Path | None, _option("GLUE's TSV folders. Default: $BENCH_DATA_DIR, else the Hub.", "DIR")
    ] = None,
    max_train: Annotated[int | None, _option("Train on a sample of this many rows.", "N")] = None,
    max_eval: Annotated[int | None, _option("Score a sample of this many rows a split.", "N")] = None,
    max_length: Annotated[int | None, _option("Cut inputs at this many tokens. Default: 128.", "N")] = None,
    options: Annotated[
        list[str] | None, _option("Set an option; METHOD `training` sets it for all.", "METHOD.OPTION=VALUE", "--set")
    ] = None,
    device: Annotated[str | None, _option("Default: auto.", "auto|cpu|cuda|cuda:N")] = None,
    precision: Annotated[
        str | None, _option("auto takes bf16 where the hardware has it.", "auto|fp32|bf16|fp16")
    ] = None,
    runtime: Annotated[str | None, _option("Default: packed.", "packed|reference|onnx")] = None,
    timing: Annotated[bool | None, _option("Measure the clock. Default: yes.", None, "--timing/--no-timing")] = None,
    out: Annotated[Path | None, _option("The run folder. Default: under ./runs.", "DIR")] = None,
    cache_dir: Annotated[
        Path | None, _option("The store. Default: $BENCH_CACHE_DIR, else the user's cache.", "DIR")
    ] = None,
    dry_run: Annotated[bool, _option("List the jobs, what is stored, and the time.", None, "--dry-run")] = False,
    verbose: Annotated[bool, _option("Show the traceback of a method that fails.", None, "--verbose")] = False,
) -> None:
    """Train the methods, sweep them at each target, and print the tables."""
    with _command(verbose):
        file = config or (Path("bench.toml") if Path("bench.toml").exists() else None)
        assignments = _assignments(options or [])
        settings = harness.load_config(
            file,
            methods=_list(methods),
            tasks=_list(task),
            speedups=_list(speedups and speedups.lower().replace("x", "")),
            match=match,
            calibrate=calibrate,
            seeds=_list(seeds),
            preset=preset,
            backbone=backbone,
            data_dir=data_dir,
            max_train=max_train,
            max_eval=max_eval,
            max_length=max_length,
            training=assignments.pop("training", None),
            options=assignments,
            device=device,
            precision=precision,
            runtime=runtime,
            timing=timing,
            out=out,
            cache_dir=cache_dir,
        )
        source = f"Settings from {file}" if file else "No bench.toml"
        log.info("%s; preset %s; %s on %s.", source, settings.preset, settings.precision, settings.device)
        if dry_run:
            typer.echo(harness.plan(settings).describe())
            return
        results = harness.run(settings)
        typer.echo(harness.report([settings.run_folder], format="terminal"), nl=False)
        log.info("Written to %s.", settings.run_folder)
        _exit_if_failed([row.method for row in results.failed])


@app.command()
def time(
    run: Annotated[Path | None, typer.Argument(help="A run folder.", metavar="[RUN]", show_default=False)] = None,
    synthetic: Annotated[bool, _option("Time random weights of BERT-base's shape.", None, "--synthetic")] = False,
    methods: Annotated[str | None, _option("Only these and the baseline.", "NAME,...")] = None,
    task: Annotated[str | None, _option("Only these tasks.", "NAME,...")] = None,
    split: Annotated[str | None, _option("Only these splits.", "NAME,...")] = None,
    seeds: Annotated[str | None, _option("Only these seeds.", "N,...")] = None,
    device: Annotated[str | None, _option("Default: auto.", "auto|cpu|cuda|cuda:N")] = None,
    precision: Annotated[str | None, _option("Default: the run's, on a like device.", "auto|fp32|bf16|fp16")] = None,
    runtime: Annotated[str | None, _option("Default: the run's.", "packed|reference|onnx")] = None,
    threads: Annotated[int | None, _option("CPU threads. Default: torch's choice.", "N")] = None,
    batch_sizes: Annotated[str | None, _option("Besides 1. Default: 8,32 and the run's.", "N,...")] = None,
    rows: Annotated[int | None, _option("Examples to time, a split. Default: the run's.", "N")] = None,
    seconds: Annotated[float | None, _option("The budget for a split's rounds. Default: the run's.", "S")] = None,
    rate: Annotated[float | None, _option("Serve this many requests a second.", "R")] = None,
    p99_ms: Annotated[float | None, _option("Find the highest rate that holds this p99.", "MS", "--p99-ms")] = None,
    requests: Annotated[int | None, _option("In each trial of the server. Default: 256.", "N")] = None,
    memory: Annotated[bool | None, _option("Measure peak memory. Default: yes.", None, "--memory/--no-memory")] = None,
    control: Annotated[
        bool | None, _option("Time the baseline against itself. Default: yes.", None, "--control/--no-control")
    ] = None,
    out: Annotated[Path | None, _option("Default: a new folder in RUN/timed, or runs/synthetic.", "DIR")] = None,
    cache_dir: Annotated[Path | None, _option("The store, if it has moved.", "DIR")] = None,
    data_dir: Annotated[Path | None, _option("GLUE's TSV folders, if they have moved.", "DIR")] = None,
    verbose: Annotated[bool, _option("Show the traceback of a method that fails.", None, "--verbose")] = False,
) -> None:
    """Time a run's stored models again: single requests, batches, a server under load, and memory."""
    with _command(verbose):
        settings: dict[str, Any] = {"device": device, "precision": precision, "runtime": runtime, "threads": threads}
        settings |= {"batch_sizes": _list(batch_sizes), "rows": rows, "seconds": seconds, "out": out}
        settings |= {"rate": rate, "p99_ms": p99_ms, "requests": requests, "memory": memory, "control": control}
        of_run: dict[str, Any] = {"methods": methods, "tasks": task, "splits": split, "seeds": seeds}
        of_run = {name: _list(text) or () for name, text in of_run.items()}
        of_run |= {"cache_dir": cache_dir, "data_dir": data_dir}
        if synthetic == (run is not None):
            raise InputError("Give either a run folder or --synthetic.")
        if synthetic and any(of_run.values()):
            raise InputError("--methods, --task, --split, --seeds, --cache-dir and --data-dir need a run folder.")
        try:
            timings = harness.time_run(run, **of_run, **settings) if run else harness.time_synthetic(**settings)
        except harness.RuntimeMismatch as error:
            log.error("Failed: %s", error)
            raise typer.Exit(FAILED_JOBS) from None
        typer.echo(harness.render_timings(timings, "terminal"), nl=False)
        _exit_if_failed([model.method for model in timings.failed])


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(help="Run folders.", metavar="RUN...")],
    methods: Annotated[str | None, _option("Show only these and the baseline.", "NAME,...")] = None,
    format: Annotated[str, _option("Default: markdown.", "markdown|latex|csv|terminal")] = "markdown",
) -> None:
    """Print the tables of one or more runs, merged."""
    with _command():
        typer.echo(harness.report(runs, _list(methods) or (), format), nl=False)


@app.command()
def methods(
    as_json: Annotated[bool, _option("Print JSON, with each option's schema.", None, "--json")] = False,
) -> None:
    """List the methods and their options."""
    with _command():
        described = [kind.describe() for kind in harness.registered_methods().values()]
        if as_json:
            typer.echo(json.dumps(described, indent=1))
            return
        for method in described:
            defaults = (f"{name}={json.dumps(option.get('default'))}" for name, option in method["options"].items())
            typer.echo(f"{method['name']}: {method['summary']}\n    {', '.join(defaults)}")


@app.command()
def tasks() -> None:
    """List the tasks."""
    from tabulate import tabulate

    lines = [
        (task.name, task.title, task.metric, ", ".join(task.splits), ", ".join(task.labels) or "(regression)")
        for task in harness.TASKS.values()
    ]
    typer.echo(tabulate(lines, ("name", "title", "metric", "splits", "labels")))


class _StandardError(logging.Handler):
    """Writes through the progress bars' console, so that a line never tears a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from harness.progress import console

        console.out(self.format(record), highlight=False)


@contextmanager
def _command(verbose: bool = False) -> Iterator[None]:
    handler = _StandardError()
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished jobs are stored: the same command goes on from them.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        log.removeHandler(handler)


def _exit_if_failed(methods: list[str]) -> None:
    if methods:
        log.error("Failed: %s.", ", ".join(dict.fromkeys(methods)))
        raise typer.Exit(FAILED_JOBS)


def _list(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def _assignments(texts: list[str]) -> dict[str, dict[str, Any]]:
    """`--set` flags, by method. A value is read as TOML where it is that, and as plain text where it isn't."""
    found: dict[str, dict[str, Any]] = {}
    for text in texts:
        name, equals, written = text.partition("=")
        method, dot, option = name.strip().partition(".")
        if not (equals and dot):
            raise InputError(f"Bad --set {text!r}. Write METHOD.OPTION=VALUE, as in pkd.layer_map=last.")
        try:
            value = tomllib.loads(f"value = {written}")["value"]
        except tomllib.TOMLDecodeError:
            value = written
        found.setdefault(method.lower(), {})[option] = value
    return found
