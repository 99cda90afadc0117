"""Reading and writing a run folder, and those of timings, analyses and submissions."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from reports.analysis_records import FAMILIES, Analysis
from reports.analysis_tables import AnalysisReport
from reports.drawing import FORMATS, Picture
from reports.errors import InputError
from reports.exported import MANIFEST_FILE, Manifest
from reports.figures import SPEEDUPS, run_figures
from reports.markup import Table, written
from reports.merge import Merged, merge
from reports.page import SETTINGS_FILE, page, settings_text
from reports.recommendation import Recommendation
from reports.records import FORMAT_VERSION, Local, Record, Results
from reports.render import render, render_timings
from reports.submissions import Submission
from reports.timings import Timings

FILES = {"results.csv": "csv", "table.md": "markdown", "table.tex": "latex", "report.html": "html"}
RUN_FIGURES = (*SPEEDUPS, "clock", "exits")
SETTINGS_HEADER = "# The settings of this folder's results. accelbench replaces this file: edit a copy.\n"
SUBMISSIONS = "submissions"
TIMING_FILES = {"timings.md": "markdown", "timings.tex": "latex"}
R = TypeVar("R", bound=Record)


def check_writable(folder: Path, flag: str) -> None:
    """Make the folder that `flag` names, and fail now rather than after the work."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Can't write to {folder} ({error}). Give another {flag}.") from error


def write_run(folder: Path, results: Results, timings: Timings, local: Local | None) -> None:
    """Write the results, their tables, the raw timing samples, and this machine's paths."""
    write_file(folder / "results.json", results.model_dump_json(indent=1) + "\n")
    write_file(folder / "timings.json", timings.model_dump_json() + "\n")
    write_file(folder / SETTINGS_FILE, SETTINGS_HEADER + settings_text(results.config))
    if local:
        write_file(folder / "local.json", local.model_dump_json(indent=1) + "\n")
    for stale in ("recommendation.json", "recommendation.md"):
        (folder / stale).unlink(missing_ok=True)
    # An earlier run's figure of the clock would pass for that of an untimed one.
    for (task, split), kind, form in product({(row.task, row.split) for row in results.rows}, RUN_FIGURES, FORMATS):
        (folder / "figures" / f"{task}_{split}_{kind}.{form}").unlink(missing_ok=True)
    write_report(folder, merge({folder.name: results}))


def write_report(folder: Path, merged: Merged, tables: Sequence[Table] | None = None) -> None:
    """Every format of the runs' tables, or of these, and the figures."""
    for name, form in FILES.items():
        write_file(folder / name, render(merged, form, tables))
    _write_figures(folder, run_figures(merged))


def write_analysis(folder: Path, analysis: Analysis) -> None:
    write_file(folder / "analysis.json", analysis.model_dump_json(indent=1) + "\n")
    write_file(folder / SETTINGS_FILE, SETTINGS_HEADER + settings_text(analysis.results.config))
    report = AnalysisReport(analysis)
    tables, pictures = report.tables(), list(report.pictures())
    write_file(folder / "analysis.md", written(tables, "markdown"))
    write_file(folder / "analysis.tex", written(tables, "latex"))
    depths = sorted({probe.depth for probe in analysis.probes if probe.family in FAMILIES})
    command = f"analyze --depths {','.join(map(str, depths))}" if depths else "analyze"
    write_file(folder / "analysis.html", page([analysis.results], tables, pictures, command))
    _write_figures(folder, pictures)


def write_recommendation(folder: Path, recommendation: Recommendation) -> None:
    write_file(folder / "recommendation.json", recommendation.model_dump_json(indent=1) + "\n")
    write_file(folder / "recommendation.md", recommendation.describe("markdown"))


def write_submission(folder: Path, submission: Submission) -> None:
    write_file(folder / f"{submission.stem}.json", submission.model_dump_json(indent=1) + "\n")


def check_settings_file(folder: Path) -> None:
    """Fail now if the folder's settings file is the user's own."""
    if (file := folder / SETTINGS_FILE).exists() and not file.read_bytes().startswith(SETTINGS_HEADER.encode()):
        raise InputError(f"{file} was not written by accelbench, and would be replaced. Give another --out.")


def _write_figures(folder: Path, pictures: Sequence[Picture]) -> None:
    for picture, form in product(pictures, FORMATS):
        (folder / "figures").mkdir(exist_ok=True)
        write_file(folder / "figures" / f"{picture.name}.{form}", picture.image(form))


def write_timings(folder: Path, timings: Timings) -> None:
    write_file(folder / "timings.json", timings.model_dump_json() + "\n")
    for name, form in TIMING_FILES.items():
        write_file(folder / name, render_timings(timings, form))


def read_results(run: Path | str) -> Results:
    """The results of a run, given its folder or its `results.json`."""
    return _read_versioned(Results, Path(run), "results.json")


def read_timings(folder: Path | str) -> Timings:
    """What `bench time` or `bench run` measured, given its folder or its `timings.json`."""
    return _read_versioned(Timings, Path(folder), "timings.json")


def read_analysis(folder: Path | str) -> Analysis:
    """What `bench analyze` measured, given its folder or its `analysis.json`."""
    return _read_versioned(Analysis, Path(folder), "analysis.json")


def read_recommendation(run: Path | str) -> Recommendation:
    """What `bench recommend` last found, given the run's folder or its `recommendation.json`."""
    return _read_versioned(Recommendation, Path(run), "recommendation.json")


def read_manifest(folder: Path) -> Manifest:
    return _read_versioned(Manifest, folder, MANIFEST_FILE)


def read_submissions(runs: Sequence[Path | str]) -> list[Submission]:
    folders = dict.fromkeys(run_folder(run).resolve() / SUBMISSIONS for run in runs)
    return [_read_versioned(Submission, file, file.name) for at in folders for file in sorted(at.glob("*.json"))]


def run_folder(run: Path | str) -> Path:
    """Given it or its `results.json`."""
    return Path(run).parent if Path(run).is_file() else Path(run)


def read_local(folder: Path) -> Local:
    file = folder / "local.json"
    if not file.exists():
        raise InputError(
            f"{folder} has no local.json, which says where its models are. A published run has only its results, "
            "as has one of `bench eval`: use `bench run` to get one with models."
        )
    return _validated(Local, _json(file), file)


def _read_versioned(kind: type[R], path: Path, name: str) -> R:
    file = path / name if path.is_dir() else path
    values = _json(file)
    if (found := values.get("format_version") if isinstance(values, dict) else None) != FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {found}, and this accelbench reads {FORMAT_VERSION}. "
            "Give a folder that accelbench wrote, or upgrade accelbench."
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
        where = ".".join(map(str, first["loc"])) or "the top"
        raise InputError(f"{file} is damaged at {where}: {first['msg']}. Repeat the command that wrote it.") from error


def write_file(file: Path, content: str | bytes) -> None:
    with writing(file) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def writing(file: Path) -> Iterator[Path]:
    """A draft to write, which becomes the file whole or not at all."""
    draft = file.with_name(file.name + ".draft")
    try:
        yield draft
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
