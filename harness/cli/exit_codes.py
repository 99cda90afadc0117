"""What all commands share: flags' forms, logging, errors and exit codes."""

import gc
import logging
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from harness.errors import JobFailed, RuntimeMismatch
from reports.errors import InputError

REGRESSION, BAD_INPUT, FAILED_JOBS, INTERRUPTED, CLOSED_PIPE = 1, 2, 3, 130, 141
log = logging.getLogger("harness")


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


ConfigFile = Annotated[Path | None, option("Settings. Default: ./bench.toml, if there is one.", "FILE")]
Verbose = Annotated[bool, option("Show the traceback of a method that fails.", None, "--verbose")]
Device = Annotated[str | None, option("Default: auto.", "auto|cpu|cuda|cuda:N")]
Plugins = Annotated[list[Path] | None, option("A Python file that defines methods.", "FILE", "--plugin")]
CacheDir = Annotated[Path | None, option("The store. Default: $BENCH_CACHE_DIR, else the user's cache.", "DIR")]
Overwrite = Annotated[bool, option("Replace results of other settings, data or models in --out.", None, "--overwrite")]
LabelMap = Annotated[list[str] | None, option("Which label an output of the model stands for.", "OUTPUT=LABEL")]
Options = Annotated[
    list[str] | None, option("Set an option; METHOD `training` sets it for all.", "METHOD.OPTION=VALUE", "--set")
]


def settings_file(given: Path | None) -> Path | None:
    return given or (Path("bench.toml") if Path("bench.toml").exists() else None)


class _StandardError(logging.Handler):
    """Writes through the progress bars' console, so that a line never tears a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from harness.progress import console

        console.out(self.format(record), highlight=False)


@contextmanager
def command(verbose: bool = False) -> Iterator[None]:
    handler = _StandardError()
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    try:
        yield
    except BrokenPipeError:
        # As in `bench predict ... | head`. Python would flush into the closed pipe again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(CLOSED_PIPE) from None
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    except (RuntimeMismatch, JobFailed, FloatingPointError) as error:
        typer.echo(f"Failed: {error}", err=True)
        raise typer.Exit(FAILED_JOBS) from None
    except KeyboardInterrupt as stop:
        typer.echo(str(stop) or "Interrupted. The work so far is stored: the same command goes on from it.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        log.removeHandler(handler)


@contextmanager
def briefly() -> Iterator[None]:
    """For a short command, of which the garbage collector would spend a quarter on the libraries' objects."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def exit_if_failed(methods: list[str]) -> None:
    if methods:
        log.error("Failed: %s.", ", ".join(dict.fromkeys(methods)))
        raise typer.Exit(FAILED_JOBS)


def listed(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]


def label_pairs(texts: list[str] | None) -> dict[str, str] | None:
    """`--label-map` flags, each with one pair or with several and commas between them."""
    pairs = [pair.partition("=") for text in texts or () for pair in re.split(r",(?=[^,]*=)", text)]
    if not all(output.strip() and label.strip() for output, _, label in pairs):
        raise InputError(f"Bad --label-map {' '.join(texts or ())!r}. Write OUTPUT=LABEL, as in LABEL_0=negative.")
    return {output.strip(): label.strip() for output, _, label in pairs} or None


def assignments(texts: list[str]) -> dict[str, dict[str, Any]]:
    """`--set` flags, by method. A value is read as TOML where it is that, and as plain text where it isn't."""
    found: dict[str, dict[str, Any]] = {}
    for text in texts:
        name, equals, written = text.partition("=")
        method, dot, key = name.strip().partition(".")
        if not (equals and dot):
            raise InputError(f"Bad --set {text!r}. Write METHOD.OPTION=VALUE, as in pkd.layer_map=last.")
        try:
            value = tomllib.loads(f"value = {written}")["value"]
        except tomllib.TOMLDecodeError:
            value = written
        found.setdefault(method.lower(), {})[key] = value
    return found
