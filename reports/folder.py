"""Reading and writing a run folder, and those of timings, analyses and submissions."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from reports.analysis_records import FAMILIES, Analysis
from reports.analysis_tables import AnalysisReport
from reports.drawing import FORMATS, Picture
from reports.errors import InputError, needing_room
from reports.exported import MANIFEST_FILE, Manifest
from reports.figures import SPEEDUPS, run_figures
from reports.files import check_writable, read_record, write_file, write_own
from reports.markup import Table, written
from reports.merge import Merged, merge
from reports.ownership import check_own, is_own
from reports.page import SETTINGS_FILE, page, settings_text
from reports.recommendation import Recommendation
from reports.records import Local, Results, Row, Versioned
from reports.render import render, render_timings
from reports.submissions import Submission
from reports.timings import Timings

ANALYSIS_FIGURES = ("depth", "dis")
ANALYSIS_FILES = ("analysis.json", "analysis.md", "analysis.tex", "analysis.html", SETTINGS_FILE)
FILES = {"results.csv": "csv", "table.md": "markdown", "table.tex": "latex", "report.html": "html"}
HOW_TO_REPLACE = "Give another --out, or --overwrite to replace it."
RECOMMENDATION_FILES = ("recommendation.json", "recommendation.md")
RUN_FIGURES = (*SPEEDUPS, "clock", "exits")
RUN_FILES = ("results.json", SETTINGS_FILE, "timings.json", *FILES)
SETTINGS_HEADER = "# The settings of this folder's results. accelbench replaces this file: edit a copy.\n"
SUBMISSIONS = "submissions"
TIMING_FILES = {"timings.md": "markdown", "timings.tex": "latex"}
R = TypeVar("R", bound=Versioned)


def figure_files(columns: Iterable[tuple[str, str]], kinds: Sequence[str] = RUN_FIGURES) -> list[str]:
    """All that may be drawn for these tasks and splits."""
    names = product(dict.fromkeys(columns), kinds, FORMATS)
    return [f"figures/{task}_{split}_{kind}.{form}" for (task, split), kind, form in names]


def write_run(
    folder: Path, results: Results, timings: Timings | None, local: Local | None, traces: Sequence[Path] = ()
) -> None:
    """Write the results, their tables, the raw timing samples, this machine's paths, and copies of the trace files.

    An earlier run's files are replaced only once all the new ones are whole.
    """
    with needing_room(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with needing_room(folder), tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as scratch:
        draft = Path(scratch)
        (draft / "traces").mkdir()
        for trace in traces:
            shutil.copyfile(trace, draft / "traces" / trace.name)
        write_file(draft / "results.json", results.model_dump_json(indent=1) + "\n")
        write_file(draft / SETTINGS_FILE, SETTINGS_HEADER + settings_text(results.config))
        if timings:
            write_file(draft / "timings.json", timings.model_dump_json() + "\n")
        if local:
            write_local(draft, local)
        write_report(draft, merge({folder.name: results}))
        made = [file for file in draft.rglob("*") if file.is_file()]
        made.sort(key=lambda file: file.name == "results.json")  # last, as it marks the folder as a finished run
        places = {file: folder / file.relative_to(draft) for file in made}
        check_own(places.values())
        _remove_outdated(folder, results.rows)
        for file, place in places.items():
            place.parent.mkdir(exist_ok=True)
            file.replace(place)


def write_local(folder: Path, local: Local) -> None:
    write_own(folder, {"local.json": local.model_dump_json(indent=1) + "\n"})


def _remove_outdated(folder: Path, rows: Sequence[Row]) -> None:
    """What an earlier run left, and would pass for this one's: its figure of the clock, say."""
    both = list(rows)
    with suppress(InputError):  # there may be none, or a damaged one
        both += read_results(folder).rows
    figures = figure_files((row.task, row.split) for row in both)
    still_scored = {row.trace_file for row in rows if row.score is not None}
    traces = {row.trace_file for row in both} - still_scored
    for name in ("timings.json", *RECOMMENDATION_FILES, *figures, *traces):
        file = folder / name
        if file.resolve().is_relative_to(folder.resolve()) and is_own(file):
            file.unlink()


def check_replaceable(
    folder: Path,
    settings: Mapping[str, Any],
    local: Local | None = None,
    in_effect: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict,
) -> None:
    """Fail now if the folder holds the results of other settings. Adding the clock or the figures is no change.

    Args:
        settings: As `results.json` would have them.
        local: Has them with their paths in full, which tell more where the earlier run has its own too.
        in_effect: From either run's settings to those that bear on the results.
    """
    if not (folder / "results.json").exists():
        return
    try:
        results = read_results(folder)
        earlier = results.config
        if local and (folder / "local.json").exists():
            earlier, settings = _with_paths(read_local(folder)), _with_paths(local)
    except InputError as error:
        raise InputError(f"{error} {HOW_TO_REPLACE}") from error
    earlier, settings = dict(in_effect(earlier)), in_effect(settings)
    # A run states every setting that its release has, and an `eval` only those that were given.
    keys = [*earlier, *settings] if results.command == "eval" else list(earlier)
    for key in keys:
        was, now = earlier.get(key), settings.get(key)
        if _changes_results(key, was, now):
            raise InputError(f"{folder} holds a run with {key} = {was!r}, not {now!r}. {HOW_TO_REPLACE}")


def _with_paths(local: Local) -> dict[str, Any]:
    return local.config | {"data_dir": str(local.data_dir)}


def _changes_results(key: str, was: Any, now: Any) -> bool:
    if key in ("figures", "recipe_source"):
        return False
    if key == "timing":
        return bool(was) and not now
    if key == "methods":
        return sorted(was or ()) != sorted(now or ())
    return was != now


def write_report(
    folder: Path, merged: Merged, tables: Sequence[Table] | None = None, inputs: Iterable[Path | str] = ()
) -> None:
    """Every format of the runs' tables, or of these, and the figures."""
    texts = {name: render(merged, form, tables) for name, form in FILES.items()}
    write_own(folder, {**texts, **_images(run_figures(merged))}, inputs)


def write_analysis(folder: Path, analysis: Analysis) -> None:
    report = AnalysisReport(analysis)
    tables, pictures = report.tables(), list(report.pictures())
    depths = sorted({probe.depth for probe in analysis.probes if probe.family in FAMILIES})
    command = f"analyze --depths {','.join(map(str, depths))}" if depths else "analyze"
    texts = {
        "analysis.json": analysis.model_dump_json(indent=1) + "\n",
        SETTINGS_FILE: SETTINGS_HEADER + settings_text(analysis.results.config),
        "analysis.md": written(tables, "markdown"),
        "analysis.tex": written(tables, "latex"),
        "analysis.html": page([analysis.results], tables, pictures, command),
    }
    write_own(folder, {**texts, **_images(pictures)})


def check_recommendation(folder: Path) -> None:
    """Fail now if the run's folder can't take one."""
    check_own((folder / name for name in RECOMMENDATION_FILES), flag="run folder")
    check_writable(folder, "run folder")


def write_recommendation(folder: Path, recommendation: Recommendation) -> None:
    texts = {
        "recommendation.json": recommendation.model_dump_json(indent=1) + "\n",
        "recommendation.md": recommendation.describe("markdown"),
    }
    write_own(folder, texts, flag="run folder")


def write_submission(folder: Path, submission: Submission, archive: bytes) -> None:
    record = submission.model_dump_json(indent=1) + "\n"
    write_own(folder, {f"{submission.stem}.zip": archive, f"{submission.stem}.json": record}, flag="run folder")


def write_timings(folder: Path, timings: Timings) -> None:
    tables = {name: render_timings(timings, form) for name, form in TIMING_FILES.items()}
    write_own(folder, {"timings.json": timings.model_dump_json() + "\n", **tables})


def _images(pictures: Sequence[Picture]) -> dict[str, bytes]:
    return {f"figures/{picture.name}.{form}": picture.image(form) for picture, form in product(pictures, FORMATS)}


def read_results(run: Path | str) -> Results:
    """The results of a run, given its folder or its `results.json`."""
    return _read_file_or_folder(Results, Path(run), "results.json")


def read_timings(folder: Path | str) -> Timings:
    """What `bench time` or `bench run` measured, given its folder or its `timings.json`."""
    return _read_file_or_folder(Timings, Path(folder), "timings.json")


def read_analysis(folder: Path | str) -> Analysis:
    """What `bench analyze` measured, given its folder or its `analysis.json`."""
    return _read_file_or_folder(Analysis, Path(folder), "analysis.json")


def read_recommendation(run: Path | str) -> Recommendation:
    """What `bench recommend` last found, given the run's folder or its `recommendation.json`."""
    return _read_file_or_folder(Recommendation, Path(run), "recommendation.json")


def read_manifest(folder: Path) -> Manifest:
    return _read_file_or_folder(Manifest, folder, MANIFEST_FILE)


def read_submissions(runs: Sequence[Path | str]) -> list[Submission]:
    folders = dict.fromkeys(run_folder(run).resolve() / SUBMISSIONS for run in runs)
    return [read_record(Submission, file) for folder in folders for file in sorted(folder.glob("*.json"))]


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
    return read_record(Local, file)


def _read_file_or_folder(kind: type[R], path: Path, name: str) -> R:
    return read_record(kind, path / name if path.is_dir() else path)
