"""A whole run: train, trace, solve, score, run for real, and write the run folder."""

import logging
from pathlib import Path

from harness.clock.output import timings_of
from harness.config import Config
from harness.errors import describe
from harness.graph import Node
from harness.measuring import clock_settings, confirm_points, time_points
from harness.planning import Plan, plan
from harness.progress import duration
from harness.provenance import results_of
from harness.scoring import Point, curves_of, score_entry
from reports.folder import check_settings_file, check_writable, write_run
from reports.records import Local, Results, Row

log = logging.getLogger(__name__)


def run(config: Config) -> Results:
    """Do what `bench run` does. A method that fails gives `failed` rows, and the others go on.

    Raises:
        InputError: Before any training, for anything in the configuration that can't be had.
    """
    work = plan(config)
    check_settings_file(config.run_folder)
    prepare(work, config.run_folder)
    failures = train_jobs(work)
    rows: list[Row] = []
    timed, curves = [], []
    for entries in work.entries.values():
        scored = [result for entry in entries for result in score_entry(work, entry, failures)]
        points = [result for result in scored if isinstance(result, Point)]
        if config.timing:
            timed += time_points(points, config)
        for point in (point for point in points if config.on_the_clock and point.row.score is not None):
            point.judge()
        confirm_points([point for point in points if point.row.disagreements is None], config)
        for point in points:
            point.save(config.run_folder)
        curves += curves_of(points)
        rows += [result.row if isinstance(result, Point) else result for result in scored]
    results = results_of(config, list(work.entries), rows, curves)
    data_dir = config.data_dir and config.data_dir.resolve()
    local = Local(
        store=config.store_folder.resolve(), data_dir=data_dir, working_folder=Path.cwd(), config=config.public()
    )
    write_run(config.run_folder, results, timings_of(timed, clock_settings(config)), local)
    return results


def prepare(work: Plan, out: Path) -> None:
    """Fail now, rather than after hours, for weights that can't be had or a folder that can't be written."""
    work.fetch_weights()
    check_writable(work.store.root, "--cache-dir")
    check_writable(out, "--out")


def train_jobs(work: Plan) -> dict[str, Exception]:
    """Run the jobs that are not stored. Gives the error of each that failed, or whose prerequisite did."""
    failures: dict[str, Exception] = {}
    nodes = work.nodes()
    waiting = [node for node in nodes if node.key not in work.store]
    log.info("%d jobs to train, %d stored already.", len(waiting), len(nodes) - len(waiting))
    for number, node in enumerate(waiting, 1):
        log.info("[%d/%d] %s", number, len(waiting), node.title)
        try:
            _require_inputs(node, failures)
            node.train(work.store)
        except Exception as error:  # one method's fault must not cost the others' results
            log.error("  %s failed. %s", node.title, describe(error))
            log.debug("", exc_info=True)
            failures[node.key] = error.with_traceback(None)  # the traceback would keep the job's weights alive
        else:
            log.info("  done in %s", duration(work.store.entry(node.key)["seconds"]))
    return failures


def _require_inputs(node: Node, failures: dict[str, Exception]) -> None:
    for needed in node.inputs.values():
        if needed.key in failures:
            raise RuntimeError(f"It needs {needed.job.label}, which failed.")
