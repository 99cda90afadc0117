"""`bench recommend`: the fastest model of a run that is shown to lose little, or the best that is fast enough."""

from pathlib import Path

from harness.deploy.export import check_destination, onnx_obstacle, write_export
from harness.deploy.samples import unlabelled_rows
from harness.deploy.selection import Request, Selection
from harness.sweep.stored_run import StoredRun
from reports.errors import InputError
from reports.folder import check_recommendation, write_recommendation
from reports.merge import chosen_methods, merge
from reports.recommendation import Recommendation
from reports.records import Row


def recommend(
    run: Path | str,
    *,
    max_drop: float | None = None,
    min_speedup: float | None = None,
    clock: str = "latency",
    unlabelled: Path | str | None = None,
    export: Path | str | None = None,
    onnx: bool = False,
    methods: list[str] | tuple[str, ...] = (),
    task: str | None = None,
    split: str | None = None,
    seed: int | None = None,
    cache_dir: Path | str | None = None,
    data_dir: Path | str | None = None,
) -> Recommendation:
    """Do what `bench recommend` does, and write the answer into the run's folder. Nothing is trained.

    Args:
        max_drop: The most points that the score may lose. By default 1, unless `min_speedup` is given.
        min_speedup: The least speed-up over the run's baseline.
        clock: `latency` or `throughput`.
        unlabelled: Texts from the same source as the scored ones, which help to bound a drop in accuracy.
        export: A folder for the recommended model; with `onnx`, in that form too.
        methods: Choose among these alone, and the baseline.
        task, split, seed: Whose rows. By default the run's only task, and its first split and seed.
        cache_dir, data_dir: Where the store and GLUE are now, if they have moved.

    Raises:
        InputError: For a bad request, or a run whose models, data or rules can't be had.
        RuntimeMismatch: If the baseline or the chosen model doesn't give its scored answers on the clock.
    """
    if max_drop is None and min_speedup is None:
        max_drop = 1.0
    request = Request.parse({"max_drop": max_drop, "min_speedup": min_speedup, "clock": clock, "onnx": onnx}, "setting")
    if onnx and not export:
        raise InputError("--onnx is a form of the export. Give --export too.")
    stored = StoredRun(run, cache_dir, data_dir)
    device = stored.device()
    column = stored.column(task, split, seed)
    wanted = chosen_methods(methods, column)
    rows = merge({"run": stored.results.model_copy(update={"rows": column})}, wanted).rows
    if rows[0].kind != "baseline":
        raise InputError("This run's baseline failed, so there is nothing to compare with. Repeat `bench run`.")
    check_recommendation(stored.folder)
    if export:
        check_destination(Path(export), onnx, stored.config)
    left_out: list[str] = []
    if onnx:
        rows, left_out = _with_onnx_form(stored, rows)
    selection = Selection(stored, rows, request, device, unlabelled_rows(stored, rows[0].task, unlabelled))
    selection.notes += left_out
    chosen, recommendation = selection.run()
    write_recommendation(stored.folder, recommendation)
    if export:
        figures = [recommendation.answer(), *recommendation.by_class()]
        predictor = stored.predictor(chosen.row)
        write_export(Path(export), stored, chosen.row, chosen.subject, predictor, figures, onnx=onnx)
    return recommendation


def _with_onnx_form(stored: StoredRun, rows: list[Row]) -> tuple[list[Row], list[str]]:
    """The rows whose model can be exported so, and a note on each of the others. The baseline is the first."""
    models = {row.model_key: row for row in rows if row.exit_counts}
    obstacles = {key: onnx_obstacle(stored.predictor(row), stored.subject(row).policy) for key, row in models.items()}
    why = obstacles.get(rows[0].model_key)
    if why:
        raise InputError(f"The baseline can't be written as ONNX: {why}. Leave out --onnx.")
    notes = (f"{row.title} is left out: {obstacles[key]}." for key, row in models.items() if obstacles[key])
    kept = [row for row in rows if not obstacles.get(row.model_key)]
    return kept, list(dict.fromkeys(notes))
