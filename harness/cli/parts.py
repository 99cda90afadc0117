"""What all commands share: flags' forms, logging, errors and exit codes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from reports.errors import InputError

REGRESSION, BAD_INPUT, FAILED_JOBS, INTERRUPTED = 1, 2, 3, 130
log = logging.getLogger("harness")


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


ConfigFile = Annotated[Path | None, option("Settings. Default: ./bench.toml, if there is one.", "FILE")]
Verbose = Annotated[bool, option("Show the traceback of a method that fails.", None, "--verbose")]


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
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(BAD_INPUT) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. Finished jobs are stored: the same command goes on from them.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        log.removeHandler(handler)


def exit_if_failed(methods: list[str]) -> None:
    if methods:
        log.error("Failed: %s.", ", ".join(dict.fromkeys(methods)))
        raise typer.Exit(FAILED_JOBS)


def listed(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",") if item.strip()]
