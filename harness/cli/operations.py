"""The commands that look after sweeps and the store."""

import json
from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli.exit_codes import FAILED_JOBS, command, log
from harness.cli.flags import AsJson, CacheDir, ConfigFile, option, settings_file, switch
from reports.errors import InputError


def status(
    run: Annotated[Path | None, typer.Argument(help="A run folder. Default: the latest.", metavar="[RUN]")] = None,
    job: Annotated[int | None, option("Print the log of the job with this number.", "N", "--log")] = None,
    cancel: Annotated[bool, switch("Stop the sweep. Its work so far is kept.", "--cancel")] = False,
    as_json: AsJson = False,
    cache_dir: CacheDir = None,
    config: ConfigFile = None,
) -> None:
    """Show each job's state and log, or cancel a sweep."""
    with command():
        if [job is not None, cancel, as_json].count(True) > 1:
            raise InputError("Give only one of --log, --cancel and --json.")
        run_names_its_store = run is not None and (run / "local.json").exists()
        store = cache_dir if run_names_its_store else _store(cache_dir, config)
        if cancel:
            log.info("Cancelled the sweep into %s.", harness.cancel(run, cache_dir=store))
            return
        sweeps = harness.status(run, cache_dir=store)
        if as_json:
            typer.echo(json.dumps([sweep.model_dump(mode="json") for sweep in sweeps], indent=1))
        elif not sweeps:
            raise InputError("No sweep is known here. Name its run folder, or give its store as --cache-dir.")
        elif job is not None:
            typer.echo(sweeps[-1].log_of(job), nl=False)
        else:
            *earlier, latest = sweeps
            typer.echo(latest.describe())
            for sweep in reversed(earlier):
                typer.echo(sweep.summary)


def cache(
    verify: Annotated[bool, switch("Read every file, and name the damaged ones.", "--verify")] = False,
    prune: Annotated[bool, switch("Remove what is unused or damaged.", "--prune")] = False,
    unused_days: Annotated[float | None, option("For --prune. Default: 30; 0 takes all.", "N")] = None,
    keep: Annotated[list[Path] | None, option("For --prune: leave what this run needs.", "RUN")] = None,
    dry_run: Annotated[bool, switch("For --prune: only list what would go.", "--dry-run")] = False,
    as_json: AsJson = False,
    cache_dir: CacheDir = None,
    config: ConfigFile = None,
) -> None:
    """List the store's entries and their sizes, check them, or make room."""
    with command():
        store = _store(cache_dir, config)
        if prune:
            age = {} if unused_days is None else {"unused_days": unused_days}
            found = harness.prune_cache(store, keep=keep or (), verify=verify, dry_run=dry_run, **age)
            log.info("Would remove:" if dry_run else "Removed:")
        elif unused_days is not None or keep or dry_run:
            raise InputError("--unused-days, --keep and --dry-run go with --prune.")
        else:
            found = harness.list_cache(store, verify=verify)
        typer.echo(found.model_dump_json(indent=1) if as_json else found.describe())
    if not prune and any(item.damage for item in found.items):
        raise typer.Exit(FAILED_JOBS)


def _store(cache_dir: Path | None, config: Path | None) -> Path | None:
    file = settings_file(config)
    if cache_dir or not file:
        return cache_dir
    from harness.sweep.config_layers import read_settings

    return read_settings(file).get("cache_dir")


COMMANDS = status, cache
