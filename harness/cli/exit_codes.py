"""How a command ends: its log, its last message and its exit code."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from harness.errors import JobFailed, RuntimeMismatch
from reports.errors import InputError

REGRESSION = 1
BAD_INPUT = 2
FAILED_JOBS = 3
INTERRUPTED = 130
CLOSED_PIPE = 141
log = logging.getLogger("harness")


class _StandardError(logging.Handler):
    """Writes through the progress bars' console, so that a line never tears a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from harness.progress import console

        console.out(self.format(record), highlight=False)


@contextmanager
def command(verbose: bool = False) -> Iterator[None]:
    """Around a command's work: logs to standard error, and turns a known error into a message and an exit code."""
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


def exit_if_failed(methods: list[str]) -> None:
    if methods:
        log.error("Failed: %s.", ", ".join(dict.fromkeys(methods)))
        raise typer.Exit(FAILED_JOBS)
