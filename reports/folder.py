"""Reading and writing a run folder, and a folder of timings."""

import json
import tempfile
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from reports.errors import InputError
from reports.merge import merge
from reports.records import FORMAT_VERSION, Local, Record, Results
from reports.render import render, render_timings
from reports.timings import Timings

FILES = {"results.csv": "csv", "table.md": "markdown", "table.tex": "latex"}
TIMING_FILES = {"timings.md": "markdown", "timings.tex": "latex"}
R = TypeVar("R", bound=Record)


def check_writable(folder: Path, flag: str) -> None:
    """Make the folder that `flag` names, and fail now rather than after the work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Can't write to {folder} ({error}). Give another {flag}.") from error


def write_run(folder: Path, results: Results, timings: Timings, local: Local) -> None:
    """Write the results, their tables, the raw timing samples, and this machine's paths."""
    _write(folder / "results.json", results.model_dump_json(indent=1) + "\n")
    _write(folder / "timings.json", timings.model_dump_json() + "\n")
    _write(folder / "local.json", local.model_dump_json(indent=1) + "\n")
    merged = merge({folder.name: results})
    for name, form in FILES.items():
        _write(folder / name, render(merged, form))


def write_timings(folder: Path, timings: Timings) -> None:
    _write(folder / "timings.json", timings.model_dump_json() + "\n")
    for name, form in TIMING_FILES.items():
        _write(folder / name, render_timings(timings, form))


def read_results(run: Path | str) -> Results:
    """The results of a run, given its folder or its `results.json`."""
    return _read_versioned(Results, Path(run), "results.json")


def read_timings(folder: Path | str) -> Timings:
    """What `bench time` or `bench run` measured, given its folder or its `timings.json`."""
    return _read_versioned(Timings, Path(folder), "timings.json")


def read_local(folder: Path) -> Local:
    file = folder / "local.json"
    if not file.exists():
        raise InputError(
            f"{folder} has no local.json, which says where its models are. A published run has only its results: "
            "repeat `bench run` to get one that can be timed."
        )
    return _validated(Local, _json(file), file)


def _read_versioned(kind: type[R], path: Path, name: str) -> R:
    file = path / name if path.is_dir() else path
    values = _json(file)
    if (found := values.get("format_version") if isinstance(values, dict) else None) != FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {found}, and this accelbench reads {FORMAT_VERSION}. "
            "Give a folder that `bench run` wrote, or upgrade accelbench."
        )
    return _validated(kind, values, file)


def _json(file: Path) -> Any:
    try:
        return json.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read {file} ({error}). Give a folder that `bench run` wrote.") from error


def _validated(kind: type[R], values: Any, file: Path) -> R:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{file} is damaged at {where}: {first['msg']}. Run the sweep again to rewrite it.") from error


def _write(file: Path, text: str) -> None:
    draft = file.with_name(file.name + ".draft")
    draft.write_text(text, "utf-8", newline="\n")
    draft.replace(file)
